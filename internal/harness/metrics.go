package harness

import (
	"slices"
	"strconv"
	"strings"
	"testing"
)

// Metrics is one scrape.
type Metrics struct {
	t    testing.TB
	Text string
}

// ParseMetrics takes a scrape in Prometheus's text format.
func ParseMetrics(t testing.TB, text string) Metrics { return Metrics{t, text} }

// Sum adds up the series of a name that have all of the labels, each given as
// "key=value". It fails the test if there is no such series.
func (m Metrics) Sum(name string, labels ...string) (sum float64) {
	m.t.Helper()
	found := false
	for line := range strings.Lines(m.Text) {
		rest, ok := strings.CutPrefix(line, name)
		lacks := func(label string) bool {
			key, value, _ := strings.Cut(label, "=")
			pair := key + "=" + strconv.Quote(value)
			return !strings.Contains(rest, "{"+pair) && !strings.Contains(rest, ","+pair)
		}
		if !ok || strings.IndexAny(rest, "{ ") != 0 || slices.ContainsFunc(labels, lacks) {
			continue
		}
		value, err := strconv.ParseFloat(strings.TrimSpace(rest[strings.LastIndexByte(rest, ' '):]), 64)
		Must(m.t, err)
		sum, found = sum+value, true
	}
	if !found {
		m.t.Fatalf("the metrics have no %s%v", name, labels)
	}
	return sum
}
