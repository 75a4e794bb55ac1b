package smbdirect

import (
	"errors"
	"fmt"
	"runtime/debug"
	"sync"
	"time"

	"github.com/smbdgw/smbdgw/plugins/internal/rdma"
	"github.com/smbdgw/smbdgw/plugins/transport"
)

const (
	// closeGrace is how long Close tries to send what is queued.
	closeGrace = time.Second
	// settleTime is how long unsignaled work waits for later work to cover it, at the least.
	settleTime = 50 * time.Millisecond
)

// state is where a connection is in its life:
//
//	negotiated ─Start─▶ running ─peer left─▶ draining ─all delivered─▶ ended
//
// A failure or Close leads from any of them to ended.
type state uint8

const (
	negotiated state = iota
	running
	draining
	ended
)

// Conn is a negotiated connection.
type Conn struct {
	info    transport.ConnInfo
	options Options
	domain  *domain
	loop    sync.WaitGroup

	mu       sync.Mutex
	state    state
	host     transport.Host
	credits  credits
	sender   sender
	receiver receiver
	counted  credits       // what the shared gauges include
	flushed  chan struct{} // Close waits on it for the sender to go idle

	watchdog        watchdog
	heard, finished uint64
	timer           *time.Timer
	looked          time.Time
	dozing          bool

	settler  *time.Timer
	settleAt uint64 // while it runs, the number of the request after the first unsignaled one
}

var _ transport.Conn = (*Conn)(nil)

// Info implements transport.Conn.
func (c *Conn) Info() transport.ConnInfo { return c.info }

// Start implements transport.Conn. Until now, messages wait in the completion queue.
func (c *Conn) Start(host transport.Host) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.state != negotiated {
		return
	}
	c.state, c.host, c.looked = running, host, time.Now()
	c.timer = time.AfterFunc(c.options.ProbeTimeout, c.look)
	c.settler = time.AfterFunc(settleTime, c.settle)
	c.loop.Go(c.run)
	c.turn() // a dialler owes the server its first credits
}

// Submit implements transport.Conn.
func (c *Conn) Submit(ops []transport.Op) {
	c.mu.Lock()
	defer c.unlock()
	for i := 0; i < len(ops) && c.state == running; i++ {
		if ops[i].Kind == transport.OpRead && c.sender.ord == 0 {
			c.end(errors.New("the peer answers no RDMA Reads"))
			return
		}
		c.sender.submit(ops[i])
	}
	c.turn()
}

// Resume implements transport.Conn.
func (c *Conn) Resume() {
	c.mu.Lock()
	defer c.unlock()
	c.turn()
}

// unlock is deferred by whatever turns the state machines, so that a panic
// costs one connection and not all those of the process.
func (c *Conn) unlock() {
	defer c.mu.Unlock()
	if cause := recover(); cause != nil {
		c.options.Log.Error("panic in SMB Direct", "remote", c.info.Remote, "panic", cause, "stack", string(debug.Stack()))
		c.end(fmt.Errorf("panic: %v", cause))
	}
}

// run is the data loop.
func (c *Conn) run() {
	var completions [64]rdma.Completion
	for more := true; more; {
		n, err := c.domain.qp.Poll(completions[:])
		c.host.Busy()
		more = c.handle(completions[:n], err)
		c.host.Idle()
	}
}

func (c *Conn) handle(completions []rdma.Completion, err error) (more bool) {
	c.mu.Lock()
	defer c.unlock()
	if c.state == ended {
		return false
	}
	for i := 0; i < len(completions) && err == nil; i++ {
		if done := &completions[i]; done.Op == rdma.OpReceive {
			c.heard++
			err = c.receiver.received(int(done.ID), done.Length)
		} else {
			c.sender.completed(done.ID)
		}
	}
	if errors.Is(err, rdma.ErrDisconnected) {
		c.state = draining
	} else if err != nil {
		c.end(err)
	}
	c.turn()
	return c.state == running
}

