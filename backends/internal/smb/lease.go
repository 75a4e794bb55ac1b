package smb

import (
	"context"
	"crypto/aes"
	"crypto/cipher"
	"crypto/rand"
	"sync"

	"github.com/smbdgw/smbdgw/internal/ntstatus"
	"github.com/smbdgw/smbdgw/internal/smb2"
	"github.com/smbdgw/smbdgw/internal/smbclient"
	"github.com/smbdgw/smbdgw/internal/vfs"
)

// leases follows a session's leases, under the client's keys, far enough to
// know what is lost with a login.
type leases struct {
	// mint turns the client's keys into the filer's, and back. Being a secret
	// permutation, it needs no table and gives no client another's key.
	mint cipher.Block

	mu    sync.Mutex
	relay func(smb2.LeaseBreak)
	byKey map[smb2.LeaseKey]*lease
}

type lease struct {
	key smb2.LeaseKey
	// The table's mutex guards the rest. Replies and breaks race, so state may
	// be more than the client holds, but never less.
	state smb2.LeaseState
	epoch uint16
	v2    bool
	opens int  // those on their way included
	owed  bool // the client is to acknowledge a break that the filer never sent
}

func newLeases() *leases {
	var secret [16]byte
	rand.Read(secret[:])
	mint, _ := aes.NewCipher(secret[:]) // the size is right
	return &leases{mint: mint, byKey: map[smb2.LeaseKey]*lease{}}
}

func (t *leases) listen(relay func(smb2.LeaseBreak)) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if relay != nil {
		t.relay = relay
	}
}

func (t *leases) filerKey(key smb2.LeaseKey) smb2.LeaseKey {
	t.mint.Encrypt(key[:], key[:])
	return key
}

func (t *leases) clientKey(key smb2.LeaseKey) smb2.LeaseKey {
	t.mint.Decrypt(key[:], key[:])
	return key
}

// translate returns a lease context with its keys changed by one of the two above.
func translate(l smb2.Lease, change func(smb2.LeaseKey) smb2.LeaseKey) *smb2.Lease {
	parent := l.Parent
	l.Key, l.Parent = change(l.Key), smb2.LeaseKey{}
	if l.Flags&smb2.LeaseHasParent != 0 {
		l.Parent = change(parent)
	}
	return &l
}

func (t *leases) join(key smb2.LeaseKey) *lease {
	t.mu.Lock()
	defer t.mu.Unlock()
	l := t.byKey[key]
	if l == nil {
		l = &lease{key: key}
		t.byKey[key] = l
	}
	l.opens++
	return l
}

// leave undoes join. Like held, it takes a nil lease.
func (t *leases) leave(l *lease) {
	if l == nil {
		return
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if l.opens--; l.opens == 0 {
		delete(t.byKey, l.key)
	}
}

func (t *leases) held(l *lease) smb2.LeaseState {
	if l == nil {
		return 0
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	return l.state
}

func (t *leases) grant(l *lease, granted *smb2.Lease) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if l.state == 0 || int16(granted.Epoch-l.epoch) > 0 {
		l.epoch = granted.Epoch
	}
	l.state, l.v2 = l.state|granted.State, granted.V2
}

// narrow notes that the client has given up all but state.
func (t *leases) narrow(l *lease, state smb2.LeaseState) {
	t.mu.Lock()
	defer t.mu.Unlock()
	l.state &= state
}

// pass relays a break from the filer, and reports whether any open has the lease.
func (t *leases) pass(b smb2.LeaseBreak) bool {
	b.Key = t.clientKey(b.Key)
	t.mu.Lock()
	defer t.mu.Unlock()
	l := t.byKey[b.Key]
	if l == nil || t.relay == nil {
		return false
	}
	if l.epoch = b.Epoch; !b.AckRequired {
		l.state &= b.To
	}
	t.relay(b)
	return true
}

// settle breaks each of the client's leases to what the filer gave back on l.
func (t *leases) settle(files []*file, l *login) {
	kept := map[*lease]smb2.LeaseState{}
	for _, f := range files {
		if f.lease != nil {
			kept[f.lease] |= f.reclaimedLease(l)
		}
	}
	for lease, state := range kept {
		t.revoke(lease, state)
	}
}

// revoke breaks a client's lease down to state, in the filer's stead.
func (t *leases) revoke(l *lease, state smb2.LeaseState) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if l.state&^state == 0 || t.relay == nil {
		return
	}
	if l.v2 {
		l.epoch++
	}
	t.relay(smb2.LeaseBreak{Epoch: l.epoch, AckRequired: l.state != smb2.LeaseRead, Key: l.key, From: l.state, To: l.state & state})
	l.state, l.owed = l.state&state, l.state != smb2.LeaseRead
}

// repay reports whether an acknowledgement answers revoke, not the filer.
func (t *leases) repay(l *lease) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	owed := l.owed
	l.owed = false
	return owed
}

// leaseBreak runs on a connection's reader.
func (s *session) leaseBreak(b smb2.LeaseBreak) {
	if s.leases.pass(b) || !b.AckRequired {
		return
	}
	// The lease is that of a CREATE whose reply was lost, or of an open that has
	// just been closed. Nobody else would answer, and whoever broke it would wait.
	s.filer.spawn(func() {
		s.mu.Lock()
		l := s.current
		s.mu.Unlock()
		if l != nil {
			ack := &smbclient.Call{Command: smb2.OplockBreak, Request: &smb2.LeaseAck{Key: b.Key}}
			if tree := l.anyTree(); tree != nil {
				_ = tree.Do(context.Background(), smbclient.Mode{}, ack)
			}
		}
	})
}

// AckLease implements vfs.File.
func (f *file) AckLease(call vfs.Call, state smb2.LeaseState) (held smb2.LeaseState, err error) {
	leases := f.session.leases
	if f.lease == nil {
		return 0, ntstatus.ObjectNameNotFound
	}
	if leases.repay(f.lease) {
		return leases.held(f.lease), nil
	}
	before, o := leases.held(f.lease), operation{call: call}
	leases.narrow(f.lease, state) // first, lest it undo a grant that follows the answer
	err = f.session.do(&o, func(l *login) error {
		tree, err := l.tree(f.share, o.mode())
		if err == nil {
			held, err = tree.AckLease(call.Context, o.mode(), smb2.LeaseAck{Key: leases.filerKey(f.lease.key), State: state})
		}
		return err
	})
	switch {
	case err == nil:
		return held, nil
	case o.doubt || f.lost() != nil: // the break ended with its login
		return leases.held(f.lease), nil
	}
	leases.restore(f.lease, before)
	return 0, err
}

// restore undoes narrow, after the filer has refused an acknowledgement.
func (t *leases) restore(l *lease, state smb2.LeaseState) {
	t.mu.Lock()
	defer t.mu.Unlock()
	l.state |= state
}
