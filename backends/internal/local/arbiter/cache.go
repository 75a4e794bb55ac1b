package arbiter

import (
	"time"

	"github.com/smbdgw/smbdgw/internal/ntstatus"
	"github.com/smbdgw/smbdgw/internal/smb2"
)

// A cache is a lease or an oplock: a client's leave to keep reads, writes or
// handles to itself. An oplock is a lease of one open with fewer states.
//
//	          revoke: announce               ack, enough given up; time-out; last close
//	settled ──────────────────▶ breaking ──────────────────────────────────────────▶ settled
//	                             │    ▲
//	                             └────┘ ack, but more was revoked meanwhile: announce
//
// A cache of reads alone has nothing to write back, so it settles at once.
type cache struct {
	table   *Table
	stream  *stream
	opens   int
	state   smb2.LeaseState
	timeout time.Duration

	breaking  bool
	announced smb2.LeaseState // what the client was told that it may keep
	required  smb2.LeaseState // what it may keep by now
	timer     *time.Timer

	oplockBreak func(smb2.OplockLevel)

	leaseBreak func(smb2.LeaseBreak)
	id         leaseID
	v2         bool
	epoch      uint16
}

func (c *cache) isLease() bool { return c.leaseBreak != nil }

func (c *cache) visibleEpoch() uint16 {
	if c.v2 {
		return c.epoch
	}
	return 0
}

// revoke starts to take the given rights away.
func (c *cache) revoke(lost smb2.LeaseState) {
	if c.state&lost == 0 {
		return
	}
	keep := c.state &^ lost
	if !c.isLease() {
		keep &= read
	}
	if c.breaking {
		c.required &= keep
		return
	}
	c.epoch++
	c.required = keep
	c.announce(keep)
}

func (c *cache) announce(to smb2.LeaseState) {
	needsAck := c.state != read
	if c.isLease() {
		c.leaseBreak(smb2.LeaseBreak{Epoch: c.visibleEpoch(), AckRequired: needsAck, Key: c.id.key, From: c.state, To: to})
	} else {
		c.oplockBreak(levelOf(to))
	}
	if !needsAck {
		c.settle(to)
		return
	}
	c.stopTimer()
	c.breaking, c.announced = true, to
	var timer *time.Timer
	timer = time.AfterFunc(c.timeout, func() {
		c.table.mu.Lock()
		defer c.table.mu.Unlock()
		if c.timer == timer {
			c.settle(none)
		}
	})
	c.timer = timer
}

func (c *cache) stopTimer() {
	if c.timer != nil {
		c.timer.Stop()
		c.timer = nil
	}
}

func (c *cache) settle(state smb2.LeaseState) {
	c.stopTimer()
	c.state, c.breaking = state, false
	c.stream.review()
	c.stream.file.wake()
}

func (c *cache) acknowledge(state smb2.LeaseState) {
	if state&read == 0 {
		state = none
	}
	if state&^c.required == 0 {
		c.settle(state)
		return
	}
	// As on Windows, the rest goes in steps, with reads last, in the same epoch.
	c.state = state
	if state == read {
		c.announce(c.required)
	} else {
		c.announce(state&c.required | read)
	}
}

// AckLease answers a break of the open's lease (MS-SMB2 3.3.5.22.2).
func (o *Open) AckLease(state smb2.LeaseState) error {
	o.table.mu.Lock()
	defer o.table.mu.Unlock()
	switch c := o.cache; {
	case c == nil || !c.isLease():
		return ntstatus.ObjectNameNotFound
	case !c.breaking:
		return ntstatus.Unsuccessful
	case state&^c.announced != 0:
		return ntstatus.RequestNotAccepted
	}
	o.cache.acknowledge(state)
	return nil
}

// AckOplock answers a break of the open's oplock (MS-SMB2 3.3.5.22.1).
func (o *Open) AckOplock(level smb2.OplockLevel) error {
	o.table.mu.Lock()
	defer o.table.mu.Unlock()
	switch c := o.cache; {
	case level == smb2.OplockLease:
		return ntstatus.InvalidParameter
	case c == nil || c.isLease() || !c.breaking:
		return ntstatus.InvalidOplockProtocol
	case level != smb2.OplockNone && level != smb2.OplockLevelII:
		c.settle(none)
		return ntstatus.InvalidOplockProtocol
	}
	o.cache.acknowledge(stateOf(level))
	return nil
}

// Changed breaks the caches that a change of the data through this
// open has made wrong. Nothing waits for these breaks.
func (o *Open) Changed() {
	if o.disturbs.Load() {
		o.breakReaders()
	}
}

func (o *Open) breakReaders() {
	o.table.mu.Lock()
	defer o.table.mu.Unlock()
	for _, other := range o.stream.opens {
		if c := other.cache; c != nil && (c != o.cache || c.isLevelII()) {
			c.revoke(read | handle | write)
		}
	}
}

// isLevelII reports whether c is the one kind of cache that its own open breaks.
func (c *cache) isLevelII() bool { return !c.isLease() && c.state == read }

// review works out which opens have a cache to break when they write.
func (s *stream) review() {
	var only *cache
	var everyone bool
	for _, o := range s.opens {
		if c := o.cache; c != nil && c.state != none {
			everyone = everyone || only != nil && only != c || c.isLevelII()
			only = c
		}
	}
	for _, o := range s.opens {
		o.disturbs.Store(everyone || only != nil && only != o.cache)
	}
}
