//go:build long

package lab_test

import (
	"encoding/json"
	"flag"
	"fmt"
	"slices"
	"testing"

	"github.com/smbdgw/smbdgw/e2e/harness"
	"github.com/smbdgw/smbdgw/e2e/lab"
)

var pairs = flag.Int("pairs", 9, `how often the gateway and ksmbd each run (under "rdma-lab net")`)

func TestSpeedOverRXE(t *testing.T) { compareWithKsmbd(t, lab.RXE, "roce", "5445") }
func TestSpeedOverSIW(t *testing.T) { compareWithKsmbd(t, lab.SIW, "iwarp", "445") }

// compareWithKsmbd runs fio on a local share and on ksmbd in turn, in one boot.
// The gateway takes the port that ksmbd leaves free.
func compareWithKsmbd(t *testing.T, driver lab.Driver, transport, port string) {
	if !lab.Enter(t) {
		return
	}
	harness.Need(t, "fio")
	harness.VerbsPrograms(t)
	g := lab.Boot(t, driver)
	const options = "vers=3.1.1,cache=none"
	var ours, peer *lab.Mount
	starts := []func(){
		func() {
			g.StartKsmbd(t, "/dev/shm/ksmbd")
			peer = g.Mount(t, lab.GuestIP, "data", options)
		},
		func() {
			g.Run(t, "mkdir /dev/shm/ours")
			g.StartGateway(t, fmt.Sprintf("transports: {%s: {listen: [\"%s:%s\"]}}\nshares: [{name: ours, path: /dev/shm/ours}]", transport, lab.GuestIP, port))
			ours = g.Mount(t, lab.GuestIP, "ours", options)
		},
	}
	// The client tries 5445 before 445, so the server on 445 must be mounted first.
	if port == "445" {
		slices.Reverse(starts)
	}
	for _, start := range starts {
		start()
	}

	rates := map[*lab.Mount][][]float64{}
	order := []*lab.Mount{ours, peer}
	for range *pairs {
		for _, mount := range order {
			rates[mount] = append(rates[mount], operationsPerSecond(t, g, mount))
		}
		slices.Reverse(order)
	}
	for job, name := range []string{"1 MiB write", "1 MiB read", "4 KiB read"} {
		var a, b, ratios []float64
		for i := range *pairs {
			a, b = append(a, rates[ours][i][job]), append(b, rates[peer][i][job])
			ratios = append(ratios, a[i]/b[i])
		}
		t.Logf("| %s, %s | %.0f | %.0f | %.2f | %.2f–%.2f |", driver, name, median(a), median(b), median(ratios), slices.Min(ratios), slices.Max(ratios))
	}
}

func operationsPerSecond(t *testing.T, g *lab.Guest, mount *lab.Mount) (rates []float64) {
	g.Run(t, fmt.Sprintf(`cd /run; fio --output-format=json --output=/out/fio.json --filename=%s/file --size=16M \
		--ioengine=libaio --direct=1 --iodepth=8 --time_based --runtime=2 --stonewall --thread \
		--name=write --rw=write --bs=1M --name=read --rw=read --bs=1M --name=small --rw=randread --bs=4k`, mount.Path))
	var report struct {
		Jobs []struct{ Read, Write struct{ IOPS float64 } }
	}
	harness.Must(t, json.Unmarshal([]byte(g.ReadFile("fio.json")), &report))
	for _, job := range report.Jobs {
		rates = append(rates, job.Read.IOPS+job.Write.IOPS)
	}
	return rates
}

func median(values []float64) float64 { return slices.Sorted(slices.Values(values))[len(values)/2] }
