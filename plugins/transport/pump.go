package transport

import (
	"fmt"
	"io"
	"sync/atomic"

	"github.com/smbdgw/smbdgw/internal/pluginwire"
	"github.com/smbdgw/smbdgw/internal/shm"
)

// maxBatch is the most operations in one Submit.
const maxBatch = 32

// pump reads submissions and passes them to the Conn: as many as there are, and
// before each sleep. It also calls Resume, since it hears the same bell.
type pump struct {
	carrier *carrier
	ring    shm.Reader
	sleeper *shm.Sleeper
	maxSend int
	batch   []Op

	crowded   bool        // it waits for a completion, not for a submission
	finishing atomic.Bool // the gateway will submit no more
}

func (p *pump) init(c *carrier) {
	p.carrier = c
	p.ring = c.rings.Submissions.Reader(c.rings.CompletionBell)
	p.sleeper = shm.NewSleeper(c.rings.PluginBell, p.idle)
	p.maxSend = min(c.conn.Info().MaxSend, pluginwire.MaxMessage)
}

func (p *pump) run() {
	var err error
	for err == nil {
		if err = p.next(); len(p.batch) == maxBatch {
			p.flush()
		}
	}
	p.carrier.Closed(err)
}

// finish makes run return once the ring is empty.
func (p *pump) finish() {
	p.finishing.Store(true)
	p.carrier.rings.PluginBell.Ring()
}

// next adds one operation to the batch.
func (p *pump) next() error {
	var raw [pluginwire.SubmissionSize]byte
	if err := p.read(raw[:]); err != nil {
		return err
	}
	s := pluginwire.ParseSubmission(raw[:])
	if int(s.MessageSize) > p.maxSend || s.Descriptors > MaxDescriptors || s.MessageSize == 0 && s.Descriptors == 0 {
		return fmt.Errorf("%w: %+v", errNonsense, s)
	}
	op, ok := p.carrier.pending.add(s)
	for !ok {
		p.crowded = true
		err := p.sleep()
		p.crowded = false
		if err != nil {
			return err
		}
		op, ok = p.carrier.pending.add(s)
	}
	if op.Kind != OpSend {
		if err := p.readTransfer(&op, s.Local); err != nil {
			return err
		}
	}
	if err := p.read(op.Message); err != nil {
		return err
	}
	p.batch = append(p.batch, op)
	return nil
}

func (p *pump) readTransfer(op *Op, local pluginwire.Extent) (err error) {
	if op.Local, err = p.carrier.buffer(local); err != nil {
		return err
	}
	left := len(op.Local.Bytes)
	for i := range op.Remote {
		var raw [pluginwire.DescriptorSize]byte
		if err := p.read(raw[:]); err != nil {
			return err
		}
		op.Remote[i] = Descriptor(pluginwire.ParseDescriptor(raw[:]))
		if op.Remote[i].Length == 0 {
			return fmt.Errorf("%w: an empty descriptor", errNonsense)
		}
		left -= int(op.Remote[i].Length)
	}
	if left != 0 {
		return fmt.Errorf("%w: descriptors do not match their buffer", errNonsense)
	}
	return nil
}

// read fills b from the ring.
func (p *pump) read(b []byte) error {
	for {
		finishing := p.finishing.Load() // first, or the last submission could be missed
		n, err := p.ring.Read(b)
		if b = b[n:]; err != nil || len(b) == 0 {
			return err
		}
		if finishing {
			p.flush()
			return io.EOF
		}
		if p.flush(); p.ring.Linger() {
			continue
		}
		if err := p.sleeper.Sleep(); err != nil {
			return err
		}
	}
}

func (p *pump) flush() {
	c := p.carrier
	p.ring.Publish()
	c.pumpWatch.begin()
	if len(p.batch) > 0 {
		c.conn.Submit(p.batch)
		clear(p.batch) // or an idle connection would pin pooled buffers
		p.batch = p.batch[:0]
	}
	if c.inbox.resume() {
		c.conn.Resume()
	}
	c.endTurn(&c.pumpWatch)
}

func (p *pump) sleep() error {
	p.flush()
	return p.sleeper.Sleep()
}

func (p *pump) idle() bool {
	switch {
	case !p.carrier.inbox.arm():
		return false
	case p.crowded:
		return p.carrier.pending.arm()
	default:
		return p.ring.Arm() && !p.finishing.Load()
	}
}
