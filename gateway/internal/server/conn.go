package server

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/smbdgw/smbdgw/internal/link"
	"github.com/smbdgw/smbdgw/internal/ntstatus"
	"github.com/smbdgw/smbdgw/internal/payload"
	"github.com/smbdgw/smbdgw/internal/protect"
	"github.com/smbdgw/smbdgw/internal/smb2"
)

// messageSlack is what a message may hold beyond Limits.TransferSize.
const messageSlack = 64 << 10

var (
	errStopping = errors.New("the gateway is stopping")
	errPanic    = errors.New("internal error")
)

// transport carries whole messages.
type transport interface {
	receive() (*payload.Buffer, error)
	// send may be called concurrently.
	send(f *frame) error
	// sendBatch sends the batched frames now. Only the reader calls it, or sends such frames.
	sendBatch() error
	// flush sends whatever has been left for another goroutine to send.
	flush() error
	close() error
}

// conn is one transport connection.
type conn struct {
	server    *Server
	info      link.Info
	transport transport
	direct    link.Direct // nil on TCP
	log       *slog.Logger
	limits    Limits
	ctx       context.Context
	cancel    context.CancelCauseFunc
	closed    chan struct{} // after the transport

	// The reader sets these during NEGOTIATE, before any worker runs.
	terms   terms
	preauth protect.PreauthHash

	window window
	// load counts the credits of the requests at work. A client that keeps to
	// its credits never fills it; one that stops reading does, and is not heard.
	load       *semaphore.Weighted
	exchanges  sync.WaitGroup
	unsealing  sync.WaitGroup // those that their workers have yet to admit
	loggedIn   atomic.Bool
	loginBytes int // reader only
	misses     int // reader only: grows with each READ in a row that could not be hurried
	unhurried  int // reader only: READs to go before it tries again
	loginTimer *time.Timer
	solo       solo
	warnedSize atomic.Bool
	waits      waits
	notices    notices

	mu       sync.RWMutex
	channels map[smb2.SessionID]*channel // nil once the connection has ended
	logins   map[smb2.SessionID]*login
}

func (c *conn) init(s *Server) {
	c.server, c.limits = s, s.settings.Load().Limits
	c.log = s.Log.With("client", c.info.Remote.String(), "transport", c.info.Transport)
	c.ctx, c.cancel = context.WithCancelCause(context.Background())
	c.closed = make(chan struct{})
	c.window.init(c.limits.Credits)
	c.load = semaphore.NewWeighted(c.maxLoad())
	c.channels, c.logins = map[smb2.SessionID]*channel{}, map[smb2.SessionID]*login{}
}

func (c *conn) maxLoad() int64 { return 2 * int64(c.limits.Credits) }

func (c *conn) start() {
	context.AfterFunc(c.ctx, func() {
		_ = c.transport.close()
		close(c.closed)
	})
	c.loginTimer = time.AfterFunc(c.limits.LoginTime, func() {
		if !c.loggedIn.Load() {
			c.cancel(c.exceeded(LimitLoginTime))
		}
	})
	c.solo.lead = c.lead
	go c.lead()
}

// lead is the connection's reader until it is relieved. The last one cleans up.
func (c *conn) lead() {
	if relieved := c.read(); relieved {
		return
	}
	defer c.server.running.Done()
	c.loginTimer.Stop()
	c.logEnd(context.Cause(c.ctx))
	c.server.forget(c)
	c.waits.abandon()
	c.exchanges.Wait()
	<-c.closed
}

func (c *conn) read() (relieved bool) {
	defer c.containPanic()
	for c.ctx.Err() == nil {
		x, err := c.next()
		if err != nil {
			c.cancel(err)
		}
		if x != nil && x.hurry() {
			continue
		}
		c.sendBatch()
		switch {
		case x == nil:
		case !c.solo.arrive(x):
			c.server.workers.start(x)
		case !c.runSolo(x):
			return true
		}
	}
	return false
}

// sendBatch comes before whatever may keep the reader from its next message.
func (c *conn) sendBatch() {
	if err := c.transport.sendBatch(); err != nil {
		c.cancel(err)
	}
}

// allow decides, before anything is allocated, whether a message of this size may come.
func (c *conn) allow(size int) error {
	if !c.loggedIn.Load() {
		if c.loginBytes += size; c.loginBytes > c.limits.LoginBytes {
			return c.exceeded(LimitLoginBytes)
		}
	}
	if size > c.limits.TransferSize+messageSlack {
		return c.exceeded(LimitTransferSize)
	}
	return nil
}

// quiesce ends the connection once no request is at work.
func (c *conn) quiesce(ctx context.Context) {
	stop := func() { c.cancel(errStopping) }
	defer stop()
	defer context.AfterFunc(ctx, stop)() // past the deadline it ends all the same
	if c.load.Acquire(ctx, c.maxLoad()) == nil {
		_ = c.transport.flush()
	}
}

// containPanic is deferred by every goroutine that serves the connection.
func (c *conn) containPanic() {
	if cause := recover(); cause != nil {
		c.server.reportPanic(c.log, cause)
		c.cancel(errPanic)
	}
}

// exceeded counts a refusal and returns its error. Linux retries
// INSUFFICIENT_RESOURCES for ever, so the status is its sibling.
func (c *conn) exceeded(limit Limit) error {
	c.server.Observer.Limited(limit)
	return fmt.Errorf("past the limit %s: %w", limit, ntstatus.InsuffServerResources)
}

func (c *conn) logEnd(cause error) {
	level := slog.LevelInfo
	for _, ordinary := range []error{io.EOF, syscall.ECONNRESET, syscall.EPIPE, link.ErrClosed, errStopping} {
		if errors.Is(cause, ordinary) {
			level = slog.LevelDebug
		}
	}
	c.log.Log(context.Background(), level, "connection ended", "cause", cause)
}

func (c *conn) channel(id smb2.SessionID) *channel {
	c.mu.RLock()
	defer c.mu.RUnlock()
	return c.channels[id]
}

// addChannel reports false if the connection has ended or has that session already.
func (c *conn) addChannel(ch *channel) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.channels == nil || c.channels[ch.session.id] != nil {
		return false
	}
	c.channels[ch.session.id] = ch
	c.loggedIn.Store(true)
	return true
}

func (c *conn) dropChannel(id smb2.SessionID) {
	c.mu.Lock()
	defer c.mu.Unlock()
	delete(c.channels, id)
}

func (c *conn) takeChannels() []*channel {
	c.mu.Lock()
	defer c.mu.Unlock()
	list := slices.Collect(maps.Values(c.channels))
	c.channels = nil
	return list
}
