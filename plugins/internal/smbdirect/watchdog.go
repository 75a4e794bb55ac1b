package smbdirect

import (
	"errors"
	"fmt"
	"time"
)

// ErrTimeout is wrapped by the error that ends a connection whose peer is too slow or dead.
var ErrTimeout = errors.New("peer timed out")

// maxProbes is one more than Linux needs: it answers only once we have used
// two of its credits.
const maxProbes = 3

// progress is what the watchdog sees of a connection. It works from counts, so
// that the data path never reads a clock.
type progress struct {
	heard    uint64 // messages received
	whole    uint64 // messages received in full
	finished uint64 // operations completed

	working  bool // an operation is pending
	starved  bool // for want of a credit
	reading  bool // an RDMA Read is outstanding
	partial  bool // a message has begun to arrive
	choking  bool // the gateway is behind, so the peer's silence is our doing
	draining bool // the peer has left, and the gateway has yet to take its last messages
}

// watchdog runs the idle timer of MS-SMBD 3.1.6.2, and bounds the time for
// which a peer can keep an operation or a message unfinished.
type watchdog struct {
	idleTimeout, probeTimeout, stallTimeout time.Duration

	last                        progress
	silence, working, receiving time.Duration
	probes                      int
}

// verdict is what to do after a look.
type verdict struct {
	probe bool
	doze  bool          // nothing is under way: look again early if that changes
	next  time.Duration // when to look again
}

// look takes the state, elapsed after the previous look.
func (w *watchdog) look(now progress, elapsed time.Duration) (verdict, error) {
	last := w.last
	w.last = now
	lasted := func(d *time.Duration, still bool) {
		if *d += elapsed; !still {
			*d = 0
		}
	}
	lasted(&w.silence, now.heard == last.heard && !now.choking)
	lasted(&w.working, now.finished == last.finished && (now.working && last.working || last.draining))
	lasted(&w.receiving, now.whole == last.whole && now.partial && last.partial && !now.choking)

	switch {
	case w.working >= w.stallTimeout:
		return verdict{}, fmt.Errorf("%w: it %s for %v", ErrTimeout, now.obstacle(), w.stallTimeout)
	case w.receiving >= w.stallTimeout:
		return verdict{}, fmt.Errorf("%w: it left a message unfinished for %v", ErrTimeout, w.stallTimeout)
	case w.silence < w.idleTimeout:
		w.probes = 0
		if w.silence > 0 && now == last && !now.working && !now.partial {
			return verdict{doze: true, next: w.idleTimeout - w.silence}, nil
		}
		return verdict{next: w.probeTimeout}, nil
	case w.probes == maxProbes:
		return verdict{}, fmt.Errorf("%w: it answered none of %d keepalives", ErrTimeout, maxProbes)
	}
	w.probes++
	return verdict{probe: true, next: w.probeTimeout}, nil
}

func (p progress) obstacle() string {
	switch {
	case p.draining:
		return "left, and its last messages were not taken"
	case p.starved:
		return "granted too few credits"
	case p.reading:
		return "left an RDMA Read unanswered"
	}
	return "left our data unread"
}
