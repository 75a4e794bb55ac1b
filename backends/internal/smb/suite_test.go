package smb

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/smbdgw/smbdgw/backends/internal/backendtest"
	"github.com/smbdgw/smbdgw/internal/harness"
	"github.com/smbdgw/smbdgw/internal/vfs"
)

func TestBackendSuite(t *testing.T) {
	t.Parallel()
	filer := harness.StartFiler(t)
	attic := harness.Dir(t)
	backendtest.Run(t, func(t *testing.T) vfs.Backend {
		// Moved aside, not removed, so that no later file gets an inode that Samba still knows.
		aside, err := os.MkdirTemp(attic, "")
		must(t, err)
		entries, err := os.ReadDir(filer.Data)
		must(t, err)
		for _, entry := range entries {
			must(t, os.Rename(filepath.Join(filer.Data, entry.Name()), filepath.Join(aside, entry.Name())))
		}
		return newGateway(t, filer.Addr).share()
	})
}
