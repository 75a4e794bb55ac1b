package server

import (
	"bufio"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"time"

	"github.com/smbdgw/smbdgw/internal/nonblock"
	"github.com/smbdgw/smbdgw/internal/outbox"
	"github.com/smbdgw/smbdgw/internal/payload"
)

const (
	prefixSize = 4 // a zero, and the length in three bytes (MS-SMB2 2.1)
	// readAhead takes a run of small requests, or a small WRITE, in one system call.
	readAhead = 8 << 10
	// Some clients send the prefix by itself, and waking for it costs both sides for
	// nothing. Once one has, the reader sleeps through lone prefixes for dozeTime.
	// Then it looks again, so that a bad or abandoned one does not go unnoticed.
	dozeTime = 250 * time.Millisecond
)

// stream is SMB over TCP.
type stream struct {
	conn   *conn
	socket *net.TCPConn
	fast   *nonblock.Socket
	in     *bufio.Reader
	out    *outbox.Outbox

	owed    int  // bytes that the client has yet to send of its present or next message, at the least
	holding bool // the reader has left answers in out
	midway  bool // the reader is inside a message
	timed   bool // and has set a deadline for it

	dozeUntil time.Time // or zero; the read deadline between messages
}

func newStream(socket *net.TCPConn, c *conn) (*stream, error) {
	fast, err := nonblock.New(socket)
	s := &stream{conn: c, socket: socket, fast: fast}
	s.out = outbox.New(func(bytes []byte) error { return s.write(bytes, nil) })
	s.in = bufio.NewReaderSize(s, readAhead)
	return s, err
}

// Read feeds s.in. It may wait, so the batch goes first.
func (s *stream) Read(p []byte) (int, error) {
	if err := s.sendBatch(); err != nil {
		return 0, err
	}
	if s.midway && !s.timed {
		s.timed = true
		_ = s.socket.SetReadDeadline(time.Now().Add(s.conn.limits.StallTime))
	}
	wakeAt := 1
	if !s.dozeUntil.IsZero() {
		wakeAt = min(max(s.owed, 1), prefixSize+1)
	}
	if err := s.fast.WakeAt(wakeAt); err != nil {
		return 0, err
	}
	n, err := s.fast.Read(p)
	if !s.midway && errors.Is(err, os.ErrDeadlineExceeded) {
		s.dozeUntil = time.Time{}
		_ = s.socket.SetReadDeadline(s.dozeUntil)
		return s.Read(p)
	}
	s.owed -= n
	return n, err
}

func (s *stream) receive() (*payload.Buffer, error) {
	s.owed = prefixSize + 1 - s.in.Buffered()
	prefix, err := s.in.Peek(prefixSize)
	if err != nil {
		return nil, err
	}
	if prefix[0] != 0 {
		return nil, fmt.Errorf("not SMB: the stream starts a message with % x", prefix)
	}
	size := int(binary.BigEndian.Uint32(prefix))
	if err := s.conn.allow(size); err != nil {
		return nil, err
	}
	_, _ = s.in.Discard(prefixSize) // they are buffered
	s.midway, s.owed = true, size-s.in.Buffered()
	if s.in.Buffered() == 0 && size > 0 && s.dozeUntil.IsZero() {
		s.dozeUntil = time.Now().Add(dozeTime)
	}
	message, err := s.readMessage(size)
	if s.timed {
		_ = s.socket.SetReadDeadline(s.dozeUntil)
	}
	s.midway, s.timed = false, false
	return message, s.blameStall(err)
}

// readMessage gives a stranger memory only as fast as its bytes arrive.
func (s *stream) readMessage(size int) (*payload.Buffer, error) {
	step := size
	if !s.conn.loggedIn.Load() {
		step = min(size, readAhead)
	}
	message := payload.Get(step)
	for have := 0; ; {
		if _, err := io.ReadFull(s.in, message.B[have:]); err != nil {
			message.Release()
			return nil, err
		}
		if have = len(message.B); have == size {
			return message, nil
		}
		larger := payload.Get(min(size, 2*have))
		copy(larger.B, message.B)
		message.Release()
		message = larger
	}
}

func (s *stream) send(f *frame) error {
	bytes := f.buffer[f.start-prefixSize:]
	binary.BigEndian.PutUint32(bytes, uint32(len(bytes)-prefixSize))

	switch {
	case f.piped != nil:
		return s.out.Behind(func() error { return s.write(bytes, f.piped) })
	case f.batched && (s.holding || s.in.Buffered() > 0):
		s.holding = true
		return s.out.Hold(bytes)
	case f.crowded:
		return s.out.Share(bytes)
	}
	return s.out.Send(bytes)
}

func (s *stream) sendBatch() error {
	if !s.holding {
		return nil
	}
	s.holding = false
	return s.out.Flush()
}

func (s *stream) flush() error { return s.out.Flush() }

// write sends bytes, whose end is held by the sink if there is one.
func (s *stream) write(bytes []byte, piped *payload.Sink) (err error) {
	_ = s.socket.SetWriteDeadline(time.Now().Add(s.conn.limits.StallTime))
	if piped != nil {
		if err = s.fast.Write(bytes[:len(bytes)-piped.Len()], nil, true); err == nil {
			bytes, err = piped.SendPiped(s.fast.Raw)
		}
	}
	if err == nil && len(bytes) > 0 {
		err = s.fast.Write(bytes, nil, false)
	}
	return s.blameStall(err)
}

func (s *stream) blameStall(err error) error {
	if err != nil && errors.Is(err, os.ErrDeadlineExceeded) {
		return s.conn.exceeded(LimitStallTime)
	}
	return err
}

func (s *stream) close() error { return s.socket.Close() }
