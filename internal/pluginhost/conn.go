package pluginhost

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"sync"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"github.com/smbdgw/smbdgw/internal/link"
	"github.com/smbdgw/smbdgw/internal/pluginwire"
	"github.com/smbdgw/smbdgw/internal/shm"
)

// conn implements link.Direct. Callers read and write the rings themselves, so
// a message meets no goroutine on its way. Two run beside them: one reaps
// completions and one reads the answers to calls.
//
// It goes down in three stages, the last two in either order:
//
//	ended     by either side: calls fail, but Receive still returns what has come
//	released  by the program, which has then sent what it could
//	closed    by the owner: the rings are unmapped
type conn struct {
	process *Process
	info    link.Info
	limits  link.Limits
	rings   pluginwire.Rings
	arena   *arena

	ctx      context.Context // ends when the connection has
	cancel   context.CancelCauseFunc
	released chan struct{}
	reaped   chan struct{}
	closed   atomic.Bool

	in struct {
		mu       sync.Mutex
		ring     shm.Reader
		sleeper  *shm.Sleeper
		queued   int // submissions for which the program has not been woken; the receiver's own
		messages atomic.Uint64
		bytes    atomic.Uint64
	}
	out       submitter
	transfers transfers
	calls     caller
	placed    atomic.Uint64

	sweptAt, quietAt atomic.Uint64 // the traffic at the last sweep and the last look for quiet
}

func newConn(p *Process, calls *pluginwire.Socket, rings pluginwire.Rings, info link.Info, limits link.Limits, dialled bool) *conn {
	c := &conn{
		process: p, info: info, limits: limits, rings: rings,
		released: make(chan struct{}), reaped: make(chan struct{}),
	}
	c.ctx, c.cancel = context.WithCancelCause(context.Background())
	c.in.ring = rings.Messages.Reader(rings.PluginBell)
	c.in.sleeper = shm.NewSleeper(rings.MessageBell, c.in.ring.Arm)
	c.out.init(rings)
	c.transfers.init(rings, c.reaperIdle)
	c.calls.init(calls)
	c.arena = newArena(c.ctx, p.config.Budget, c, class{dialled: dialled, pinned: info.Device != ""})
	return c
}

func (c *conn) Info() link.Info     { return c.info }
func (c *conn) Limits() link.Limits { return c.limits }
func (c *conn) err() error          { return context.Cause(c.ctx) }

func (c *conn) run() {
	go c.reap()
	c.end(c.readReplies())
	c.calls.socket.Close()
	c.process.forget(c)
	close(c.released)
}

// end ends the connection, and asks the program to send what is queued and let
// go. The first cause stands; nil is a plain close.
func (c *conn) end(cause error) {
	if cause == nil {
		c.cancel(link.ErrClosed)
	} else {
		c.cancel(fmt.Errorf("%w: %w", link.ErrClosed, cause))
	}
	_ = c.calls.socket.CloseWrite() // fails if the program has let go already
	c.in.sleeper.Interrupt()
	c.transfers.sleeper.Interrupt()
	c.arena.close()
}

// lose ends the connection without waiting for the program to let go.
func (c *conn) lose(cause error) {
	c.end(fmt.Errorf("transport %s: %w", c.info.Transport, cause))
	c.calls.socket.Close()
}

// corrupt gives up on a program that wrote nonsense, with all its connections.
func (c *conn) corrupt(what error) error {
	err := fmt.Errorf("it corrupted its rings: %w", what)
	c.process.fail(err)
	c.lose(err)
	return c.err()
}

func (c *conn) Close() error {
	if !c.closed.Swap(true) {
		c.end(nil)
		go c.unmap() // the caller may be inside Receive, by way of alloc
	}
	return nil
}

