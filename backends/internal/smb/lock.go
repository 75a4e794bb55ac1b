package smb

import (
	"context"
	"errors"
	"slices"

	"github.com/smbdgw/smbdgw/internal/ntstatus"
	"github.com/smbdgw/smbdgw/internal/smb2"
	"github.com/smbdgw/smbdgw/internal/smbclient"
	"github.com/smbdgw/smbdgw/internal/vfs"
)

// locks is what an open has locked at the filer. The file's mutex guards it.
//
// A request that was cut off may or may not have been carried out. The keeper
// settles that by unlocking its ranges, after which a lock is sent again and an
// unlock is done. Locks on one range stack, so that works only for a range that
// is to end up free.
type locks struct {
	held  map[span]int
	stray []smb2.LockRange
}

type span struct{ offset, length uint64 }

func spanOf(r smb2.LockRange) span { return span{r.Offset, r.Length} }

func unlocks(r smb2.LockRange) bool { return r.Flags&smb2.LockUnlock != 0 }

func (t *locks) apply(r smb2.LockRange) {
	if t.held == nil {
		t.held = map[span]int{}
	}
	if at := spanOf(r); !unlocks(r) {
		t.held[at]++
	} else if t.held[at]--; t.held[at] <= 0 {
		delete(t.held, at)
	}
}

// ambiguous reports whether unlocking cannot settle the strays.
func (t *locks) ambiguous() bool {
	return slices.ContainsFunc(t.stray, func(r smb2.LockRange) bool {
		if unlocks(r) {
			return t.held[spanOf(r)] != 1
		}
		return t.held[spanOf(r)] != 0
	})
}

// settled notes that the ranges of the strays are free.
func (t *locks) settled() {
	for _, r := range t.stray {
		delete(t.held, spanOf(r))
	}
	t.stray = nil
}

// freeStrayLocks unlocks the strays on a reclaimed open. It fails only if the login does.
func (f *file) freeStrayLocks(remote smbclient.File) error {
	f.mu.Lock()
	stray, ambiguous := f.locks.stray, f.locks.ambiguous()
	f.mu.Unlock()
	if ambiguous {
		return nil
	}
	for _, r := range stray {
		r.Flags = smb2.LockUnlock
		if err := remote.Lock(context.Background(), r); err != nil && endsLogin(err) {
			return err
		}
	}
	return nil
}

// Lock implements vfs.File.
func (f *file) Lock(call vfs.Call, ranges []smb2.LockRange) error {
	strayed := false
	err := f.do(&operation{call: call}, func(remote smbclient.File) error {
		if strayed && slices.ContainsFunc(ranges, unlocks) {
			return nil // the keeper has done it
		}
		err := waiting(remote, call).Lock(call.Context, ranges...)
		f.mu.Lock()
		defer f.mu.Unlock()
		if inDoubt(err) {
			f.locks.stray, strayed = append(f.locks.stray, ranges...), true
		} else if err == nil {
			for _, r := range ranges {
				f.locks.apply(r)
			}
		}
		return err
	})
	if f.closed.Load() && errors.Is(err, ntstatus.FileClosed) {
		return ntstatus.RangeNotLocked
	}
	return err
}
