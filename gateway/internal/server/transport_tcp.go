package server

import (
	"bufio"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/smbdgw/smbdgw/internal/payload"
)

const (
	prefixSize = 4 // a zero, and the length in three bytes (MS-SMB2 2.1)
	// readAhead takes a run of small requests, or a small WRITE, in one system call.
	readAhead = 8 << 10
)

// stream is SMB over TCP.
type stream struct {
	conn   *conn
	socket *net.TCPConn
	raw    syscall.RawConn
	in     *bufio.Reader

	out struct {
		sync.Mutex
		head     []byte // what sendHead has yet to send
		err      error
		sendHead func(fd uintptr) bool
	}
}

func newStream(socket *net.TCPConn, c *conn) (*stream, error) {
	raw, err := socket.SyscallConn()
	s := &stream{conn: c, socket: socket, raw: raw, in: bufio.NewReaderSize(socket, readAhead)}
	s.out.sendHead = s.sendHead
	return s, err
}

func (s *stream) receive() (*payload.Buffer, error) {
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
	if s.in.Buffered() < size {
		_ = s.socket.SetReadDeadline(time.Now().Add(s.conn.limits.StallTime))
		defer func() { _ = s.socket.SetReadDeadline(time.Time{}) }()
	}
	message, err := s.readMessage(size)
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

	s.out.Lock()
	defer s.out.Unlock()
	_ = s.socket.SetWriteDeadline(time.Now().Add(s.conn.limits.StallTime))
	var err error
	if f.piped != nil {
		bytes, err = s.splice(bytes[:len(bytes)-f.piped.Len()], f.piped)
	}
	if err == nil && len(bytes) > 0 {
		_, err = s.socket.Write(bytes)
	}
	return s.blameStall(err)
}

// splice sends a message's head and the data in the sink's pipe, and returns the rest.
func (s *stream) splice(head []byte, sink *payload.Sink) ([]byte, error) {
	s.out.head, s.out.err = head, nil
	if err := errors.Join(s.raw.Write(s.out.sendHead), s.out.err); err != nil {
		return nil, err
	}
	return sink.SendPiped(s.raw)
}

// sendHead uses MSG_MORE, so that the head shares a packet with the data.
func (s *stream) sendHead(fd uintptr) (done bool) {
	for len(s.out.head) > 0 {
		n, err := unix.SendmsgN(int(fd), s.out.head, nil, nil, unix.MSG_MORE|unix.MSG_NOSIGNAL)
		switch {
		case errors.Is(err, unix.EAGAIN):
			return false
		case errors.Is(err, unix.EINTR):
		case err != nil:
			s.out.err = err
			return true
		default:
			s.out.head = s.out.head[n:]
		}
	}
	return true
}

func (s *stream) blameStall(err error) error {
	if err != nil && errors.Is(err, os.ErrDeadlineExceeded) {
		return s.conn.exceeded(LimitStallTime)
	}
	return err
}

func (s *stream) close() error { return s.socket.Close() }
