package statuspage

import (
	"context"
	"encoding/json"
	"io/fs"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/smbdgw/smbdgw/backends"
	"github.com/smbdgw/smbdgw/gateway/internal/audit"
	"github.com/smbdgw/smbdgw/gateway/internal/metrics"
	"github.com/smbdgw/smbdgw/gateway/internal/server"
	"github.com/smbdgw/smbdgw/gateway/internal/supervisor"
)

func TestServe(t *testing.T) {
	// Every list in this state that can be empty is.
	state := metrics.State{
		Transports: []supervisor.Status{{Name: "tcp"}}, Filers: []backends.Health{{Filer: "nas"}}, Sessions: []server.SessionInfo{{ID: 1}},
	}
	trail := audit.New(slog.New(slog.DiscardHandler))
	defer trail.Close()
	page := New(metrics.New(func(context.Context) metrics.State { return state }), trail, func() []supervisor.Event { return nil })
	get := func(path string) *httptest.ResponseRecorder {
		response := httptest.NewRecorder()
		page.ServeHTTP(response, httptest.NewRequest(http.MethodGet, path, nil))
		return response
	}
	for path, want := range map[string]int{
		"/": 200, "/page/app.js": 200, "/page/state": 200, "/other": 404, "/page/other": 404, "/page/..%2Fview.go": 400,
	} {
		if got := get(path); got.Code != want || got.Header().Get("Content-Security-Policy") != policy {
			t.Errorf("%s: got %d with %v, want %d", path, got.Code, got.Header(), want)
		}
	}
	if body := get("/page/state").Body.String(); !json.Valid([]byte(body)) || strings.Contains(body, "null") {
		t.Errorf("the state is %s", body)
	}
}

func TestAssetsNameNoOtherHost(t *testing.T) {
	files, _ := fs.Glob(assets, "assets/*")
	for _, name := range files {
		text, _ := assets.ReadFile(name)
		for _, url := range regexp.MustCompile(`(https?:|["'(])//[^\s"')]+`).FindAll(text, -1) {
			if string(url) != "http://www.w3.org/2000/svg" { // a namespace, never fetched
				t.Errorf("%s names %s", name, url)
			}
		}
	}
}

func TestOnlyTheBusiestClientsGetACard(t *testing.T) {
	var state metrics.State
	for id := range uint64(maxClients + 2) {
		state.Sessions = append(state.Sessions, server.SessionInfo{ID: id, PlacedBytes: id})
	}
	var ids []uint64
	for _, c := range busiestClients(state) {
		ids = append(ids, c.ID)
	}
	if want := []uint64{2, 3, 4, 5, 6, 7}; !slices.Equal(ids, want) {
		t.Errorf("got %v, want %v", ids, want)
	}
}

func TestEvents(t *testing.T) {
	start := time.Now()
	crash := supervisor.Event{Time: start, Transport: "roce", Kind: supervisor.EventFailed, Text: "it exited"}
	var records []audit.Record
	for i := range 3 * maxEvents {
		records = append(records, audit.Record{
			Time: start.Add(time.Duration(i + 1)), Action: "delete", OK: true, User: "ann", Share: "data", Path: "a\u202egpj.exe\n",
		})
	}
	events := latestEvents([]supervisor.Event{crash}, records)
	if want := (event{start, "plugin", "roce: it exited", true}); len(events) != maxEvents+1 || events[maxEvents] != want {
		t.Errorf("busy clients pushed the crash away: %v", events)
	}
	if want := "ann: data\\a\ufffdgpj.exe "; events[0].Text != want {
		t.Errorf("got %q, want %q", events[0].Text, want)
	}
}
