package iwarp

import (
	"errors"
	"fmt"
	"io"
	"math"
	"net"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/smbdgw/smbdgw/plugins/internal/fifo"
	"github.com/smbdgw/smbdgw/plugins/internal/rdma"
)

// linger is how long a connection that is going down tries to get its last
// bytes to the peer, and to see the peer close.
const linger = time.Second

// state is the state of a queue pair:
//
//	idle ─┬─ responder ─▶ readyToReceive ─ first frame ─┐
//	      └─ initiator ─────────────────────────────────┴─▶ readyToSend
//
//	any of those ─┬─ the peer broke a rule ─▶ terminate ─ Terminate sent ─┐
//	              └─ anything else ─────────▶ closing ◀───────────────────┘
//	                                             └─ socket closed, work flushed ─▶ failed
type state uint8

const (
	idle           state = iota
	readyToReceive       // a responder may not send first (RFC 5044 section 7.1.2)
	readyToSend
	terminate
	closing
	failed
)

type queuePair struct {
	depths rdma.Depths
	agreement
	socket *net.TCPConn
	in     inbound  // the receiving goroutine's
	out    outbound // belongs to whoever set transmitting

	mu      sync.Mutex
	polled  sync.Cond // Poll has something to return
	settled sync.Cond // a region or the socket was let go

	state        state
	err          error  // why it is going down
	farewell     []byte // the Terminate to send
	attached     bool   // the socket is open, and memory may be touched
	transmitting bool
	mute         bool // nothing more will be written
	nudger       *time.Timer
	heard        bool
	regions      map[uint32]*region // by STag; nil once closed

	sendQueue
	receives    fifo.Queue[rdma.ReceiveRequest]
	filling     bool // the oldest receive holds part of a message
	dirty       bool // a receive has been filled since the last Trim
	completions fifo.Queue[completion]
	taken       rdma.Depths // places in the queues, until Poll frees them
}

type completion struct {
	rdma.Completion
	frees rdma.Depths
}

func newQueuePair(depths rdma.Depths) *queuePair {
	q := &queuePair{depths: depths, regions: map[uint32]*region{}}
	q.polled.L, q.settled.L = &q.mu, &q.mu
	return q
}

// attach takes over a socket whose start-up is done.
func (q *queuePair) attach(socket *net.TCPConn, a agreement) error {
	raw, err := socket.SyscallConn()
	q.mu.Lock()
	defer q.mu.Unlock()
	if err = errors.Join(err, q.err); err != nil {
		_ = socket.Close()
		return err
	}
	q.socket, q.agreement, q.attached, q.state = socket, a, true, readyToReceive
	q.in.init(raw)
	q.out.init(raw, a.crc, q.transmitRest)
	q.in.skipSend = !a.initiator && a.rtr == rtrSend
	go q.receive()
	if a.fault != nil {
		q.goDown(a.fault, a.fault.payload(nil))
		return a.fault
	}
	if a.initiator {
		q.state, q.signal = readyToSend, a.rtr
		q.nudgeAfter(100 * time.Millisecond)
		q.transmit()
	}
	return nil
}

// nudgeAfter works around siw as a responder: a frame that arrives just after
// its reply lies unread until more bytes follow. An empty Write is such bytes.
func (q *queuePair) nudgeAfter(delay time.Duration) {
	q.nudger = time.AfterFunc(delay, func() {
		q.mu.Lock()
		defer q.mu.Unlock()
		if q.heard || q.err != nil || delay > 10*time.Second {
			return
		}
		q.nudgeAfter(4 * delay)
		if q.msn[queueSend] > 0 {
			q.signal = rtrWrite
			q.transmit()
		}
	})
}

func (q *queuePair) PostSend(requests []rdma.SendRequest) error {
	q.mu.Lock()
	defer q.mu.Unlock()
	for i := 0; i < len(requests) && q.err == nil; i++ {
		if err := q.checkSend(&requests[i]); err != nil {
			q.goDown(fmt.Errorf("post %v: %w", requests[i].Op, err), nil)
			break
		}
		q.taken.Send++
		q.work.Push(requests[i])
	}
	q.transmit()
	return q.err
}

