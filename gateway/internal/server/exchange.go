package server

import (
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/smbdgw/smbdgw/internal/payload"
	"github.com/smbdgw/smbdgw/internal/protect"
	"github.com/smbdgw/smbdgw/internal/smb2"
)

// bulkSize is the size from which a sealed message is opened by its worker, so
// that several cores decrypt. Smaller ones are admitted in their order.
const bulkSize = 32 << 10

// exchange is one incoming message, which may be a compound, and its answer.
type exchange struct {
	conn       *conn
	in         *payload.Buffer
	arrived    time.Time
	load       int64    // held of conn.load
	sealedBy   *session // nil unless the message came sealed
	admitted   bool
	unanswered bool
	hurried    bool
	turn       uint64 // if the reader itself serves it
	requests   []request
	chain      chain

	after    *barrier // of an earlier request
	barrier  *barrier // set if later requests wait for this one
	file     smb2.FileID
	usesFile bool // a CLOSE of file waits for this one

	out    frame
	unsent []*request // whose responses are in out
	sink   payload.Sink
	quota  quota
}

// chain is what a related request inherits from the one before (MS-SMB2 3.3.5.2.7.2).
type chain struct {
	session   smb2.SessionID // zero if the request before had none that is valid
	tree      smb2.TreeID
	open      *open
	createErr error
}

var exchanges = sync.Pool{New: func() any { return new(exchange) }}

// next reads a message. It returns no exchange for one that it has served
// itself. An error ends the connection.
func (c *conn) next() (ready *exchange, err error) {
	message, err := c.transport.receive()
	if err != nil {
		return nil, err
	}
	x := exchanges.Get().(*exchange)
	x.conn, x.in, x.arrived = c, message, time.Now()
	c.exchanges.Add(1)
	defer func() {
		if ready == nil {
			x.release()
		}
	}()

	if !c.terms.settled() {
		return nil, x.negotiate()
	}
	load := int64(smb2.Charge(len(message.B)))
	if _, sealed := protect.SealedSession(message.B); !sealed || len(message.B) < bulkSize {
		if err := x.admit(); err != nil || len(x.requests) == 0 {
			return nil, err
		}
		if x.requests[0].header.Command == smb2.Close {
			c.sendBatch()
			c.unsealing.Wait() // one of them may be a WRITE to the file
		}
		c.waits.enter(x)
		load = max(load, x.charge())
	}
	load = min(load, c.maxLoad())
	if !c.load.TryAcquire(load) {
		c.sendBatch()
		if err := c.load.Acquire(c.ctx, load); err != nil {
			return nil, err
		}
	}
	if x.load = load; !x.admitted {
		c.unsealing.Add(1)
	}
	return x, nil
}

// admit unseals the message, splits it into requests and spends their credits.
func (x *exchange) admit() error {
	c := x.conn
	x.admitted = true
	rest, err := x.unseal(x.in.B)
	if err != nil {
		return err
	}
	for first := true; first || len(rest) > 0; first = false {
		r := request{exchange: x}
		if r.message, rest, err = r.header.Cut(rest); err != nil {
			return err
		}
		switch h := &r.header; {
		case h.Flags&smb2.FlagResponse != 0:
			return errors.New("the client sent a response")
		case h.Command == smb2.Negotiate && c.terms.settled():
			return errors.New("a second NEGOTIATE")
		case h.Command == smb2.Cancel:
			r.cancelTarget()
			continue
		case len(x.requests) >= c.limits.Compound:
			return c.exceeded(LimitCompound)
		case !c.window.spend(h.MessageID, r.charge()):
			return fmt.Errorf("message ID %d is used up or was not granted: %w", h.MessageID, c.exceeded(LimitCredits))
		}
		x.requests = append(x.requests, r)
	}
	return nil
}

// admitLate is admit for a message that the reader knew only by its size.
func (x *exchange) admitLate() error {
	defer x.conn.unsealing.Done()
	if err := x.admit(); err != nil {
		return err
	}
	x.conn.waits.enter(x)
	if more := x.charge() - x.load; more > 0 {
		if !x.conn.load.TryAcquire(more) {
			return x.conn.exceeded(LimitCredits)
		}
		x.load += more
	}
	return nil
}

func (x *exchange) unseal(message []byte) ([]byte, error) {
	id, sealed := protect.SealedSession(message)
	if !sealed {
		return message, nil
	}
	ch := x.conn.channel(smb2.SessionID(id))
	if ch == nil || ch.session.sealer == nil {
		return nil, errors.New("a sealed message for a session that has no key here")
	}
	x.sealedBy = ch.session
	return ch.session.sealer.Open(message)
}

func (x *exchange) charge() (total int64) {
	for i := range x.requests {
		total += int64(x.requests[i].charge())
	}
	return total
}

// run serves the requests in order, on a worker.
func (x *exchange) run() {
	defer x.release()
	defer x.conn.containPanic()
	if !x.admitted {
		if err := x.admitLate(); err != nil {
			x.conn.cancel(err)
			return
		}
	}
	if x.after != nil {
		x.after.await()
	}
	for i := range x.requests {
		r := &x.requests[i]
		r.rest = x.requests[i+1:]
		r.serve()
	}
	x.answered()
	// A grant must be on its way before a break can follow it on another channel.
	grants := slices.ContainsFunc(x.unsent, func(r *request) bool { return r.onSent != nil })
	x.out.crowded = !grants && x.conn.solo.unanswered.Load() > 0
	x.flush()
}

// yield lets the connection go on without this exchange, which is done or will wait long.
func (x *exchange) yield() {
	x.answered()
	x.quota.release()
	x.conn.waits.lift(x)
	if x.load > 0 {
		x.conn.load.Release(x.load)
		x.load = 0
	}
}

// release gives back all that the exchange holds, wherever it stopped.
func (x *exchange) release() {
	c := x.conn
	for i := range x.requests {
		x.requests[i].release()
	}
	x.yield()
	x.in.Release()
	x.out.reset()
	x.sink.Reset(nil)
	clear(x.requests)
	clear(x.unsent)
	x.requests, x.unsent = x.requests[:0], x.unsent[:0]
	x.conn, x.in, x.sealedBy, x.admitted, x.after, x.chain = nil, nil, nil, false, nil, chain{}
	x.turn, x.hurried = 0, false
	exchanges.Put(x)
	c.exchanges.Done()
}
