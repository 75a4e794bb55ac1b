//go:build long

package lab_test

import (
	"encoding/json"
	"flag"
	"fmt"
	"slices"
	"testing"

	"github.com/smbdgw/smbdgw/e2e/internal/lab"
	"github.com/smbdgw/smbdgw/e2e/internal/paired"
	"github.com/smbdgw/smbdgw/internal/harness"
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

	measure := func(mount *lab.Mount) func() []float64 {
		return func() []float64 { return operationsPerSecond(t, g, mount) }
	}
	for job, c := range paired.Compare(*pairs, measure(ours), measure(peer)) {
		t.Logf("| %s, %s | %v |", driver, []string{"1 MiB write", "1 MiB read", "4 KiB read"}[job], c)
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