// turn does whatever has become possible.
func (c *Conn) turn() {
	if c.state != running && c.state != draining {
		return
	}
	c.receiver.deliver(c.host)
	if c.dozing {
		c.dozing = false
		c.timer.Reset(c.options.ProbeTimeout)
	}
	if c.state == draining {
		if c.receiver.held.Len() == 0 {
			c.end(nil)
		}
		return
	}
	c.sender.plan()
	if c.sender.stall == forCredit && c.credits.send == 1 && c.receiver.spill() {
		c.sender.plan()
	}
	// After a disconnect Poll still has the peer's last messages, and then says so itself.
	if err := c.post(); err != nil && !errors.Is(err, rdma.ErrDisconnected) {
		c.end(err)
		return
	}
	if done := c.sender.done; len(done) > 0 {
		c.finished += uint64(len(done))
		c.sender.done = done[:0]
		c.host.Complete(done)
	}
	c.count(c.credits)
	if c.sender.idle() {
		c.signalFlushed()
	} else if c.sender.unsignaled > 0 && c.settleAt == 0 {
		c.settleAt = c.sender.signaled() + 1
		c.settler.Reset(settleTime)
	}
}

// settle runs on its timer, and ends the wait of work that no later work has covered.
func (c *Conn) settle() {
	c.mu.Lock()
	defer c.unlock()
	if c.sender.signaled() < c.settleAt {
		c.sender.settle()
	}
	c.settleAt = 0
	c.turn()
}

// post hands over receives first: the sends grant them.
func (c *Conn) post() (err error) {
	receives, sends := c.receiver.requests, c.sender.requests
	c.receiver.requests, c.sender.requests = receives[:0], sends[:0]
	if len(receives) > 0 {
		err = c.domain.qp.PostReceive(receives)
	}
	if len(sends) > 0 && err == nil {
		err = c.domain.qp.PostSend(sends)
	}
	return err
}

func (c *Conn) count(now credits) {
	if change := now.send - c.counted.send; change != 0 {
		c.options.Counters.sendCredits.Add(int64(change))
	}
	if change := now.peer - c.counted.peer; change != 0 {
		c.options.Counters.receiveCredits.Add(int64(change))
	}
	c.counted = now
}

// look runs the watchdog, on the timer.
func (c *Conn) look() {
	c.mu.Lock()
	defer c.unlock()
	if c.state == ended {
		return
	}
	now := time.Now()
	v, err := c.watchdog.look(progress{
		heard:    c.heard,
		whole:    c.receiver.whole,
		finished: c.finished,
		working:  !c.sender.idle(),
		starved:  c.sender.stall == forCredit,
		reading:  c.sender.readsInFlight > 0,
		partial:  c.receiver.expected > 0,
		choking:  c.receiver.held.Len() > 0,
		draining: c.state == draining,
	}, now.Sub(c.looked))
	if err != nil {
		c.end(err)
		return
	}
	c.looked, c.dozing = now, v.doze
	c.timer.Reset(v.next)
	if trimmer, ok := c.domain.qp.(rdma.Trimmer); ok && v.doze {
		trimmer.Trim()
	}
	if v.probe {
		c.credits.probe = true
		c.turn()
	}
}

// end moves to the last state, and tells the host if it is still listening.
func (c *Conn) end(cause error) {
	if c.state == ended {
		return
	}
	c.stop()
	c.host.Closed(cause)
}

func (c *Conn) stop() {
	c.state = ended
	if c.timer != nil {
		c.timer.Stop()
		c.settler.Stop()
	}
	c.count(credits{})
	c.signalFlushed()
}

func (c *Conn) signalFlushed() {
	if c.flushed != nil {
		close(c.flushed)
		c.flushed = nil
	}
}

func (c *Conn) settleNow() {
	c.mu.Lock()
	defer c.unlock()
	c.sender.settle()
	c.turn()
}

// Close implements transport.Conn.
func (c *Conn) Close() error {
	c.settleNow()
	c.mu.Lock()
	if c.state == running && !c.sender.idle() {
		flushed := make(chan struct{})
		c.flushed = flushed
		c.mu.Unlock()
		select {
		case <-flushed:
		case <-time.After(closeGrace):
		}
		c.mu.Lock()
	}
	c.stop()
	c.mu.Unlock()

	err := c.domain.qp.Close()
	c.loop.Wait()
	return errors.Join(err, c.domain.release())
}
