package server

import (
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/smbdgw/smbdgw/internal/auth"
	"github.com/smbdgw/smbdgw/internal/protect"
	"github.com/smbdgw/smbdgw/internal/smb2"
	"github.com/smbdgw/smbdgw/internal/vfs"
)

// session is a logged-in user.
type session struct {
	id                 smb2.SessionID
	client             *client
	since              time.Time
	terms              terms           // of its first connection
	signer             *protect.Signer // of its first channel; it signs the binding of others
	sealer             *protect.Sealer // nil if no cipher was negotiated
	mustSign, mustSeal bool

	identity                 atomic.Pointer[auth.Identity]
	protection               atomic.Uint32
	placedBytes, inlineBytes atomic.Uint64
	askedInterfaces          atomic.Bool

	// Server.mu guards these two.
	channels []*channel
	ended    bool

	// The maps change under Server.mu and mu both, so either lets one read them.
	mu    sync.RWMutex
	trees map[smb2.TreeID]*tree
	opens map[uint64]*open
}

// channel is a session's presence on one connection.
type channel struct {
	conn    *conn
	session *session
	signer  *protect.Signer
}

// client is what the sessions of one user on one machine share. Server.mu guards it.
type client struct {
	id       vfs.ClientID
	holds    int // sessions, opens and creates that need it
	sessions []*session
	leases   map[smb2.LeaseKey]*lease
	creates  map[smb2.GUID]*open // by create GUID, from the start of the CREATE
}

// holdClient needs s.mu, as do the other methods of Server in this file.
func (s *Server) holdClient(id vfs.ClientID) *client {
	c := s.clients[id]
	if c == nil {
		c = &client{id: id, leases: map[smb2.LeaseKey]*lease{}, creates: map[smb2.GUID]*open{}}
		s.clients[id] = c
	}
	c.holds++
	return c
}

func (s *Server) releaseClient(c *client) {
	if c.holds--; c.holds == 0 {
		delete(s.clients, c.id)
	}
}

// removeChannel ends the session with its last channel (MS-SMB2 3.3.7.1).
func (s *Server) removeChannel(ch *channel) {
	ses := ch.session
	ses.channels = slices.DeleteFunc(ses.channels, func(other *channel) bool { return other == ch })
	if len(ses.channels) == 0 {
		s.endSession(ses, parkDurable)
	}
	s.resendBreaks(ses, ch.conn)
}

// endSession makes the session unusable at once. Its files close in the
// background; the result lets a caller wait for that.
func (s *Server) endSession(ses *session, fate fate) (closing []<-chan struct{}) {
	if ses.ended {
		return nil
	}
	ses.ended = true
	for _, ch := range ses.channels {
		ch.conn.dropChannel(ses.id)
	}
	ses.channels = nil
	for _, t := range ses.trees {
		s.disconnect(t, fate)
		closing = append(closing, t.gone)
	}
	delete(s.sessions, ses.id)
	ses.client.sessions = slices.DeleteFunc(ses.client.sessions, func(other *session) bool { return other == ses })
	s.releaseClient(ses.client)
	return closing
}

func (ses *session) tree(id smb2.TreeID) *tree {
	ses.mu.RLock()
	defer ses.mu.RUnlock()
	return ses.trees[id]
}

func (r *request) logoff() error {
	if err := (smb2.Empty{}).Decode(r.message); err != nil {
		return err
	}
	r.endSession(r.session, parkDurable)
	return r.reply(smb2.Empty{})
}

// endSession ends a session and waits for its files to close.
func (r *request) endSession(ses *session, fate fate) {
	s := r.server()
	s.mu.Lock()
	closing := s.endSession(ses, fate)
	s.mu.Unlock()
	for _, closed := range closing {
		<-closed
	}
}
