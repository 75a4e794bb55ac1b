package smb

import (
	"errors"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/smbdgw/smbdgw/internal/fscc"
	"github.com/smbdgw/smbdgw/internal/ntstatus"
	"github.com/smbdgw/smbdgw/internal/smb2"
	"github.com/smbdgw/smbdgw/internal/smbclient"
	"github.com/smbdgw/smbdgw/internal/vfs"
)

// A file is a client's open, and a record of what it holds at the filer. An
// operation updates the record before it leaves its login, so the keeper, who
// waits for that, judges by the whole truth.
type file struct {
	session       *session
	share         string
	lease         *lease // nil without one
	diskID        *smb2.OnDiskID
	writeThrough  bool
	onOplockBreak func(smb2.OplockLevel)
	watchedAs     smb2.FileID // guarded by the session's mutex

	bound     atomic.Pointer[binding]
	reopening sync.Mutex
	failed    atomic.Bool // failure is set
	closed    atomic.Bool
	// Acknowledged changes to the data, and how many of them a flush has covered.
	changes, flushed atomic.Uint64

	mu      sync.Mutex
	request smb2.CreateRequest // opens the file again
	opened  smb2.CreateResponse
	failure error
	oplock  smb2.OplockLevel
	locks   locks

	deleting             bool
	strayWrite           bool // one was cut off after it was sent
	listing, placeLost   bool // a listing has begun, and on an earlier open
	watching, eventsLost bool // the same for a watch
}

// A binding is the filer's open behind a file, on one login.
type binding struct {
	login  *login
	remote smbclient.File
}

func (f *file) identity() identity {
	f.mu.Lock()
	defer f.mu.Unlock()
	return identity{f.share, f.request.Name, f.diskID}
}

// on returns the filer's open on l, in the mode of an operation.
func (f *file) on(l *login, o *operation) (remote smbclient.File, err error) {
	b := f.bound.Load()
	if err = f.lost(); err == nil && b.login != l {
		if f.closed.Load() {
			return remote, ntstatus.FileClosed
		}
		b, err = f.reopen(l, o)
	}
	if err != nil {
		return remote, err
	}
	remote = b.remote
	remote.Mode = o.mode()
	return remote, nil
}

// do runs try on the filer's open, across the loss of logins.
func (f *file) do(o *operation, try func(smbclient.File) error) error {
	if err := f.lost(); err != nil {
		return err
	}
	return f.session.do(o, func(l *login) error {
		remote, err := f.on(l, o)
		if err != nil {
			return err
		}
		if err = try(remote); err != nil && errors.Is(err, ntstatus.FileClosed) && !f.closed.Load() {
			f.lose("the filer has closed it", f.unflushed())
			if f.lease != nil {
				f.session.leases.revoke(f.lease, 0)
			}
			return f.lost()
		}
		return err
	})
}

// waiting lets the client see the interim response of a request that can wait.
func waiting(remote smbclient.File, call vfs.Call) smbclient.File {
	remote.Mode.OnWait = call.OnWait
	return remote
}

// Query implements vfs.File.
func (f *file) Query(call vfs.Call, query smb2.Query) (output []byte, err error) {
	err = f.do(&operation{call: call}, func(remote smbclient.File) (err error) {
		output, err = remote.Query(call.Context, query)
		return err
	})
	return output, err
}

// Set implements vfs.File.
func (f *file) Set(call vfs.Call, change smb2.Change) error {
	o := operation{call: call, once: change.Type == fscc.InfoFile && change.Class == fscc.FileLink}
	return f.do(&o, func(remote smbclient.File) error {
		err := waiting(remote, call).Set(call.Context, change)
		if err == nil {
			f.noteChange(&change)
		} else if change.Type == fscc.InfoFile && change.Class == fscc.FileEndOfFile {
			f.noteWrite(err, false)
		}
		return err
	})
}

// noteChange records what a successful Set means for recovery.
func (f *file) noteChange(change *smb2.Change) {
	if change.Type != fscc.InfoFile || len(change.Data) == 0 {
		return
	}
	losses, before := &f.session.losses, f.identity()
	switch change.Class {
	case fscc.FileEndOfFile:
		f.noteWrite(nil, false)
		if !slices.ContainsFunc(change.Data, func(b byte) bool { return b != 0 }) {
			losses.forget(before.same)
		}
	case fscc.FileDisposition, fscc.FileDispositionEx:
		f.mu.Lock()
		f.deleting = change.Data[0]&1 != 0 || f.request.Options&fscc.DeleteOnClose != 0
		f.mu.Unlock()
	case fscc.FileRename, fscc.FileRenameEx:
		rename, _ := fscc.DecodeRename(change.Data)
		f.mu.Lock()
		f.request.Name = strings.TrimPrefix(rename.Target, `\`)
		f.mu.Unlock()
		after, damaged := f.identity(), losses.covers(before)
		losses.forget(func(lost identity) bool { return lost.same(before) || lost.sameName(after) })
		if damaged {
			losses.add(after)
		}
	}
}

// List implements vfs.File.
func (f *file) List(call vfs.Call, listing smb2.Listing) (output []byte, err error) {
	restarts := listing.Flags&(smb2.ListRestart|smb2.ListReopen) != 0
	err = f.do(&operation{call: call}, func(remote smbclient.File) (err error) {
		f.mu.Lock()
		f.placeLost = f.placeLost && !restarts
		placeLost := f.placeLost
		f.mu.Unlock()
		if placeLost {
			return f.session.filer.fault(errors.New("a listing lost its place"))
		}
		if output, err = remote.List(call.Context, listing); err == nil {
			f.mu.Lock()
			f.listing = true
			f.mu.Unlock()
		}
		return err
	})
	return output, err
}

// Watch implements vfs.File.
func (f *file) Watch(call vfs.Call, watch smb2.Watch) (output []byte, err error) {
	err = f.do(&operation{call: call}, func(remote smbclient.File) (err error) {
		f.mu.Lock()
		missed := f.eventsLost
		f.watching, f.eventsLost = true, false
		f.mu.Unlock()
		if missed {
			return ntstatus.NotifyEnumDir
		}
		output, err = waiting(remote, call).Watch(call.Context, watch)
		return err
	})
	if f.closed.Load() && errors.Is(err, ntstatus.FileClosed) {
		return nil, ntstatus.NotifyCleanup
	}
	return output, err
}
