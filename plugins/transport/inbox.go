package transport

import (
	"encoding/binary"
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/smbdgw/smbdgw/internal/pluginwire"
	"github.com/smbdgw/smbdgw/internal/shm"
)

const (
	// resumeRoom is the room that is worth a Resume.
	resumeRoom = pluginwire.RingSize / 4
	// trimBeats is how many heartbeats a ring stays unused before its pages go.
	trimBeats = 5
)

// inbox writes received messages to the gateway.
type inbox struct {
	pumpBell    shm.Bell
	maxReceive  int
	stalled     atomic.Bool // a delivery fell short, and Resume is owed
	unpublished atomic.Bool

	mu        sync.Mutex
	ring      shm.Writer
	left      int // bytes missing from the message under way
	idleBeats int
}

func (b *inbox) init(rings pluginwire.Rings, maxReceive int) {
	b.pumpBell = rings.PluginBell
	b.maxReceive = min(maxReceive, pluginwire.MaxMessage)
	b.ring = rings.Messages.Writer(rings.MessageBell)
}

// deliver checks the lengths itself: they stem from the peer, and in the ring a
// wrong one would cost every connection of this program.
func (b *inbox) deliver(piece []byte, remaining int) (int, error) {
	if len(piece) == 0 {
		return 0, nil
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	b.idleBeats = 0
	size := len(piece) + remaining
	if remaining < 0 || size > b.maxReceive || b.left != 0 && size != b.left {
		return 0, fmt.Errorf("a fragment of %d bytes with %d remaining does not fit its message", len(piece), remaining)
	}
	if b.left == 0 {
		if room, err := b.ring.Room(); err != nil || room <= pluginwire.LengthSize {
			b.stall()
			return 0, err
		}
		var length [pluginwire.LengthSize]byte
		binary.LittleEndian.PutUint32(length[:], uint32(size))
		if _, err := b.ring.Write(length[:]); err != nil {
			return 0, err
		}
	}
	n, err := b.ring.Write(piece)
	b.left = size - n
	b.unpublished.Store(true)
	if n < len(piece) {
		b.stall()
	}
	return n, err
}

// publish shows the gateway what has been delivered, and wakes it.
func (b *inbox) publish() {
	if b.unpublished.Load() {
		b.mu.Lock()
		defer b.mu.Unlock()
		b.unpublished.Store(false)
		b.ring.Publish()
	}
}

func (b *inbox) stall() {
	b.ring.Publish()
	b.stalled.Store(true)
	if !b.ring.Arm(resumeRoom) {
		b.pumpBell.Ring()
	}
}

// arm reports whether the pump may sleep as far as Resume is concerned.
func (b *inbox) arm() bool {
	if !b.stalled.Load() {
		return true
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.ring.Arm(resumeRoom)
}

// resume reports, once, that a stall is over.
func (b *inbox) resume() bool { return !b.arm() && b.stalled.Swap(false) }

func (b *inbox) beat() {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.idleBeats++; b.idleBeats >= trimBeats {
		b.ring.Trim()
	}
}
