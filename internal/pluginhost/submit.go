package pluginhost

import (
	"errors"
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/smbdgw/smbdgw/internal/link"
	"github.com/smbdgw/smbdgw/internal/pluginwire"
	"github.com/smbdgw/smbdgw/internal/shm"
	"github.com/smbdgw/smbdgw/plugins/transport"
)

// submitter is the writing end of the submissions.
type submitter struct {
	bytes         atomic.Uint64
	afterMessages atomic.Uint64 // how many had been received at the latest send

	wantsRoom atomic.Bool   // set while the holder of mu waits
	room      chan struct{} // the reaper, who hears the bell, signals here

	mu   sync.Mutex // held for a whole submission
	ring shm.Writer
	head []byte
}

func (s *submitter) init(rings pluginwire.Rings) {
	s.room = make(chan struct{}, 1)
	s.ring = rings.Submissions.Writer(rings.PluginBell)
}

// transfers are the RDMA operations under way.
type transfers struct {
	tickets chan pluginwire.Ticket // the free ones
	pending [pluginwire.Tickets]atomic.Pointer[loan]
	ring    shm.Reader
	sleeper *shm.Sleeper
}

func (t *transfers) init(rings pluginwire.Rings, idle func() bool) {
	t.tickets = make(chan pluginwire.Ticket, pluginwire.Tickets)
	for i := range pluginwire.Tickets {
		t.tickets <- pluginwire.Ticket(i)
	}
	t.ring = rings.Completions.Reader(rings.PluginBell)
	t.sleeper = shm.NewSleeper(rings.CompletionBell, idle)
}

func signal(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}

func (c *conn) Send(message []byte, invalidate link.Invalidate) error {
	return c.send(message, invalidate, wakeNow)
}

func (c *conn) send(message []byte, invalidate link.Invalidate, when waking) error {
	s, err := c.submission(message, invalidate)
	if err != nil {
		return err
	}
	return c.submit(s, nil, message, when)
}

func (c *conn) submission(message []byte, invalidate link.Invalidate) (pluginwire.Submission, error) {
	if len(message) == 0 || len(message) > c.limits.MaxSend {
		return pluginwire.Submission{}, fmt.Errorf("cannot send %d bytes: the peer takes 1 to %d", len(message), c.limits.MaxSend)
	}
	return pluginwire.Submission{MessageSize: uint32(len(message)), Token: invalidate.Token, Invalidate: invalidate.Set}, nil
}

func (c *conn) Read(b link.Buffer, size int, remote []link.Descriptor) error {
	l, err := c.own(b, size)
	if err != nil || size == 0 {
		return err
	}
	var s pluginwire.Submission
	if l.done == nil {
		l.done = make(chan struct{}, 1)
	}
	l.reading = true
	if err := c.prepare(&s, l, size, remote); err != nil {
		return err
	}
	_ = c.submit(s, remote, nil, wakeNow) // if it fails, the reaper stops
	select {
	case <-l.done:
		return nil
	case <-c.reaped:
		// The card may still be writing, but an arena that has ended lends no more.
		return c.err()
	}
}

func (c *conn) WriteThenSend(b link.Buffer, size int, remote []link.Descriptor, message []byte, invalidate link.Invalidate) error {
	return c.writeThenSend(b, size, remote, message, invalidate, wakeNow)
}

func (c *conn) writeThenSend(b link.Buffer, size int, remote []link.Descriptor, message []byte, invalidate link.Invalidate, when waking) error {
	l, err := c.own(b, size)
	if err != nil {
		b.Release()
		return err
	}
	s, err := c.submission(message, invalidate)
	if err == nil && size > 0 {
		l.reading, s.Patient = false, c.patient()
		err = c.prepare(&s, l, size, remote)
	}
	if err != nil || size == 0 {
		l.Release()
	}
	if err != nil {
		return err
	}
	err = c.submit(s, remote, message, when)
	if err != nil && size > 0 && c.transfers.pending[s.Ticket].CompareAndSwap(l, nil) {
		l.Release() // the reaper has not seen it
	}
	return err
}

