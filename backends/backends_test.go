package backends

import (
	"log/slog"
	"testing"

	"go.uber.org/goleak"

	"github.com/smbdgw/smbdgw/internal/auth"
	"github.com/smbdgw/smbdgw/internal/harness"
	"github.com/smbdgw/smbdgw/internal/smbclient/smbtest"
	"github.com/smbdgw/smbdgw/internal/vfs"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func TestReloadKeepsWhatIsUnchanged(t *testing.T) {
	set := New(Options{
		Log:     slog.New(slog.DiscardHandler),
		Account: func(string) (auth.Credential, error) { return smbtest.Credential(), nil },
	})
	defer set.Close()
	open := func(share Share) vfs.Backend {
		t.Helper()
		backend, err := set.Open(share)
		harness.Must(t, err)
		return backend
	}
	forwarded := func(address string) Share {
		return Share{Name: "data", Remote: "data", Filer: &Filer{Name: "nas", Addresses: []string{address}}}
	}
	up, down := new(smbtest.Server).Listen(t), harness.FreeAddr(t)
	for _, share := range []Share{forwarded(up), {Name: "scratch", Path: t.TempDir()}} {
		old := open(share)
		if open(share) != old {
			t.Errorf("%s has a new backend", share.Name)
		}
		set.Release(old)
		tree, err := old.Attach(vfs.Call{Context: t.Context()}, vfs.Client{Identity: new(auth.Identity)})
		harness.Must(t, err)
		tree.Detach()
	}
	harness.Eventually(t, "a good probe", func() bool { return set.Health()[0].Up })

	old, moved := open(forwarded(up)), open(forwarded(down))
	harness.Eventually(t, "the newer filer's probe", func() bool { h := set.Health(); return len(h) == 1 && h[0].Error != "" })
	for _, backend := range []vfs.Backend{old, old, moved} {
		set.Release(backend)
	}
	if left := set.Health(); len(left) > 0 {
		t.Errorf("%+v is left", left)
	}
}
