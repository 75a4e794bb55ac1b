// Package server is the SMB3 server. It knows no concrete backend or transport.
//
// A conn reads messages. Each becomes an exchange, which a worker runs: the
// requests of a compound in order, different messages at once. A conn carries
// channels, which belong to sessions; a session has trees, and a tree has
// opens. A durable open outlives all of these: it is parked until its client
// returns. Leases belong to the client, across its sessions.
//
// Locks are taken in the order Server.mu, session.mu, open.mu; those of a conn
// come last. Server.mu guards how things are linked, and a READ or WRITE never
// takes it. No backend is called with a lock held, because backends report
// breaks with theirs held.
package server

import (
	"context"
	"crypto/rand"
	"encoding/binary"
	"log/slog"
	"maps"
	"net"
	"net/netip"
	"runtime/debug"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/smbdgw/smbdgw/internal/link"
	"github.com/smbdgw/smbdgw/internal/ntstatus"
	"github.com/smbdgw/smbdgw/internal/payload"
	"github.com/smbdgw/smbdgw/internal/smb2"
	"github.com/smbdgw/smbdgw/internal/vfs"
)

// Server serves SMB on the connections that it is given.
type Server struct {
	Options
	settings atomic.Pointer[settings]
	draining atomic.Bool
	lastID   atomic.Uint64
	workers  *workers
	pipes    payload.Pipes
	throttle throttle
	watchdog watchdog
	running  sync.WaitGroup // connections, and the closing of trees and opens

	mu         sync.Mutex
	stopped    bool
	conns      map[*conn]struct{}
	perAddress map[netip.Addr]int
	sessions   map[smb2.SessionID]*session
	clients    map[vfs.ClientID]*client
	opens      map[uint64]*open
	instances  map[smb2.GUID]*open // by app instance
	leaving    map[*tree]struct{}  // disconnected, with files still closing
	parked     int
}

// New returns a server with no connections.
func New(options Options, initial Settings) *Server {
	if options.Observer == nil {
		options.Observer = unobserved{}
	}
	s := &Server{
		Options:    options,
		workers:    newWorkers(),
		conns:      map[*conn]struct{}{},
		perAddress: map[netip.Addr]int{},
		sessions:   map[smb2.SessionID]*session{},
		clients:    map[vfs.ClientID]*client{},
		opens:      map[uint64]*open{},
		instances:  map[smb2.GUID]*open{},
		leaving:    map[*tree]struct{}{},
	}
	s.settings.Store(index(initial))
	// A random start keeps the identifiers of an earlier run from naming
	// anything in this one. 52 bits leave them exact in JSON.
	var seed [8]byte
	_, _ = rand.Read(seed[:]) // it never fails
	s.lastID.Store(binary.LittleEndian.Uint64(seed[:]) >> 12)
	return s
}

// ServeTCP takes over a client's socket, and returns at once.
func (s *Server) ServeTCP(socket *net.TCPConn, info link.Info) {
	s.serve(&conn{info: info}, func(c *conn) (transport, error) { return newStream(socket, c) }, socket.Close)
}

// ServeDirect takes over an SMB Direct connection, and returns at once.
func (s *Server) ServeDirect(direct link.Direct) {
	s.serve(&conn{info: direct.Info(), direct: direct}, func(c *conn) (transport, error) { return newMessages(c), nil }, direct.Close)
}

func (s *Server) serve(c *conn, wrap func(*conn) (transport, error), refuse func() error) {
	c.init(s)
	var err error
	if c.transport, err = wrap(c); err == nil {
		err = s.admit(c)
	}
	if err != nil {
		c.log.Debug("connection refused", "error", err)
		c.cancel(err)
		go func() { _ = refuse() }()
	}
}

func (s *Server) admit(c *conn) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch address := c.info.Remote.Addr(); {
	case s.stopped:
		return errStopping
	case len(s.conns) >= c.limits.Connections:
		return c.exceeded(LimitConnections)
	case s.perAddress[address] >= c.limits.ConnectionsPerAddress:
		return c.exceeded(LimitConnectionsPerAddress)
	default:
		s.conns[c] = struct{}{}
		s.perAddress[address]++
		s.workers.wanted.Store(true)
		s.running.Add(1)
		c.start()
		return nil
	}
}

// forget takes an ended connection out of its sessions and out of the server.
func (s *Server) forget(c *conn) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, ch := range c.takeChannels() {
		s.removeChannel(ch)
	}
	delete(s.conns, c)
	address := c.info.Remote.Addr()
	if s.perAddress[address]--; s.perAddress[address] == 0 {
		delete(s.perAddress, address)
	}
	if len(s.conns) == 0 {
		s.pipes.Trim()
		s.workers.dismiss()
	}
}

// Drain makes the server refuse new sessions, or take them again.
func (s *Server) Drain(on bool) { s.draining.Store(on) }

// Shutdown answers the requests in flight, but for those that wait on another
// client, and then closes every connection and file. It gives up when ctx ends.
func (s *Server) Shutdown(ctx context.Context) error {
	s.mu.Lock()
	s.stopped = true
	for c := range maps.Keys(s.conns) {
		s.running.Go(func() { c.quiesce(ctx) })
	}
	for _, o := range slices.Collect(maps.Values(s.opens)) {
		if o.tree == nil {
			s.discard(o)
		}
	}
	s.mu.Unlock()

	done := make(chan struct{})
	go func() {
		s.running.Wait()
		s.pipes.Close()
		close(done)
	}()
	select {
	case <-done:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// containPanic is deferred by the goroutines that clean up after a connection.
func (s *Server) containPanic() {
	if cause := recover(); cause != nil {
		s.reportPanic(s.Log, cause)
	}
}

func (s *Server) reportPanic(log *slog.Logger, cause any) {
	s.Observer.Panicked()
	log.Error("panic while serving a connection", "panic", cause, "stack", string(debug.Stack()))
}

func (s *Server) newID() uint64 { return s.lastID.Add(1) }

// newSessionID stays within 32 bits, as Samba's do: some clients keep no more.
func (s *Server) newSessionID() smb2.SessionID {
	s.mu.Lock()
	defer s.mu.Unlock()
	for {
		if id := smb2.SessionID(uint32(s.newID())); id != 0 && s.sessions[id] == nil {
			return id
		}
	}
}

type unobserved struct{}

func (unobserved) Request(smb2.Command, ntstatus.Status, time.Duration) {}
func (unobserved) Transfer(string, smb2.Command, bool, int)             {}
func (unobserved) Limited(Limit)                                        {}
func (unobserved) Panicked()                                            {}
func (unobserved) Audit(Event)                                          {}
