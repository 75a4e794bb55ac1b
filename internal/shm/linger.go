package shm

import "time"

const (
	lingerTime = 40 * time.Microsecond // about what a sleep and a wake-up cost the two ends
	burst      = 32                    // reads without a sleep, which show a stream worth polling
	maxRest    = 63                    // bursts
)

// lingering decides when polling pays. Sparse traffic is never polled for, and
// a writer that is slow, or has no core of its own, ever more rarely.
type lingering struct {
	reads   int // since the reader last had to sleep
	rest    int // bursts to let pass after a poll in vain
	resting int // and how many of them are left
}

func (l *lingering) try(poll func() bool) bool {
	switch {
	case l.reads < burst:
	case l.resting > 0:
		l.resting--
	case poll():
		l.rest /= 2
		return true
	default:
		l.rest = min(2*l.rest+1, maxRest)
		l.resting = l.rest
	}
	l.reads = 0
	return false
}

// Linger is for a reader that is about to sleep. It reports whether bytes came meanwhile.
func (r *Reader) Linger() bool { return r.lingering.try(r.poll) }

func (r *Reader) poll() bool {
	for start := time.Now(); r.ring.header.written.Load() == r.position; {
		if time.Since(start) > lingerTime {
			return false
		}
	}
	return true
}
