//go:build long

// Package bench_test compares the gateway with its peers; "make bench" runs it.
//
// Machines are noisy, so each row runs ours and the peer in turn, on tmpfs, and
// reports the median of the pairs' ratios. A missed target is reported, and is
// not a failure.
package bench_test

import (
	"flag"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"
)

var (
	pairs   = flag.Int("pairs", 9, "how often each row runs ours and the peer")
	fileMiB = flag.Int("mib", 512, "the size of the file that is copied")
	span    = flag.Duration("span", 2*time.Second, "how long each measurement of a rate lasts")
)

// work measures one server once; more is better.
type work func(t *testing.T, s server) float64

type row struct {
	name, unit string
	work       work
	ours, peer server
	target     float64
}

func TestBench(t *testing.T) {
	s := startServers(t)
	var rows []row
	for _, p := range []struct{ name, flag string }{{"plain", "off"}, {"signed", "sign"}, {"sealed", "encrypt"}} {
		rows = append(rows,
			row{"local-get-" + p.name, "MiB/s", get(p.flag), s.local, s.samba, 1.1},
			row{"local-put-" + p.name, "MiB/s", put(p.flag), s.local, s.samba, 1.1})
	}
	rows = append(rows, []row{
		{"local-get-cpu", "MiB per CPU-second", getPerCPUSecond, s.local, s.samba, 2},
		{"local-4k-depth1", "reads/s", randomReads(1), s.local, s.samba, 1.5},
		{"local-4k-depth32", "reads/s", randomReads(32), s.local, s.samba, 2},
		{"local-create-stat-delete", "files/s", createStatDelete, s.local, s.samba, 3},
		{"local-logins", "logins/s", logins, s.local, s.samba, 5},
		{"forwarded-get", "MiB/s", get("off"), s.forwarded, s.haproxy, 0.9},
		{"forwarded-put", "MiB/s", put("off"), s.forwarded, s.haproxy, 0.9},
		{"forwarded-4k-depth1", "reads/s", randomReads(1), s.forwarded, s.haproxy, 0.85},
		{"forwarded-4k-depth32", "reads/s", randomReads(32), s.forwarded, s.haproxy, 0.85},
		{"forwarded-create-stat-delete", "files/s", createStatDelete, s.forwarded, s.haproxy, 0.9},
		{"iwarp-local-plain", "MiB/s", s.ownClient(), s.overIWARP(s.local), s.local, 0.8},
		{"iwarp-local-signed", "MiB/s", s.ownClient("--sign"), s.overIWARP(s.local), s.local, 0.8},
		{"iwarp-forwarded-plain", "MiB/s", s.ownClient(), s.overIWARP(s.forwarded), s.forwarded, 0.8},
		{"iwarp-forwarded-signed", "MiB/s", s.ownClient("--sign"), s.overIWARP(s.forwarded), s.forwarded, 0.8},
		{"distant-filer-depth32", "MiB/s", s.ownClient("--depth", "32"), s.distantForwarded, s.distantSamba, 0.9},
	}...)

	var table strings.Builder
	for _, r := range rows {
		t.Run(r.name, func(t *testing.T) { table.WriteString(r.measure(t)) })
	}
	fmt.Printf("\n| Row | Unit | Ours | Peer | Median ratio of %d | Least to greatest | Target |\n|---|---|--:|--:|--:|---|---|\n%s\n", *pairs, &table)
}

// measure returns the row's line of the table.
func (r row) measure(t *testing.T) string {
	r.work(t, r.ours) // to warm up
	r.work(t, r.peer)
	var ours, peer, ratios []float64
	for i := range *pairs {
		var a, b float64
		if i%2 == 0 { // neither is always first
			a, b = r.work(t, r.ours), r.work(t, r.peer)
		} else {
			b, a = r.work(t, r.peer), r.work(t, r.ours)
		}
		t.Logf("ours %.0f, peer %.0f %s", a, b, r.unit)
		ours, peer, ratios = append(ours, a), append(peer, b), append(ratios, a/b)
	}
	verdict := "met"
	if median(ratios) < r.target {
		verdict = "missed"
	}
	return fmt.Sprintf("| %s | %s | %.0f | %.0f | %.2f | %.2f–%.2f | %g, %s |\n",
		r.name, r.unit, median(ours), median(peer), median(ratios), slices.Min(ratios), slices.Max(ratios), r.target, verdict)
}

func median(values []float64) float64 {
	sorted := slices.Sorted(slices.Values(values))
	return (sorted[(len(sorted)-1)/2] + sorted[len(sorted)/2]) / 2
}