// unmap waits for everybody to leave the rings. Whoever takes one of the locks
// later finds the connection closed.
func (c *conn) unmap() {
	<-c.reaped
	c.out.mu.Lock()
	defer c.out.mu.Unlock()
	c.in.mu.Lock()
	defer c.in.mu.Unlock()
	c.in.sleeper.Close()
	c.transfers.sleeper.Close()
	unix.Close(int(c.rings.PluginBell))
	shm.Unmap(c.rings.Memory)
}

func (c *conn) Receive(alloc func(size int) ([]byte, error)) ([]byte, error) {
	var length [pluginwire.LengthSize]byte
	if err := c.receive(length[:], false); err != nil {
		return nil, err
	}
	size := int(binary.LittleEndian.Uint32(length[:]))
	if size == 0 || size > c.limits.MaxReceive {
		return nil, c.corrupt(fmt.Errorf("a message of %d bytes", size))
	}
	message, err := alloc(size)
	if err == nil && len(message) < size {
		err = io.ErrShortBuffer
	}
	if err != nil {
		c.end(err)
		c.Close() // the rest of the ring has lost its framing
		return nil, c.err()
	}
	if err := c.receive(message[:size], true); err != nil {
		return nil, err
	}
	c.in.messages.Add(1)
	c.in.bytes.Add(uint64(size))
	return message[:size], nil
}

// receive fills b from the ring of messages.
func (c *conn) receive(b []byte, last bool) error {
	in := &c.in
	in.mu.Lock()
	defer in.mu.Unlock()
	for ended := false; !c.closed.Load(); ended = !in.ring.Linger() && in.sleeper.Sleep() != nil {
		// The rings of a program that failed are not to be believed.
		if err := c.process.Err(); err != nil {
			c.lose(err)
			break
		}
		n, err := in.ring.Read(b)
		if err != nil {
			return c.corrupt(err)
		}
		if b = b[n:]; last || len(b) > 0 {
			in.ring.Publish()
		}
		if len(b) == 0 {
			return nil
		}
		if ended {
			break
		}
		c.wakeForQueued()
	}
	<-c.ctx.Done() // Close sets closed just before
	return c.err()
}

func (c *conn) Borrow(ctx context.Context, size int) (link.Buffer, error) {
	l, err := c.arena.borrow(ctx, size)
	if err != nil {
		return nil, err
	}
	return l, nil
}

// own returns the loan behind a buffer that is to serve size bytes. Checking the
// arena keeps one client's bytes from being sent to another by mistake.
func (c *conn) own(b link.Buffer, size int) (*loan, error) {
	l, ok := b.(*loan)
	if !ok || l.step.arena != c.arena {
		return nil, errors.New("the buffer was not borrowed from this connection")
	}
	if size < 0 || size > len(l.bytes) {
		return nil, fmt.Errorf("%d bytes do not fit a buffer of %d", size, len(l.bytes))
	}
	return l, nil
}

func (c *conn) traffic() Traffic {
	return Traffic{MessageBytes: c.in.bytes.Load() + c.out.bytes.Load(), PlacedBytes: c.placed.Load()}
}

// still reports whether nothing has moved since it was last called with mark.
func (c *conn) still(mark *atomic.Uint64) bool {
	t := c.traffic()
	moved := t.MessageBytes + t.PlacedBytes + 1 // never equal to a fresh mark
	return mark.Swap(moved) == moved
}

// quiet reports whether this is a good moment to cut the connection: it is
// still, nothing is lent, and a server has had the last word.
func (c *conn) quiet() bool {
	answered := c.arena.class.dialled || c.out.afterMessages.Load() == c.in.messages.Load()
	return c.still(&c.quietAt) && answered && !c.arena.lending()
}

// sweep gives back the memory that has not been used since the last sweep.
func (c *conn) sweep() {
	c.arena.sweep()
	if c.still(&c.sweptAt) && c.out.mu.TryLock() {
		if c.ctx.Err() == nil {
			c.out.ring.Trim()
		}
		c.out.mu.Unlock()
	}
}
