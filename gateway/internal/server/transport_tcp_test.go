package server

import (
	"net"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/smbdgw/smbdgw/internal/ntstatus"
	"github.com/smbdgw/smbdgw/internal/smbclient"
)

func (r *rig) onlyStream() (s *stream) {
	r.Server.mu.Lock()
	defer r.Server.mu.Unlock()
	for c := range r.conns {
		s = c.transport.(*stream)
	}
	return s
}

// crowd poses as a request at work, and as an answer whose sender is slow to take others along.
func (r *rig) crowd() {
	s := r.onlyStream()
	s.conn.solo.unanswered.Add(1)
	r.want(s.out.Hold(nil), ntstatus.Success)
}

func TestAGrantIsNotLeftForAnotherToSend(t *testing.T) {
	r := newRig(t)
	tree := r.alice()
	r.crowd()
	r.open(tree, durable(1))
}

func TestShutdownSendsWhatWasLeftForAnotherToSend(t *testing.T) {
	r := newRig(t)
	file := r.open(r.alice(), reading("file"))
	r.crowd()
	written := background(func() error { return file.Write(ctx, 0, []byte("a"), 0) })
	r.eventually("the WRITE", func() bool { return r.count("write") == 1 })
	r.want(r.Shutdown(ctx), ntstatus.Success)
	r.want(<-written, ntstatus.Success)
}

// splitter sends a message's prefix by itself, and its last bytes only when the
// server has taken the rest.
type splitter struct {
	net.Conn
	tail  int
	taken func() // nil while messages go whole
}

func (s *splitter) Write(p []byte) (int, error) {
	if s.taken == nil {
		return s.Conn.Write(p)
	}
	for _, piece := range [][]byte{p[:prefixSize], p[prefixSize : len(p)-s.tail], p[len(p)-s.tail:]} {
		s.taken()
		if _, err := s.Conn.Write(piece); err != nil {
			return 0, err
		}
	}
	return len(p), nil
}

// splitting returns a tree whose requests come in pieces, so that the server dozes.
func (r *rig) splitting() (*smbclient.Tree, *splitter) {
	socket := &splitter{Conn: r.socket()}
	conn := must(smbclient.OverSocket(ctx, socket, "gw", smbclient.Options{}))(r.t)
	r.t.Cleanup(conn.Close)
	tree, served := r.connect(conn, as("alice")), r.onlyStream()
	socket.taken = func() {
		r.eventually("the server to read all that would wake it", func() bool {
			var unread, wakeAt int
			_ = served.fast.Raw.Control(func(fd uintptr) {
				unread, _ = unix.IoctlGetInt(int(fd), unix.SIOCINQ)
				wakeAt, _ = unix.GetsockoptInt(int(fd), unix.SOL_SOCKET, unix.SO_RCVLOWAT)
			})
			return unread < max(wakeAt, 1) // an MPTCP listener hands down 0
		})
	}
	r.want(tree.Do(ctx, plain, echo(nil)), ntstatus.Success)
	return tree, socket
}

func TestTheLastBytesOfAMessageWakeTheReader(t *testing.T) {
	r := newRig(t)
	tree, socket := r.splitting()
	for socket.tail = range 2 * prefixSize {
		r.want(tree.Do(ctx, plain, echo(nil)), ntstatus.Success)
	}
}

func TestADozingReaderStillRefusesALonePrefix(t *testing.T) {
	r := newRig(t)
	_, socket := r.splitting()
	must(socket.Conn.Write([]byte{0, 0xff, 0xff, 0xff}))(t)
	r.eventually("the refusal", func() bool {
		_, refused := r.seen.limited.Load(LimitTransferSize)
		return refused
	})
}
