package server

import (
	"github.com/smbdgw/smbdgw/internal/ntstatus"
	"github.com/smbdgw/smbdgw/internal/smb2"
)

// lockSlots is the number of lock requests that a client can have replayable at once.
const lockSlots = 64

// lock is MS-SMB2 3.3.5.14.
func (r *request) lock() error {
	var m smb2.LockRequest
	if err := m.Decode(r.message); err != nil {
		return err
	}
	o, err := r.findOpen(m.File)
	if err != nil {
		return err
	}
	slot, number := m.Sequence>>4, m.Sequence&0xF
	replayable := slot >= 1 && slot <= lockSlots && r.detectsLockReplay(o)
	if replayable && o.repeatsLock(slot, number) {
		return r.reply(smb2.Empty{})
	}
	if m.Ranges[0].Flags&smb2.LockUnlock != 0 {
		err = r.releaseLocks(o, m.Ranges)
	} else {
		err = r.takeLocks(o, m.Ranges)
	}
	if err != nil {
		return err
	}
	if replayable {
		o.noteLock(slot, number)
	}
	return r.reply(smb2.Empty{})
}

func (r *request) takeLocks(o *open, ranges []smb2.LockRange) error {
	switch {
	case r.session.expired(r.arrived):
		return ntstatus.NetworkSessionExpired
	case o.locks.Load()+int64(len(ranges)) > int64(r.conn.limits.Locks):
		return r.conn.exceeded(LimitLocks)
	}
	if err := o.file.Lock(r.call(), ranges); err != nil {
		return err
	}
	o.locks.Add(int64(len(ranges)))
	return nil
}

// releaseLocks asks for one range at a time: those before a failure stay
// released (MS-SMB2 3.3.5.14.1), and a status does not say how many they were.
func (r *request) releaseLocks(o *open, ranges []smb2.LockRange) error {
	for i := range ranges {
		if ranges[i].Flags&smb2.LockUnlock == 0 {
			return ntstatus.InvalidParameter
		}
		if err := o.file.Lock(r.call(), ranges[i:i+1]); err != nil {
			return err
		}
		o.locks.Add(-1)
	}
	return nil
}

func (r *request) detectsLockReplay(o *open) bool {
	if r.conn.terms.server.Capabilities&smb2.CapMultiChannel != 0 {
		return true
	}
	s := r.server()
	s.mu.Lock()
	defer s.mu.Unlock()
	return r.conn.terms.dialect > smb2.Dialect202 && o.durableFor > 0
}

// repeatsLock reports whether the slot's last success had this number. If not, it clears the slot.
func (o *open) repeatsLock(slot, number uint32) bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	if last, ok := o.lockSlot[slot]; ok && last == number {
		return true
	}
	delete(o.lockSlot, slot)
	return false
}

func (o *open) noteLock(slot, number uint32) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.lockSlot == nil {
		o.lockSlot = map[uint32]uint32{}
	}
	o.lockSlot[slot] = number
}
