package transport

import (
	"log/slog"
	"net"
	"sync"
	"sync/atomic"

	"golang.org/x/sys/unix"
	"google.golang.org/protobuf/proto"

	"github.com/smbdgw/smbdgw/internal/pluginwire"
	"github.com/smbdgw/smbdgw/internal/pluginwire/pb"
)

// handover is the Acceptor. It offers connections to the gateway, and keeps
// track of those that the program goes on carrying.
type handover struct {
	socket  *pluginwire.Socket
	log     *slog.Logger
	buffers bufferPool
	dropped atomic.Uint64

	mu       sync.Mutex
	carriers map[*carrier]struct{}
}

func newHandover(socket *pluginwire.Socket, log *slog.Logger) *handover {
	return &handover{socket: socket, log: log, carriers: map[*carrier]struct{}{}}
}

func (h *handover) AcceptSocket(conn *net.TCPConn) {
	defer conn.Close()
	raw, err := conn.SyscallConn()
	if err != nil {
		h.drop(err)
		return
	}
	h.drop(raw.Control(func(fd uintptr) { h.drop(h.offer(&pb.Offer{}, int(fd))) }))
}

func (h *handover) AcceptDirect(conn Conn) { h.drop(h.offerDirect(conn, 0)) }

func (h *handover) drop(err error) {
	if err != nil {
		h.dropped.Add(1)
		h.log.Warn("cannot hand a connection to the gateway", "error", err)
	}
}

// offer sends a version byte before the message, since a packet cannot be empty.
func (h *handover) offer(offer *pb.Offer, fd int) error {
	packet, err := proto.MarshalOptions{}.MarshalAppend([]byte{ContractVersion}, offer)
	if err != nil {
		return err
	}
	return h.socket.Send(packet, fd)
}

// offerDirect takes over conn, also when it fails.
func (h *handover) offerDirect(conn Conn, dialID uint64) error {
	calls, far, err := pluginwire.SocketPair()
	if err != nil {
		conn.Close()
		return err
	}
	info := conn.Info()
	err = h.offer(&pb.Offer{DialId: dialID, Direct: &pb.Direct{
		Provider: info.Provider, Device: info.Device, Local: info.Local.String(), Remote: info.Remote.String(),
		MaxSend: int64(info.MaxSend), MaxReceive: int64(info.MaxReceive), MaxReadWrite: int64(info.MaxReadWrite),
	}}, far)
	unix.Close(far)
	go h.carry(conn, calls) // without an offer it finds the socket closed
	return err
}

func (h *handover) carry(conn Conn, calls *pluginwire.Socket) {
	defer calls.Close()
	rings, err := pluginwire.ReceiveRings(calls)
	if err != nil {
		h.drop(err)
		conn.Close()
		return
	}
	c := newCarrier(conn, calls, rings, &h.buffers)
	h.mu.Lock()
	h.carriers[c] = struct{}{}
	h.mu.Unlock()

	c.run()

	h.mu.Lock()
	delete(h.carriers, c)
	h.mu.Unlock()
	c.release()
}

// beat looks at every connection without waking any.
func (h *handover) beat(pulse *pluginwire.Pulse) {
	h.mu.Lock()
	defer h.mu.Unlock()
	var loop, call uint32
	for c := range h.carriers {
		loop = max(loop, c.loopWatch.beat(), c.pumpWatch.beat())
		call = max(call, c.callWatch.beat())
		c.inbox.beat()
	}
	pulse.LoopStalled.Store(loop)
	pulse.CallStalled.Store(call)
	pulse.Beats.Add(1)
}

// watch notices work that began and does not end. An idle loop costs it nothing.
type watch struct {
	begun, ended atomic.Uint32

	// These belong to the heartbeat.
	lastEnded, stalled uint32
}

func (w *watch) begin() { w.begun.Add(1) }
func (w *watch) end()   { w.ended.Add(1) }

func (w *watch) busy() bool { return w.begun.Load() != w.ended.Load() }

// beat returns how many heartbeats in a row have found the same work going on.
func (w *watch) beat() uint32 {
	ended := w.ended.Load()
	if ended != w.lastEnded {
		w.lastEnded, w.stalled = ended, 0
	}
	if w.begun.Load() != ended {
		w.stalled++
	}
	return w.stalled
}
