// Package metrics serves the gateway's figures to Prometheus.
//
// What the server does is counted as it happens, with atomic adds and nothing
// else (observer.go). Everything else is read from a State at each scrape
// (collect.go), so no other package knows about Prometheus. No label holds a
// user, a path or a client.
package metrics

import (
	"context"
	"net/http"
	"sync/atomic"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"golang.org/x/sync/singleflight"

	"github.com/smbdgw/smbdgw/gateway/internal/server"
	"github.com/smbdgw/smbdgw/internal/smb2"
)

// Metrics holds one gateway's figures.
type Metrics struct {
	source   func(context.Context) State
	sampling singleflight.Group
	tcpOnly  tcpOnlyMeter

	latency   [smb2.CommandCount]histogram
	answers   table[answer, atomic.Uint64]
	data      table[string, dataBytes] // by transport
	refusals  table[server.Limit, atomic.Uint64]
	logins    outcomes
	reloads   outcomes
	badReload atomic.Bool
	panics    atomic.Uint64
	auditLost func() uint64
}

// New returns Metrics that call source at each scrape. It must not wait long
// for anything, least of all for a plugin.
func New(source func(context.Context) State) *Metrics {
	m := &Metrics{source: source, auditLost: func() uint64 { return 0 }}
	for command := range smb2.CommandCount {
		m.answers.at(answer{command, 0})
		m.answers.at(answer{command, otherStatus})
	}
	for _, limit := range server.AllLimits() {
		m.refusals.at(limit)
	}
	return m
}

// Reloaded counts a reload, which failed unless err is nil.
func (m *Metrics) Reloaded(err error) {
	m.reloads.add(err == nil)
	m.badReload.Store(err != nil)
}

// Handler serves /metrics.
func (m *Metrics) Handler() http.Handler {
	registry := prometheus.NewRegistry()
	registry.MustRegister(collector{m}, collectors.NewGoCollector(),
		collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	// A plugin that describes itself badly costs only its own series.
	return promhttp.HandlerFor(registry, promhttp.HandlerOpts{ErrorHandling: promhttp.ContinueOnError})
}
