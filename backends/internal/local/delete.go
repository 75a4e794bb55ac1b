package local

import (
	"cmp"
	"errors"

	"golang.org/x/sys/unix"

	"github.com/smbdgw/smbdgw/backends/internal/local/arbiter"
	"github.com/smbdgw/smbdgw/backends/internal/local/dirent"
	"github.com/smbdgw/smbdgw/backends/internal/local/names"
	"github.com/smbdgw/smbdgw/backends/internal/local/notify"
	"github.com/smbdgw/smbdgw/internal/fscc"
	"github.com/smbdgw/smbdgw/internal/ntstatus"
)

// checkDeletable finds out beforehand what would stop the deletion, because
// clients ignore the status of the close that carries it out.
func (f *file) checkDeletable(i *info, path string) error {
	switch {
	case i.has(fscc.AttrReadOnly), path == "" && !f.alternate:
		return ntstatus.CannotDelete
	case f.alternate:
		return nil
	}
	dir, _ := names.Split(path)
	if err := unix.Faccessat2(f.root.fd, cmp.Or(dir, "."), unix.W_OK, unix.AT_EACCESS); isAny(err, unix.EACCES, unix.EROFS) {
		return err
	}
	if !f.directory {
		return nil
	}
	var occupied error
	err := dirent.Scan(f.fd, func(string) bool {
		occupied = ntstatus.DirectoryNotEmpty
		return false
	})
	return cmp.Or(err, occupied)
}

// setDisposition is MS-FSA 2.1.5.15.3.
func (f *file) setDisposition(data []byte) (arbiter.Wait, error) {
	if data[0] == 0 {
		return f.open.SetDeletePending(false), nil
	}
	path, unlock, err := f.lockName(false)
	if err != nil {
		return nil, err
	}
	defer unlock()
	i, err := describe(f.fd)
	if err == nil {
		err = f.checkDeletable(&i, path)
	}
	if err != nil {
		return nil, err
	}
	wait := f.open.SetDeletePending(true)
	if wait == nil && f.directory {
		f.host.changes.Doomed(f.root.key(path))
	}
	return wait, nil
}

// withdraw takes the open out of arbitration, and deletes what was waiting for that.
func (f *file) withdraw() error {
	removal := f.open.Close()
	if !removal.Link && !removal.Stream {
		if f.directory && f.open.DeletePending() {
			key, _ := f.open.Name()
			f.host.changes.Doomed(key)
		}
		return nil
	}
	path, unlock, err := f.lockName(false)
	if err == nil {
		defer unlock()
	}
	defer removal.Done()
	switch {
	case err != nil:
	case removal.Link:
		err = f.unlink(path)
	default:
		if err = f.inStream(f.values().Remove); err == nil {
			f.report(fscc.ChangeStreamName, notify.StreamRemoved)
		}
	}
	return err
}

func (f *file) unlink(path string) error {
	p, err := f.locateSelf(path)
	if errors.Is(err, ntstatus.FileDeleted) {
		return nil
	}
	if err != nil {
		return err
	}
	defer p.close()
	if err := p.remove(p.node.isDir() && !p.symlink); err != nil {
		return err
	}
	if !p.symlink && (p.node.isDir() || p.node.Nlink == 1) {
		f.values().Forget()
	}
	f.nameGone(p)
	f.report(nameChange(p.node.isDir()), notify.Removed)
	return nil
}

// nameGone notes that the open's name at p has been deleted or renamed.
func (f *file) nameGone(p *place) {
	if f.byAlias {
		f.root.tunnel.Remember(p.dirPath, p.name)
	}
}

func (p *place) remove(directory bool) error {
	if directory {
		return unix.Unlinkat(p.dir, p.name, unix.AT_REMOVEDIR)
	}
	return unix.Unlinkat(p.dir, p.name, 0)
}