// patient reports whether a loan may come back late: nobody will wait for its
// memory, and no drain is looking for a moment when nothing is lent.
func (c *conn) patient() bool { return c.arena.budget.ample.Load() && c.quietAt.Load() == 0 }

// prepare checks a transfer and gives it a ticket.
func (c *conn) prepare(s *pluginwire.Submission, l *loan, size int, remote []link.Descriptor) error {
	if size > c.limits.MaxReadWrite {
		return fmt.Errorf("cannot transfer %d bytes: the limit is %d", size, c.limits.MaxReadWrite)
	}
	left, count := size, 0
	for _, d := range remote {
		if left > 0 && d.Length > 0 {
			left -= int(d.Length)
			count++
		}
	}
	if left > 0 {
		return fmt.Errorf("the peer's buffer holds %d of %d bytes", size-left, size)
	}
	if count > transport.MaxDescriptors {
		return fmt.Errorf("the peer's buffer has %d pieces: the limit is %d", count, transport.MaxDescriptors)
	}
	s.Local, s.Descriptors = l.extent(size), uint16(count)
	select {
	case s.Ticket = <-c.transfers.tickets:
	case <-c.ctx.Done():
		return c.err()
	}
	c.transfers.pending[s.Ticket].Store(l)
	return nil
}

// submit writes one submission. If it fails, the connection has ended.
func (c *conn) submit(s pluginwire.Submission, remote []link.Descriptor, message []byte, when waking) error {
	out := &c.out
	out.mu.Lock()
	defer out.mu.Unlock()
	if c.ctx.Err() != nil {
		return c.err()
	}
	out.head = s.Append(out.head[:0])
	left := s.Local.Length
	for _, d := range remote {
		if d.Length = min(d.Length, left); d.Length > 0 {
			out.head = pluginwire.Descriptor(d).Append(out.head)
			left -= d.Length
		}
	}
	if err := c.write(out.head); err != nil {
		return err
	}
	if err := c.write(message); err != nil {
		return err
	}
	if len(message) > 0 {
		out.bytes.Add(uint64(len(message)))
		out.afterMessages.Store(c.in.messages.Load())
	}
	if s.Local.Length > 0 {
		c.placed.Add(uint64(s.Local.Length))
	}
	if out.ring.Show(); when == wakeNow {
		out.ring.Wake()
	}
	return nil
}

func (c *conn) write(b []byte) error {
	out := &c.out
	for {
		n, err := out.ring.Write(b)
		if err != nil {
			return c.corrupt(err)
		}
		if b = b[n:]; len(b) == 0 {
			return nil
		}
		out.ring.Publish()
		out.wantsRoom.Store(true)
		if out.ring.Arm(1) {
			select {
			case <-out.room:
			case <-c.ctx.Done():
				return c.err()
			}
		}
		out.wantsRoom.Store(false)
	}
}

// reaperIdle runs after each ring of the bell that completions and room share.
func (c *conn) reaperIdle() bool {
	if c.out.wantsRoom.Load() {
		signal(c.out.room)
	}
	return c.transfers.ring.Arm()
}

// reap finishes transfers until the connection ends.
func (c *conn) reap() {
	defer close(c.reaped)
	t := &c.transfers
	for t.sleeper.Sleep() == nil {
		if err := t.finishBatch(); err != nil {
			_ = c.corrupt(err)
		}
	}
	for i := range t.pending {
		if l := t.pending[i].Swap(nil); l != nil && !l.reading {
			l.Release()
		}
	}
}

func (t *transfers) finishBatch() error {
	var batch [pluginwire.Tickets]pluginwire.Ticket
	n, err := t.ring.Read(batch[:])
	t.ring.Publish() // before the tickets are used again, so that the ring never fills
	for _, ticket := range batch[:n] {
		switch l := t.pending[ticket].Swap(nil); {
		case l == nil:
			return errors.New("a completion for nothing")
		case l.reading:
			signal(l.done)
		default:
			l.Release()
		}
		t.tickets <- ticket
	}
	return err
}
