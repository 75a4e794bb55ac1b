package local

import (
	"github.com/smbdgw/smbdgw/backends/internal/local/notify"
	"github.com/smbdgw/smbdgw/internal/fscc"
	"github.com/smbdgw/smbdgw/internal/ntstatus"
	"github.com/smbdgw/smbdgw/internal/smb2"
	"github.com/smbdgw/smbdgw/internal/vfs"
)

type watch struct{ *notify.Watcher }

func (f *file) Watch(call vfs.Call, request smb2.Watch) ([]byte, error) {
	switch {
	case !f.directory:
		return nil, ntstatus.InvalidParameter
	case !f.may(fscc.ListDirectory):
		return nil, ntstatus.AccessDenied
	case f.open.DeletePending():
		return nil, ntstatus.DeletePending
	}
	f.cursor.Lock()
	if f.cursor.watch == nil {
		key, _ := f.open.Name()
		f.cursor.watch = &watch{f.host.changes.Watch(key, request)}
	}
	w := f.cursor.watch
	f.cursor.Unlock()
	return w.Next(call, request.MaxOutput)
}

func (f *file) stopWatching() {
	if w := f.cursor.watch; w != nil {
		w.Close()
	}
}
