package metrics

import (
	"bytes"
	"log/slog"
	"strings"
	"testing"
)

func TestLoggedPanicsAreCounted(t *testing.T) {
	var m Metrics
	var output bytes.Buffer
	log := m.CountingPanics(slog.New(slog.NewTextHandler(&output, nil))).With("transport", "roce")
	log.Error("only the word panic", "error", "panic")
	log.Error("contained", "panic", "a bug")
	if m.panics.Load() != 1 || strings.Count(output.String(), "transport=roce") != 2 {
		t.Errorf("%d panics in:\n%s", m.panics.Load(), &output)
	}
}
