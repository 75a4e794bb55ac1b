// Package statuspage serves the page that shows a gateway at work.
//
// The page is static and embedded. It polls /page/state, which exists for it
// alone and changes with it, and draws rates from the differences. Names reach
// it as JSON strings and enter the document as text nodes.
package statuspage

import (
	"embed"
	"encoding/json"
	"net/http"
	"os"
	"time"

	"github.com/smbdgw/smbdgw/gateway/internal/audit"
	"github.com/smbdgw/smbdgw/gateway/internal/metrics"
	"github.com/smbdgw/smbdgw/gateway/internal/supervisor"
	"github.com/smbdgw/smbdgw/internal/version"
)

//go:embed assets
var assets embed.FS

// policy forbids inline script, other origins, and every way to turn a string into markup.
const policy = "default-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"

// New returns the handler of / and /page/.
func New(m *metrics.Metrics, trail *audit.Trail, pluginEvents func() []supervisor.Event) http.Handler {
	started := time.Now()
	host, _ := os.Hostname()

	mux := http.NewServeMux()
	mux.HandleFunc("GET /{$}", func(w http.ResponseWriter, r *http.Request) {
		http.ServeFileFS(w, r, assets, "assets/index.html")
	})
	mux.HandleFunc("GET /page/{file}", func(w http.ResponseWriter, r *http.Request) {
		http.ServeFileFS(w, r, assets, "assets/"+r.PathValue("file"))
	})
	mux.HandleFunc("GET /page/state", func(w http.ResponseWriter, _ *http.Request) {
		v := newView(m.State(), m.Totals())
		v.Host, v.Version, v.Uptime = host, version.String(), time.Since(started).Seconds()
		v.Events = latestEvents(pluginEvents(), trail.Recent())
		w.Header().Set("Content-Type", "application/json")
		_ = json.NewEncoder(w).Encode(v) // it fails only if the browser has gone
	})
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Security-Policy", policy)
		w.Header().Set("X-Content-Type-Options", "nosniff")
		w.Header().Set("Cache-Control", "no-store")
		mux.ServeHTTP(w, r)
	})
}
