package server

import (
	"context"
	"sync"
	"sync/atomic"

	"golang.org/x/sync/semaphore"

	"github.com/smbdgw/smbdgw/internal/smb2"
	"github.com/smbdgw/smbdgw/internal/vfs"
)

// tree is a session's connection to a share.
type tree struct {
	id      smb2.TreeID
	session *session
	share   atomic.Pointer[Share]
	backend *attachment
	memory  *semaphore.Weighted

	ctx    context.Context // ends the requests that still wait once the files are closed
	cancel context.CancelFunc
	calls  sync.WaitGroup // CREATEs and CLOSEs at work, whose opens are in no table
	gone   chan struct{}  // closed when nothing of the tree is at work any more

	disconnected bool // guarded by Server.mu
}

// attachment is a backend's tree, which parked opens keep after ours has gone.
type attachment struct {
	vfs.Tree
	holds atomic.Int64
}

func (a *attachment) hold() { a.holds.Add(1) }

func (a *attachment) release() {
	if a.holds.Add(-1) == 0 {
		a.Detach()
	}
}

// fate is what becomes of a tree's opens when it is disconnected.
type fate bool

const (
	closeOpens  fate = false
	parkDurable fate = true
)

// disconnect makes the tree unusable at once, and closes t.gone when its
// requests have ended and its files are closed or parked. It needs s.mu.
func (s *Server) disconnect(t *tree, fate fate) {
	if t.disconnected {
		return
	}
	t.disconnected = true
	ses := t.session
	ses.mu.Lock()
	delete(ses.trees, t.id)
	ses.mu.Unlock()

	var closing []<-chan struct{}
	var parked []*open
	for _, o := range ses.opens {
		switch {
		case o.tree != t:
		case fate == parkDurable && s.park(o):
			parked = append(parked, o)
		default:
			closing = append(closing, s.discard(o))
		}
	}
	s.leaving[t] = struct{}{}
	s.running.Go(func() {
		defer s.noteGone(t)
		defer s.containPanic()
		for _, closed := range closing {
			<-closed
		}
		t.cancel()
		t.calls.Wait()
		for _, o := range parked {
			o.awaitIdle()
		}
		t.backend.release()
	})
}

func (s *Server) noteGone(t *tree) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.leaving, t)
	close(t.gone)
}

// awaitLeavers waits for the user's disconnected trees on a share. A client that
// reconnects may write at once, and no write of its dead connection may land later.
func (s *Server) awaitLeavers(user string, share *Share) {
	var leavers []*tree
	s.mu.Lock()
	for t := range s.leaving {
		if t.session.client.id.User == user && t.share.Load().Name == share.Name {
			leavers = append(leavers, t)
		}
	}
	s.mu.Unlock()
	for _, t := range leavers {
		<-t.gone
	}
}
