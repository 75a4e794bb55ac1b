package server

import (
	"slices"
	"time"

	"github.com/smbdgw/smbdgw/internal/fscc"
	"github.com/smbdgw/smbdgw/internal/smb2"
)

// barrierTime bounds the wait at a barrier. A filer need not say that a request
// has been queued, and what it waits for may be standing at the barrier.
const barrierTime = time.Second

// Requests run at once, but clients send some right behind what they depend on.
// So a tree's later requests wait until a watch, a blocking lock or a rename is
// done or queued, and a CLOSE waits for the earlier requests on its file.
type barrier struct {
	tree   smb2.TreeID
	lifted chan struct{}
}

// fileUse counts the exchanges at work on one file.
type fileUse struct {
	exchanges int
	close     *barrier // if a CLOSE waits for them
}

func (r *request) raisesBarrier() bool {
	switch r.header.Command {
	case smb2.Lock:
		var m smb2.LockRequest
		return m.Decode(r.message) == nil && slices.ContainsFunc(m.Ranges, func(l smb2.LockRange) bool {
			return l.Flags&(smb2.LockUnlock|smb2.LockFailImmediately) == 0
		})
	case smb2.SetInfo:
		var m smb2.SetInfoRequest
		return m.Decode(r.message) == nil && m.Type == fscc.InfoFile && m.Class == fscc.FileRename
	}
	return r.header.Command == smb2.ChangeNotify
}

// order puts an arriving exchange behind its tree's barrier. It needs w.mu.
func (w *waits) order(x *exchange) {
	tree := x.requests[0].header.TreeID
	x.after = w.barriers[tree]
	if x.requests[len(x.requests)-1].raisesBarrier() {
		x.barrier = &barrier{tree, make(chan struct{})}
		w.barriers[tree] = x.barrier
	}
	first := &x.requests[0]
	file, ok := first.header.Command.File(first.message)
	if !ok {
		return
	}
	use := w.files[file]
	switch {
	case first.header.Command != smb2.Close:
		use.exchanges++
		x.file, x.usesFile = file, true
	case use.exchanges == 0:
		return
	case use.close == nil:
		use.close = &barrier{lifted: make(chan struct{})}
		x.after = use.close
	}
	w.files[file] = use
}

func (b *barrier) await() {
	select {
	case <-b.lifted:
	case <-time.After(barrierTime):
	}
}

// lift lets go whatever waits for the exchange.
func (w *waits) lift(x *exchange) {
	if x.barrier == nil && !x.usesFile {
		return
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	if b := x.barrier; b != nil {
		if close(b.lifted); w.barriers[b.tree] == b {
			delete(w.barriers, b.tree)
		}
	}
	if use := w.files[x.file]; x.usesFile && use.exchanges > 1 {
		use.exchanges--
		w.files[x.file] = use
	} else if x.usesFile {
		if delete(w.files, x.file); use.close != nil {
			close(use.close.lifted)
		}
	}
	x.barrier, x.usesFile = nil, false
}
