package server

import "sync/atomic"

// maxIdleWorkers covers the usual queue depths. More are started at need.
const maxIdleWorkers = 128

// workers run exchanges on goroutines that are kept, so that a request costs
// neither an allocation nor the growing of a new stack.
type workers struct {
	work    chan *exchange
	idle    atomic.Int32
	stopped atomic.Bool
}

func newWorkers() *workers { return &workers{work: make(chan *exchange)} }

func (w *workers) start(x *exchange) {
	select {
	case w.work <- x:
	default:
		go w.loop(x)
	}
}

func (w *workers) loop(x *exchange) {
	for x != nil {
		x.run()
		x = nil
		if w.idle.Add(1) <= maxIdleWorkers {
			x = <-w.work
		}
		w.idle.Add(-1)
	}
}

// stop ends the idle workers. No start may follow.
func (w *workers) stop() {
	if !w.stopped.Swap(true) {
		close(w.work)
	}
}
