// Package dial gives tests the client's end of SMB Direct.
package dial

import (
	"log/slog"
	"path/filepath"
	"testing"
	"time"

	"github.com/smbdgw/smbdgw/internal/harness"
	"github.com/smbdgw/smbdgw/internal/link"
	"github.com/smbdgw/smbdgw/internal/pluginhost"
)

// IWARP runs the software provider from a directory of programs until the test ends.
func IWARP(t testing.TB, programs string) link.Dialer {
	t.Helper()
	plugin, err := pluginhost.Start(t.Context(), pluginhost.Config{
		Name: "iwarp", Program: filepath.Join(programs, "transport-iwarp"), Settings: map[string]string{"provider": "software"},
		Log: slog.New(slog.DiscardHandler), FreezeLimit: time.Minute,
	})
	harness.Must(t, err)
	t.Cleanup(plugin.Close)
	return plugin
}