func (q *queuePair) checkSend(r *rdma.SendRequest) error {
	var access rdma.Access
	if r.Op == rdma.OpRead {
		access = rdma.ReadSink
	}
	switch {
	case q.state == idle:
		return errors.New("not connected")
	case q.taken.Send == q.depths.Send:
		return errors.New("the send queue is full")
	case r.Op > rdma.OpRead || r.Op == rdma.OpRead && q.ord == 0:
		return errors.New("not possible on this connection")
	case !q.owns(r.LocalKey, r.Local, access) || uint64(len(r.Local)+len(r.Tail)) > math.MaxUint32:
		return errors.New("the memory is not registered for it, or too long")
	}
	return nil
}

func (q *queuePair) PostReceive(requests []rdma.ReceiveRequest) error {
	q.mu.Lock()
	defer q.mu.Unlock()
	for i := 0; i < len(requests) && q.err == nil; i++ {
		if r := &requests[i]; q.taken.Receive == q.depths.Receive || !q.owns(r.LocalKey, r.Local, rdma.LocalWrite) {
			q.goDown(errors.New("post a receive: the queue is full, or the memory is not registered for it"), nil)
			break
		}
		q.taken.Receive++
		q.receives.Push(requests[i])
	}
	return q.err
}

func (q *queuePair) Poll(into []rdma.Completion) (int, error) {
	q.mu.Lock()
	defer q.mu.Unlock()
	for q.completions.Len() == 0 && q.err == nil {
		q.polled.Wait()
	}
	if q.completions.Len() == 0 || q.regions == nil {
		return 0, q.err
	}
	n := min(len(into), q.completions.Len())
	for i := range n {
		c := q.completions.Pop()
		into[i] = c.Completion
		q.taken.Send -= c.frees.Send
		q.taken.Receive -= c.frees.Receive
	}
	return n, nil
}

func (q *queuePair) complete(c rdma.Completion, frees rdma.Depths) {
	if q.err == nil {
		q.completions.Push(completion{c, frees})
		q.polled.Signal()
	}
}

// Trim implements rdma.Trimmer.
func (q *queuePair) Trim() {
	q.mu.Lock()
	defer q.mu.Unlock()
	if !q.dirty || q.filling || q.err != nil {
		return
	}
	q.dirty = false
	for i := range q.receives.Len() {
		rdma.Discard(q.receives.At(i).Local)
	}
}

func (q *queuePair) fail(cause error) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.goDown(cause, nil)
}

// goDown starts the end of the connection. The first cause is the one that counts.
func (q *queuePair) goDown(cause error, farewell []byte) {
	if q.err != nil {
		return
	}
	q.err = cause
	q.polled.Broadcast()
	switch {
	case !q.attached:
		q.state = failed
		return
	case farewell != nil:
		q.state, q.farewell = terminate, farewell
	default:
		q.state = closing
	}
	if q.nudger != nil {
		q.nudger.Stop()
	}
	_ = q.socket.SetDeadline(time.Now().Add(linger)) // fails only on a closed socket
	q.transmit()
}

// detach is the receiving goroutine's last act. Closing a socket with unread
// bytes would reset it, and the peer could lose our last message.
func (q *queuePair) detach() {
	_, _ = io.Copy(io.Discard, q.socket)
	q.mu.Lock()
	defer q.mu.Unlock()
	for !q.mute {
		q.settled.Wait()
	}
	_ = q.socket.Close()
	q.state, q.attached = failed, false
	q.sendQueue, q.receives = sendQueue{}, fifo.Queue[rdma.ReceiveRequest]{}
	q.settled.Broadcast()
}

func (q *queuePair) Close() error {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.goDown(rdma.ErrClosed, nil)
	for q.attached {
		q.settled.Wait()
	}
	q.regions = nil
	return nil
}

// disconnected marks the errors of a socket whose peer has left.
func disconnected(err error) error {
	if errors.Is(err, io.EOF) || errors.Is(err, unix.ECONNRESET) || errors.Is(err, unix.EPIPE) {
		return fmt.Errorf("%w: %w", rdma.ErrDisconnected, err)
	}
	return err
}
