package server

import (
	"github.com/smbdgw/smbdgw/internal/ntstatus"
	"github.com/smbdgw/smbdgw/internal/smb2"
)

// acknowledgeBreak is MS-SMB2 3.3.5.22.
func (r *request) acknowledgeBreak() error {
	if smb2.StructureSize(r.message) == smb2.LeaseAckSize {
		return r.acknowledgeLease()
	}
	var m smb2.OplockChange
	if err := m.Decode(r.message); err != nil {
		return err
	}
	o, err := r.findOpen(m.File)
	if err != nil {
		return err
	}
	if m.Level == smb2.OplockLease {
		return ntstatus.InvalidParameter
	}
	s := r.server()
	s.mu.Lock()
	if owed := o.oplock.owed; owed != nil { // a wrong answer ends the break too
		o.oplock.level, o.oplock.owed = min(*owed, m.Level), nil
	}
	s.mu.Unlock()
	if m.Level, err = o.file.AckOplock(r.call(), m.Level); err != nil {
		return err
	}
	m.File = o.fileID()
	return r.reply(&m)
}

func (r *request) acknowledgeLease() error {
	var m smb2.LeaseAck
	if err := m.Decode(r.message); err != nil {
		return err
	}
	s := r.server()
	s.mu.Lock()
	l := r.session.client.leases[m.Key]
	if l == nil || l.find(attached) == nil {
		s.mu.Unlock()
		return ntstatus.ObjectNameNotFound
	}
	o, answered := l.find(attached), l.owed
	r.use.begin(o)
	s.mu.Unlock()

	var err error
	if m.State, err = o.file.AckLease(r.call(), m.State); err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if l.state &= m.State; l.owed == answered { // the next break may have come already
		l.owed = nil
	}
	for o := l.find(parked); o != nil && !o.cachesHandle(); o = l.find(parked) {
		s.discard(o)
	}
	return r.reply(&m)
}
