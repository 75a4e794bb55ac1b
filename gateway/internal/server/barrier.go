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

// barrier holds back a tree's later requests until a watch, a blocking lock or
// a rename is done or queued. Clients send what depends on it right behind.
type barrier struct {
	tree   smb2.TreeID
	lifted chan struct{}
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
}

func (b *barrier) await() {
	select {
	case <-b.lifted:
	case <-time.After(barrierTime):
	}
}

func (w *waits) lift(x *exchange) {
	b := x.barrier
	if b == nil {
		return
	}
	x.barrier = nil
	close(b.lifted)
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.barriers[b.tree] == b {
		delete(w.barriers, b.tree)
	}
}
