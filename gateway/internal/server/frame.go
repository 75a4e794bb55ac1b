package server

import (
	"slices"

	"github.com/smbdgw/smbdgw/internal/link"
	"github.com/smbdgw/smbdgw/internal/payload"
	"github.com/smbdgw/smbdgw/internal/protect"
	"github.com/smbdgw/smbdgw/internal/smb2"
)

// frameRoom is left before a message, for the transform header and TCP's prefix.
const frameRoom = prefixSize + protect.TransformHeaderSize

// frame is an outgoing message under construction, and the data that goes with it.
type frame struct {
	memory *payload.Buffer
	buffer []byte // room, then the message
	start  int    // of the message in buffer

	batched bool          // it may wait for the reader's next answers
	crowded bool          // other requests are at work, whose answers may be ready too
	piped   *payload.Sink // holds the data that ends the message; TCP only

	placed     link.Buffer // to be written to remote first; RDMA only
	placedSize int
	remote     []link.Descriptor
	invalidate link.Invalidate
}

// reserve makes room for n more bytes, and a cipher's tag.
func (f *frame) reserve(n int) {
	used := max(len(f.buffer), frameRoom)
	if cap(f.buffer)-used >= n+protect.TagSize {
		return
	}
	larger := payload.Get(used + n)
	copy(larger.B, f.buffer)
	f.memory.Release()
	f.memory, f.buffer, f.start = larger, larger.B[:used], frameRoom
}

func (f *frame) size() int { return len(f.buffer) - f.start }

func (f *frame) seal(sealer *protect.Sealer, session smb2.SessionID) {
	f.buffer = slices.Grow(f.buffer, protect.TagSize)
	f.start -= protect.TransformHeaderSize
	sealer.Seal(f.buffer[f.start:], uint64(session))
}

// reset gives back all that the frame holds.
func (f *frame) reset() {
	if f.piped != nil {
		f.piped.Reset(nil)
	}
	if f.placed != nil {
		f.placed.Release()
	}
	f.memory.Release()
	*f = frame{remote: f.remote[:0]}
}

// transmit sends a frame and resets it. A failure ends the connection.
func (c *conn) transmit(f *frame) {
	if err := c.transport.send(f); err != nil {
		c.cancel(err)
	}
	f.reset()
}
