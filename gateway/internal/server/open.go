package server

import (
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/smbdgw/smbdgw/internal/auth"
	"github.com/smbdgw/smbdgw/internal/ntstatus"
	"github.com/smbdgw/smbdgw/internal/smb2"
	"github.com/smbdgw/smbdgw/internal/vfs"
)

// open is a client's handle.
//
//	creating ─▶ attached ◀─▶ parked
//	    └──────────┴──▶ closed ◀─┘
type open struct {
	id         uint64
	file       vfs.File
	backend    *attachment
	share      *Share // as it was at the CREATE
	owner      *auth.Identity
	client     *client
	protection vfs.Protection  // of the CREATE; the gateway's own close matches it
	created    smb2.OpenResult // what a replayed CREATE is told
	used       atomic.Bool     // the client has shown that it knows the handle
	written    atomic.Bool
	locks      atomic.Int64
	leaseKey   *smb2.LeaseKey // the one asked for; it outlasts the open

	// Server.mu guards these.
	state       openState
	tree        *tree // nil unless attached; it changes under session.mu too
	path        string
	oplock      oplock
	lease       *lease
	durableFor  time.Duration // zero if not durable
	createGUID  smb2.GUID
	appInstance *smb2.GUID
	copyKey     *smb2.CopyKey
	expiry      *time.Timer // while parked

	mu       sync.Mutex
	changed  sync.Cond // on mu: busy or older has fallen
	busy     int       // requests at work, those that wait aside
	sequence uint16    // the channel sequence (MS-SMB2 3.3.5.2.10)
	current  int       // modifying requests at work under that sequence
	older    int       // and under earlier ones
	lockSlot map[uint32]uint32
}

type openState uint8

const (
	creating openState = iota
	attached
	parked
	closed
)

func (o *open) fileID() smb2.FileID { return smb2.FileID{Persistent: o.id, Volatile: o.id} }

// attach gives the open to a tree. It needs Server.mu, as does detach.
func (o *open) attach(t *tree) {
	t.session.mu.Lock()
	defer t.session.mu.Unlock()
	o.state, o.tree = attached, t
	t.session.opens[o.id] = o
}

func (o *open) detach() {
	ses := o.tree.session
	ses.mu.Lock()
	defer ses.mu.Unlock()
	o.tree = nil
	delete(ses.opens, o.id)
}

// unlink takes the open out of every table, so that no new request finds it.
// The caller holds s.mu, and must then close the file.
func (s *Server) unlink(o *open) {
	switch o.state {
	case attached:
		o.detach()
	case parked:
		s.unpark(o)
	}
	o.state = closed
	delete(s.opens, o.id)
	if o.client.creates[o.createGUID] == o {
		delete(o.client.creates, o.createGUID)
	}
	if o.appInstance != nil && s.instances[*o.appInstance] == o {
		delete(s.instances, *o.appInstance)
	}
	o.leaveLease()
	s.releaseClient(o.client)
}

// discard closes an open that its client did not close. It needs s.mu. The
// channel is closed once the backend has closed the file.
func (s *Server) discard(o *open) <-chan struct{} {
	s.unlink(o)
	done := make(chan struct{})
	s.running.Go(func() {
		defer close(done)
		defer s.containPanic()
		if err := o.abandon(); err != nil {
			s.Log.Debug("closing an abandoned file", "share", o.share.Name, "error", err)
		}
	})
	return done
}

// abandon flushes before it closes. The client may open the file again and flush
// that open, and would then be told that the writes of this one are safe.
func (o *open) abandon() error {
	call := vfs.Call{Context: uncancelled, Protection: o.protection}
	var flushErr error
	if o.awaitIdle(); o.written.Load() {
		flushErr = o.file.Flush(call)
	}
	_, err := o.closeFile(call, false)
	return errors.Join(flushErr, err)
}

// noteWrite is careful not to make the cores contend for the flag.
func (o *open) noteWrite() {
	if !o.written.Load() {
		o.written.Store(true)
	}
}

func (o *open) closeFile(call vfs.Call, wantStat bool) (smb2.CloseResponse, error) {
	defer o.backend.release()
	o.awaitIdle()
	return o.file.Close(call, wantStat)
}

func (o *open) awaitIdle() {
	o.mu.Lock()
	defer o.mu.Unlock()
	for o.busy > 0 {
		o.changed.Wait()
	}
}

// use is a request's hold on an open, which keeps the file from being closed.
type use struct {
	open      *open
	modifying bool
	sequence  uint16
}

// begin needs a lock under which the open is known not to be closed.
func (u *use) begin(o *open) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.busy++
	u.open = o
}

func (u *use) end() {
	o := u.open
	if o == nil {
		return
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	switch {
	case u.modifying && u.sequence == o.sequence:
		o.current--
	case u.modifying:
		o.older--
	}
	o.busy--
	o.changed.Broadcast()
	*u = use{}
}

// order applies the channel sequence. A client raises it when a channel fails,
// so a change with an older one is stale, and a newer waits until those are out.
func (u *use) order(sequence uint16, modifying bool) error {
	o := u.open
	o.mu.Lock()
	defer o.mu.Unlock()
	if int16(sequence-o.sequence) > 0 {
		o.sequence, o.older, o.current = sequence, o.older+o.current, 0
	}
	if !modifying {
		return nil
	}
	for sequence == o.sequence && o.older > 0 {
		o.changed.Wait()
	}
	if sequence != o.sequence {
		return ntstatus.FileNotAvailable
	}
	o.current++
	u.modifying, u.sequence = true, sequence
	return nil
}

// findOpen returns the open that a request names, and holds it until the request ends or waits.
func (r *request) findOpen(id smb2.FileID) (*open, error) {
	if r.related() && r.chain.createErr != nil {
		return nil, r.chain.createErr
	}
	inherited := r.related() && r.chain.open != nil
	if inherited {
		id = r.chain.open.fileID()
	}
	ses := r.session
	ses.mu.RLock()
	o := ses.opens[id.Volatile]
	if o == nil || o.fileID() != id || r.tree != nil && o.tree != r.tree {
		ses.mu.RUnlock()
		return nil, ntstatus.FileClosed
	}
	r.use.begin(o)
	ses.mu.RUnlock()

	r.chain.open = o
	if !inherited && !o.used.Load() {
		o.used.Store(true)
	}
	if r.conn.terms.dialect < smb2.Dialect300 {
		return o, nil
	}
	command := r.header.Command
	return o, r.use.order(r.header.ChannelSequence, command == smb2.Write || command == smb2.SetInfo || command == smb2.Ioctl)
}

func (s *Server) pathOf(o *open) string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return o.path
}
