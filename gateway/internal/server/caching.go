package server

import (
	"slices"

	"github.com/smbdgw/smbdgw/internal/smb2"
)

// The backend grants and breaks oplocks and leases. The server follows their
// state, to know which opens may be parked, and keeps a break from overtaking
// the response that grants what it breaks. Server.mu guards all of this.

// lease is what the opens with one lease key share.
type lease struct {
	key     smb2.LeaseKey
	granted smb2.Lease // the latest grant, for its version, parent and epoch
	state   smb2.LeaseState
	opens   []*open // those being created too

	granting int               // CREATEs at work, whose responses a break must follow
	held     []smb2.LeaseBreak // breaks not sent yet
	owed     *smb2.LeaseBreak  // the break that awaits its acknowledgement
	sentOn   *conn
}

// oplock is the state of one open's oplock.
type oplock struct {
	level    smb2.OplockLevel
	granting bool // the response that gives the client this open has not gone yet
	held     []smb2.OplockLevel
	owed     *smb2.OplockLevel
	sentOn   *conn
}

// holdBreaks keeps back the breaks of an open being created, until its response has gone.
func (r *request) holdBreaks(o *open, wanted *smb2.Lease) {
	if wanted != nil {
		o.leaseKey = &wanted.Key
		if o.lease = o.client.leases[wanted.Key]; o.lease == nil {
			o.lease = &lease{key: wanted.Key}
			o.client.leases[wanted.Key] = o.lease
		}
		o.lease.opens = append(o.lease.opens, o)
	}
	r.holdBreaksOfOld(o)
}

// holdBreaksOfOld does the same for an open that is in its lease already.
func (r *request) holdBreaksOfOld(o *open) {
	s, l := r.server(), o.lease
	o.oplock.granting = true
	counted := l != nil
	if counted {
		l.granting++
	}
	release := func(answered bool) {
		s.mu.Lock()
		defer s.mu.Unlock()
		if answered {
			o.oplock.granting = false
			s.deliverOplockBreaks(o)
		}
		if counted {
			counted = false
			l.granting--
		}
		if l != nil {
			s.deliverLeaseBreaks(o.client, l)
		}
	}
	// A CREATE that waits may be waiting for a break of the lease's other opens.
	r.onWait = func() { release(false) }
	r.onSent = func() { release(true) }
}

// noteGrant records what the backend gave a new open.
func (o *open) noteGrant(result *smb2.OpenResult) {
	if result.Oplock != smb2.OplockLease || result.Lease == nil || o.lease == nil {
		o.leaveLease()
		o.oplock.level = result.Oplock
		return
	}
	o.lease.granted, o.lease.state = *result.Lease, result.Lease.State
	if result.Lease.Flags&smb2.LeaseBreaking == 0 {
		o.lease.owed = nil
	}
}

// stateGrant puts what the open holds now into a response.
func (o *open) stateGrant(result *smb2.OpenResult) {
	result.Oplock, result.Lease = o.oplock.level, nil
	if l := o.lease; l != nil {
		now := l.granted
		if now.State, now.Flags = l.state, now.Flags&^smb2.LeaseBreaking; l.owed != nil {
			now.Flags |= smb2.LeaseBreaking
		}
		result.Oplock, result.Lease = smb2.OplockLease, &now
	}
}

func (o *open) leaveLease() {
	l := o.lease
	if l == nil {
		return
	}
	o.lease = nil
	if l.opens = slices.DeleteFunc(l.opens, func(other *open) bool { return other == o }); len(l.opens) == 0 {
		delete(o.client.leases, l.key)
	}
}

func (o *open) owesAcknowledgement() bool {
	return o.oplock.owed != nil || o.lease != nil && o.lease.owed != nil
}

// find returns one of the lease's opens that is in the given state, or nil.
func (l *lease) find(state openState) *open {
	for _, o := range l.opens {
		if o.state == state {
			return o
		}
	}
	return nil
}

// known reports whether the client has been told of any open with this lease.
func (l *lease) known() bool {
	return slices.ContainsFunc(l.opens, func(o *open) bool { return !o.oplock.granting })
}
