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
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/smbdgw/smbdgw/e2e/harness"
)

var (
	pairs   = flag.Int("pairs", 9, "how often each row runs ours and the peer")
	fileMiB = flag.Int("mib", 512, "the size of the file that is copied")
	span    = flag.Duration("span", 2*time.Second, "how long each measurement of a rate lasts")
	chart   = flag.String("chart", "", "write the ratios to this SVG file, named from the top of the checkout")
)

// work measures one server once; more is better.
type work func(t *testing.T, s server) float64

type row struct {
	name, unit string
	work       work
	ours, peer server
	target     float64 // zero for none
}

func TestBench(t *testing.T) {
	s := startServers(t)
	transforming := s.overIWARP(s.local)
	transforming.transforms = true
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
		{"iwarp-transforms-signed", "MiB/s", s.ownClient("--sign"), transforming, s.overIWARP(s.local), 0},
		{"distant-filer-depth32", "MiB/s", s.ownClient("--depth", "32"), s.distantForwarded, s.distantSamba, 0.9},
	}...)

	var results []result
	for _, r := range rows {
		t.Run(r.name, func(t *testing.T) {
			ours, peer := func() float64 { return r.work(t, r.ours) }, func() float64 { return r.work(t, r.peer) }
			results = append(results, result{r, compare(t, ours, peer)})
		})
	}
	if len(results) == 0 {
		return
	}
	fmt.Printf("\n| Row | Unit | Ours | Peer | Median ratio of %d | Least to greatest | Target |\n|---|---|--:|--:|--:|---|---|\n", *pairs)
	for _, r := range results {
		target := "none"
		if r.target > 0 {
			target = fmt.Sprintf("%g, %s", r.target, verdict(r.ratio >= r.target))
		}
		fmt.Printf("| %s | %s | %.0f | %.0f | %.2f | %.2f–%.2f | %s |\n", r.name, r.unit, r.first, r.second, r.ratio, r.least, r.greatest, target)
	}
	if path := *chart; path != "" {
		if !filepath.IsAbs(path) {
			path = filepath.Join(harness.Root(t), path)
		}
		harness.Must(t, os.WriteFile(path, drawChart(results), 0o644))
	}
}

type result struct {
	row
	comparison
}

// comparison holds the medians of two measurements and of their ratios, and the ratios' range.
type comparison struct{ first, second, ratio, least, greatest float64 }

func compare(t *testing.T, first, second func() float64) comparison {
	first() // to warm up
	second()
	var firsts, seconds, ratios []float64
	for i := range *pairs {
		var a, b float64
		if i%2 == 0 { // neither always leads
			a, b = first(), second()
		} else {
			b, a = second(), first()
		}
		t.Logf("%.4g against %.4g", a, b)
		firsts, seconds, ratios = append(firsts, a), append(seconds, b), append(ratios, a/b)
	}
	return comparison{median(firsts), median(seconds), median(ratios), slices.Min(ratios), slices.Max(ratios)}
}

func verdict(met bool) string {
	if met {
		return "met"
	}
	return "missed"
}

func median(values []float64) float64 {
	sorted := slices.Sorted(slices.Values(values))
	return (sorted[(len(sorted)-1)/2] + sorted[len(sorted)/2]) / 2
}
