package server

import (
	"net"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/smbdgw/smbdgw/internal/ntstatus"
	"github.com/smbdgw/smbdgw/internal/smbclient"
)

// splitter sends a message's last bytes only when the server has taken the rest.
type splitter struct {
	net.Conn
	tail  int
	taken func()
}

func (s *splitter) Write(p []byte) (int, error) {
	n, err := s.Conn.Write(p[:len(p)-s.tail])
	if err == nil && s.tail > 0 {
		s.taken()
		_, err = s.Conn.Write(p[n:])
	}
	return len(p), err
}

// The reader sleeps through fewer bytes than a prefix and one, except at the end of a message.
func TestTheLastBytesOfAMessageWakeTheReader(t *testing.T) {
	r := newRig(t)
	socket := &splitter{Conn: r.socket()}
	conn := must(smbclient.OverSocket(ctx, socket, "gw", smbclient.Options{}))(t)
	defer conn.Close()
	tree := r.connect(conn, as("alice"))

	var served *stream
	r.Server.mu.Lock()
	for c := range r.conns {
		served = c.transport.(*stream)
	}
	r.Server.mu.Unlock()
	socket.taken = func() {
		r.eventually("the server to read", func() bool {
			unread := -1
			_ = served.fast.Raw.Control(func(fd uintptr) { unread, _ = unix.IoctlGetInt(int(fd), unix.SIOCINQ) })
			return unread == 0
		})
	}
	for socket.tail = 1; socket.tail <= 2*prefixSize; socket.tail++ {
		r.want(tree.Do(ctx, plain, echo(nil)), ntstatus.Success)
	}
	socket.tail = 0
}
