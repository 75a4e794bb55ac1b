package server

import (
	"sync"
	"sync/atomic"
	"time"
)

// Many clients send one request at a time. Handing each to a worker wakes a
// second thread for nothing, and that costs more than most requests do. So once
// a client has shown the habit, its reader serves the requests itself.
//
// Another goroutine takes over the reading if a request has to wait, or is
// still running at the watchdog's second look. Every so often a request goes to
// a worker all the same, which shows whether the client has begun to overlap them.
const (
	soloAfter    = 8
	soloProbe    = 32
	watchdogTick = 4 * time.Millisecond
)

type solo struct {
	unanswered atomic.Int32  // exchanges at work
	running    atomic.Uint64 // the turn that the reader is serving, or zero
	watched    atomic.Bool
	lead       func() // makes its goroutine the reader
	streak     int    // reader only: requests in a row that came alone
	turns      uint64 // reader only
}

// arrive reports whether the reader should serve the exchange itself.
func (s *solo) arrive(x *exchange) bool {
	x.unanswered = true
	if s.streak++; s.unanswered.Add(1) > 1 {
		s.streak = 0
	}
	return s.streak > soloAfter && s.streak%soloProbe != 0
}

// answered comes before the response goes, since the next request may follow at once.
func (x *exchange) answered() {
	if x.unanswered {
		x.unanswered = false
		x.conn.solo.unanswered.Add(-1)
	}
}

// runSolo reports whether this goroutine is still the connection's reader afterwards.
func (c *conn) runSolo(x *exchange) bool {
	c.solo.turns++
	turn := c.solo.turns
	x.turn = turn
	c.solo.running.Store(turn)
	if !c.solo.watched.Load() {
		c.server.watchdog.watch(c)
	}
	x.run()
	return c.solo.running.CompareAndSwap(turn, 0)
}

// relieve starts a new reader if the old one is still serving that turn.
func (c *conn) relieve(turn uint64) {
	if turn != 0 && c.solo.running.CompareAndSwap(turn, 0) {
		c.solo.streak = 0
		go c.solo.lead()
	}
}

// watchdog looks at the connections whose readers serve requests. It runs only while there are any.
type watchdog struct {
	mu      sync.Mutex
	seen    map[*conn]uint64 // the turn that each was serving at the last look
	running bool
}

func (w *watchdog) watch(c *conn) {
	w.mu.Lock()
	defer w.mu.Unlock()
	c.solo.watched.Store(true)
	if w.seen == nil {
		w.seen = map[*conn]uint64{}
	}
	if w.seen[c] = 0; !w.running {
		w.running = true
		c.server.running.Go(w.run)
	}
}

func (w *watchdog) run() {
	for time.Sleep(watchdogTick); w.look(); {
		time.Sleep(watchdogTick)
	}
}

func (w *watchdog) look() (more bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for c, before := range w.seen {
		// In this order, a reader that starts a turn is either seen here or enlists again.
		c.solo.watched.Store(false)
		now := c.solo.running.Load()
		if now == 0 || now == before {
			delete(w.seen, c)
			c.relieve(now)
			continue
		}
		c.solo.watched.Store(true)
		w.seen[c] = now
	}
	w.running = len(w.seen) > 0
	return w.running
}
