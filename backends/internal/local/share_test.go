package local

import (
	"log/slog"
	"testing"

	"github.com/smbdgw/smbdgw/backends/internal/backendtest"
	"github.com/smbdgw/smbdgw/internal/vfs"
)

func newHost() *Host { return NewHost(slog.New(slog.DiscardHandler)) }

func serve(t testing.TB, h *Host, o Options) *Share {
	t.Helper()
	share, err := h.OpenShare(o)
	backendtest.Want(t, err, nil)
	t.Cleanup(func() { share.Close() })
	return share
}

func TestContract(t *testing.T) {
	backendtest.Run(t, func(t *testing.T) vfs.Backend { return serve(t, newHost(), Options{Path: t.TempDir()}) })
}
