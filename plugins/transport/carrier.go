package transport

import (
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/smbdgw/smbdgw/internal/pluginwire"
	"github.com/smbdgw/smbdgw/internal/shm"
)

// flushTime is how long a closed connection's last submissions may wait for room.
const flushTime = time.Second

// carrier joins a Conn to its rings, and is its Host. It has two goroutines:
// the pump turns submissions into operations, and run answers the slow calls.
// The way back has none: the Conn's own loop writes straight into the rings.
type carrier struct {
	conn  Conn
	calls *pluginwire.Socket
	rings pluginwire.Rings
	steps [pluginwire.MaxSteps]atomic.Pointer[step]

	pump    pump
	inbox   inbox
	pending pending

	loopWatch, pumpWatch, callWatch watch

	last atomic.Pointer[pluginwire.Reply] // why the connection ended on this side
}

// step is a registered step of the arena.
type step struct {
	memory []byte
	region Region
}

func newCarrier(conn Conn, calls *pluginwire.Socket, rings pluginwire.Rings, buffers *bufferPool) *carrier {
	c := &carrier{conn: conn, calls: calls, rings: rings}
	c.pump.init(c)
	c.inbox.init(rings, conn.Info().MaxReceive)
	c.pending.init(rings, buffers)
	return c
}

// run carries the connection until either side ends it.
func (c *carrier) run() {
	c.pumpWatch.begin()
	c.conn.Start(c)
	c.endTurn(&c.pumpWatch)
	pumped := make(chan struct{})
	go func() {
		defer close(pumped)
		c.pump.run()
	}()

	c.answerCalls()

	if last := c.last.Load(); last != nil {
		c.inbox.publish()
		_ = c.calls.Send(last.Append(nil)) // the gateway may have left too
	} else {
		c.pump.finish()
		select {
		case <-pumped:
		case <-time.After(flushTime):
		}
	}
	c.pump.sleeper.Interrupt()
	<-pumped
	c.callWatch.begin()
	c.conn.Close()
	c.callWatch.end()
}

// release frees what neither the Conn nor the heartbeat touches any more.
func (c *carrier) release() {
	for i := range c.steps {
		if s := c.steps[i].Load(); s != nil {
			shm.Unmap(s.memory)
		}
	}
	c.pump.sleeper.Close()
	pluginwire.CloseAll([]int{int(c.rings.MessageBell), int(c.rings.CompletionBell)})
	shm.Unmap(c.rings.Memory)
}

// errNonsense marks what a sound gateway cannot have written.
var errNonsense = errors.New("nonsense in a ring")

// Closed implements Host.
func (c *carrier) Closed(cause error) {
	last := &pluginwire.Reply{Outcome: pluginwire.Ended}
	if cause != nil {
		last.Text = cause.Error()
	}
	if errors.Is(cause, shm.ErrCorrupt) || errors.Is(cause, errNonsense) {
		last.Outcome = pluginwire.Nonsense
	}
	if c.last.CompareAndSwap(nil, last) {
		_ = c.calls.SetReadDeadline(time.Unix(1, 0)) // wakes answerCalls
	}
}

// Deliver implements Host.
func (c *carrier) Deliver(piece []byte, remaining int) int {
	n, err := c.inbox.deliver(piece, remaining)
	// The end of a turn publishes too, so that a batch costs one wake-up.
	if !c.loopWatch.busy() && !c.pumpWatch.busy() {
		c.inbox.publish()
	}
	if err != nil {
		c.Closed(err)
	}
	return n
}

// Complete implements Host.
func (c *carrier) Complete(ids []OpID) {
	if err := c.pending.complete(ids); err != nil {
		c.Closed(err)
	}
}

// Busy implements Host.
func (c *carrier) Busy() { c.loopWatch.begin() }

// Idle implements Host.
func (c *carrier) Idle() { c.endTurn(&c.loopWatch) }

func (c *carrier) endTurn(w *watch) {
	w.end()
	c.inbox.publish()
}

// buffer returns the memory that an extent names.
func (c *carrier) buffer(e pluginwire.Extent) (Buffer, error) {
	start, end := int(e.Offset), int(e.Offset)+int(e.Length)
	if int(e.Step) < len(c.steps) && e.Length > 0 {
		if s := c.steps[e.Step].Load(); s != nil && end <= len(s.memory) {
			return Buffer{Region: s.region, Offset: start, Bytes: s.memory[start:end:end]}, nil
		}
	}
	return Buffer{}, fmt.Errorf("%w: %+v is not in the arena", errNonsense, e)
}

func (c *carrier) answerCalls() {
	out := make([]byte, 0, 32)
	for {
		packet, fds, err := c.calls.Receive()
		if err != nil {
			return
		}
		c.callWatch.begin()
		remote, err := c.answer(packet, fds)
		c.callWatch.end()
		pluginwire.CloseAll(fds)

		reply := pluginwire.Reply{Outcome: pluginwire.Done, Remote: pluginwire.Descriptor(remote)}
		if err != nil {
			reply.Outcome, reply.Text = pluginwire.Failed, err.Error()
			if errors.Is(err, ErrNoMemory) || errors.Is(err, pluginwire.ErrNoDescriptor) {
				reply.Outcome = pluginwire.Short
			}
		}
		if _, err := c.calls.Write(reply.Append(out)); err != nil {
			return
		}
	}
}

func (c *carrier) answer(packet []byte, fds []int) (Descriptor, error) {
	call, err := pluginwire.ParseCall(packet)
	if err != nil {
		return Descriptor{}, err
	}
	slot := &c.steps[call.Local.Step%pluginwire.MaxSteps]
	switch call.Verb {
	case pluginwire.Register:
		return Descriptor{}, c.register(slot, fds)
	case pluginwire.Deregister:
		s := slot.Swap(nil)
		if s == nil {
			return Descriptor{}, errors.New("no such step")
		}
		defer shm.Unmap(s.memory)
		return Descriptor{}, s.region.Deregister()
	case pluginwire.Expose:
		b, err := c.buffer(call.Local)
		if err != nil {
			return Descriptor{}, err
		}
		return c.conn.Expose(b, Access(call.Access))
	case pluginwire.Revoke:
		return Descriptor{}, c.conn.Revoke(Descriptor(call.Remote))
	}
	return Descriptor{}, fmt.Errorf("unknown call %d", call.Verb)
}

func (c *carrier) register(slot *atomic.Pointer[step], fds []int) error {
	if len(fds) != 1 {
		return pluginwire.ErrNoDescriptor
	}
	memory, err := shm.Map(fds[0])
	if err != nil {
		return err
	}
	region, err := c.conn.Register(memory)
	if err != nil {
		shm.Unmap(memory)
		return err
	}
	slot.Store(&step{memory, region})
	return nil
}
