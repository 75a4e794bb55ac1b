package server

import (
	"crypto/rand"
	"fmt"
	"time"

	"github.com/smbdgw/smbdgw/internal/auth"
	"github.com/smbdgw/smbdgw/internal/ntstatus"
	"github.com/smbdgw/smbdgw/internal/protect"
	"github.com/smbdgw/smbdgw/internal/smb2"
	"github.com/smbdgw/smbdgw/internal/vfs"
)

var errOtherUser = fmt.Errorf("the session belongs to another user: %w", ntstatus.AccessDenied)

// completeLogin acts on a successful authentication (MS-SMB2 3.3.5.5.3).
func (r *request) completeLogin(l *login, m *smb2.SessionSetupRequest, result *auth.Result) error {
	if l.renews != nil {
		return r.renew(l.renews, result.Identity)
	}
	t := &r.conn.terms
	keys := protect.Params{
		Dialect: t.dialect, Cipher: t.cipher, Signing: t.signing,
		SessionKey: result.SessionKey, Preauth: l.preauth, Server: true,
	}
	signer, err := protect.NewSigner(keys)
	if err != nil {
		return err
	}
	ch := &channel{conn: r.conn, session: l.bindTo, signer: signer}
	if l.bindTo != nil {
		err = r.server().bind(ch, result.Identity)
	} else if ch.session, err = r.newSession(l.id, m, keys, signer); err == nil {
		err = r.server().establish(ch, result.Identity, m.PreviousSession)
	}
	if err != nil {
		return err
	}
	r.session, r.signer = ch.session, signer
	r.conn.log.Info("logged in", "user", result.Identity.Name, "dialect", t.dialect.String(), "new_channel", l.bindTo != nil)
	return nil
}

func (r *request) newSession(id smb2.SessionID, m *smb2.SessionSetupRequest, keys protect.Params, signer *protect.Signer) (*session, error) {
	t, settings := r.conn.terms, r.server().settings.Load()
	ses := &session{
		id: id, since: time.Now(), terms: t, signer: signer,
		mustSign: (m.SecurityMode|t.server.SecurityMode)&smb2.SigningRequired != 0,
		mustSeal: settings.RequireEncryption,
		trees:    map[smb2.TreeID]*tree{}, opens: map[uint64]*open{},
	}
	if t.cipher == 0 {
		if ses.mustSeal {
			return nil, fmt.Errorf("encryption is required, and the client offers none: %w", ntstatus.AccessDenied)
		}
		return ses, nil
	}
	var err error
	ses.sealer, err = protect.NewSealer(keys)
	return ses, err
}

// establish brings a new session to life, and ends the one that it replaces.
func (s *Server) establish(ch *channel, user *auth.Identity, previous smb2.SessionID) error {
	ses := ch.session
	id := vfs.ClientID{GUID: ses.terms.client.GUID, User: user.Name}
	if id.GUID == (smb2.GUID{}) { // SMB 2.0.2 has none
		_, _ = rand.Read(id.GUID[:])
	}
	ses.identity.Store(user)

	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.settings.Load().Auth.Knows(user) {
		return fmt.Errorf("the user has just been removed: %w", ntstatus.LogonFailure)
	}
	ses.client = s.holdClient(id)
	if s.sessions[ses.id] != nil || !ch.conn.addChannel(ch) {
		s.releaseClient(ses.client)
		return ntstatus.UserSessionDeleted
	}
	if old := s.sessions[previous]; old != nil && old.identity.Load().Same(user) {
		s.endSession(old, parkDurable)
	}
	ses.channels = []*channel{ch}
	ses.client.sessions = append(ses.client.sessions, ses)
	s.sessions[ses.id] = ses
	return nil
}

func (s *Server) bind(ch *channel, user *auth.Identity) error {
	const maxChannels = 32 // as on Windows
	ses := ch.session
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case !ses.identity.Load().Same(user):
		return errOtherUser
	case len(ses.channels) >= maxChannels:
		return fmt.Errorf("a session has at most %d channels: %w", maxChannels, ntstatus.InsufficientResources)
	case ses.ended || !ch.conn.addChannel(ch):
		return ntstatus.UserSessionDeleted
	}
	ses.channels = append(ses.channels, ch)
	return nil
}

// renew takes a fresh ticket, with its groups. The keys stay.
func (r *request) renew(ses *session, user *auth.Identity) error {
	if !ses.identity.Load().Same(user) {
		return errOtherUser
	}
	s := r.server()
	s.mu.Lock()
	defer s.mu.Unlock()
	if ses.ended {
		return ntstatus.UserSessionDeleted
	}
	user = ses.identity.Load().Renew(user)
	ses.identity.Store(user)
	for _, t := range ses.trees {
		if !t.share.Load().admits(user) {
			s.disconnect(t, closeOpens)
		}
	}
	r.session = ses
	return nil
}
