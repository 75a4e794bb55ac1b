package supervisor

import (
	"slices"
	"time"

	"github.com/smbdgw/smbdgw/internal/pluginhost"
)

const (
	// lingerTime lets an old process finish the handshakes that it has begun.
	lingerTime = 500 * time.Millisecond
	// quietTime is how long a connection must be still for a cut to harm nothing.
	quietTime = 25 * time.Millisecond
	// patienceTime is how long a cut waits for such a moment.
	patienceTime = 3 * time.Second
)

// oldProcess is a process that no longer listens.
type oldProcess struct {
	*pluginhost.Process
	since time.Time
	cutAt time.Time // zero for never; guarded by the slot's mu
}

// retire lets a process carry its connections to their end, or until drain has
// passed. A drain also holds for the processes that earlier swaps left behind.
// It needs the slot's mu.
func (t *slot) retire(p *pluginhost.Process, drain *time.Duration) {
	old := &oldProcess{Process: p, since: time.Now()}
	t.draining = append(t.draining, old)
	if drain != nil {
		cutAt := old.since.Add(*drain)
		for _, o := range t.draining {
			if o.cutAt.IsZero() || cutAt.Before(o.cutAt) {
				o.cutAt = cutAt
			}
		}
	}
	t.supervisor.workers.Go(func() {
		why := t.drain(old)
		old.Close()
		t.mu.Lock()
		t.draining = slices.DeleteFunc(t.draining, func(o *oldProcess) bool { return o == old })
		t.remember(p)
		t.mu.Unlock()
		t.event(EventStopped, "old process %d has ended: %s", p.PID(), why)
	})
}

// drain returns when, and why, an old process is to end.
func (t *slot) drain(old *oldProcess) string {
	for pause := quietTime; ; {
		select {
		case <-old.Done():
			return old.Err().Error()
		case <-t.supervisor.ctx.Done():
			return errClosed.Error()
		case <-time.After(pause):
		}
		t.mu.Lock()
		cutAt := old.cutAt
		t.mu.Unlock()

		pause = lingerTime / 2
		switch overdue := time.Since(cutAt); {
		case old.Connections() == 0 && time.Since(old.since) >= lingerTime:
			select {
			case <-old.Refresh(): // its final counters
			case <-time.After(refreshTime):
			}
			if old.Connections() == 0 {
				return "it had no connection left"
			}
		case cutAt.IsZero():
		case overdue >= patienceTime:
			return "its last connections were cut while busy"
		case overdue >= 0:
			old.CloseQuiet()
			pause = quietTime
		}
	}
}
