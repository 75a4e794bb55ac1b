package server

import (
	"errors"
	"fmt"

	"github.com/smbdgw/smbdgw/internal/auth"
	"github.com/smbdgw/smbdgw/internal/ntstatus"
	"github.com/smbdgw/smbdgw/internal/protect"
	"github.com/smbdgw/smbdgw/internal/smb2"
)

// login is an authentication in progress on one connection.
type login struct {
	id       smb2.SessionID
	acceptor *auth.Acceptor
	preauth  protect.PreauthHash
	bindTo   *session // if it adds a channel
	renews   *session // if it authenticates a session again
}

// sessionSetup serves one leg of a login (MS-SMB2 3.3.5.5).
func (r *request) sessionSetup() error {
	var m smb2.SessionSetupRequest
	if err := m.Decode(r.message); err != nil {
		return err
	}
	l, err := r.findLogin(&m)
	if err != nil {
		return err
	}
	r.header.SessionID = l.id
	l.preauth.Add(r.message)

	token, result, err := l.acceptor.Step(m.Token)
	if err == nil && result == nil {
		r.onEncoded = func(response []byte) {
			l.preauth.Add(response)
			r.conn.keepLogin(l)
		}
		_ = r.reply(&smb2.SessionSetupResponse{Token: token})
		return ntstatus.MoreProcessingRequired
	}
	if err == nil {
		err = r.completeLogin(l, &m, result)
	}
	if err != nil {
		return r.failLogin(l, err)
	}
	response := smb2.SessionSetupResponse{Token: token}
	if r.session.mustSeal {
		response.Flags = smb2.SessionEncrypt
	}
	r.chain.session = l.id
	r.audit(Event{Action: ActionLogin})
	return r.reply(&response)
}

// findLogin takes the login that the request continues, or starts one.
func (r *request) findLogin(m *smb2.SessionSetupRequest) (*login, error) {
	c, s := r.conn, r.server()
	fresh := login{id: r.header.SessionID, preauth: c.preauth, renews: r.session}
	if m.Binding {
		var err error
		if fresh.bindTo, err = r.checkBinding(); err != nil {
			return nil, err
		}
	}
	if l := c.takeLogin(fresh.id); l != nil && l.bindTo == fresh.bindTo {
		return l, nil
	}
	switch {
	case fresh.renews != nil:
	case fresh.bindTo == nil && fresh.id != 0:
		r.signForStranger()
		return nil, ntstatus.UserSessionDeleted
	case c.sessionCount() >= c.limits.Sessions:
		return nil, c.exceeded(LimitSessions)
	case fresh.bindTo != nil:
	case s.draining.Load():
		return nil, fmt.Errorf("the gateway is draining: %w", ntstatus.RequestNotAccepted)
	default:
		fresh.id = s.newSessionID()
	}
	fresh.acceptor = s.settings.Load().Auth.NewAcceptor()
	return &fresh, nil
}

// signForStranger looks for the request's session on other connections. If the
// request bears that session's signature, so will the response.
func (r *request) signForStranger() (ses *session, proven bool) {
	s := r.server()
	s.mu.Lock()
	ses = s.sessions[r.header.SessionID]
	s.mu.Unlock()
	if proven = ses != nil && r.signed() && ses.signer.Verify(r.message); proven {
		r.signer = ses.signer
	}
	return ses, proven
}

// checkBinding returns the session that the request may add a channel to.
func (r *request) checkBinding() (*session, error) {
	if r.session != nil {
		return nil, ntstatus.RequestNotAccepted
	}
	ses, proven := r.signForStranger()
	if ses == nil {
		return nil, ntstatus.UserSessionDeleted
	}
	have, want := &r.conn.terms, &ses.terms
	switch {
	case r.signed() && !proven:
		return nil, r.deny("", "wrong signature on a binding")
	// GMAC cannot be mixed with the older algorithms, as those can with each other.
	case have.signing != want.signing && want.signing == smb2.AESGMAC:
		return nil, ntstatus.RequestOutOfSequence
	case have.signing != want.signing && have.signing == smb2.AESGMAC:
		return nil, ntstatus.NotSupported
	case have.dialect < smb2.Dialect300:
		return nil, ntstatus.RequestNotAccepted
	case !proven || have.dialect != want.dialect || have.cipher != want.cipher:
		return nil, ntstatus.InvalidParameter
	case ses.expired(r.arrived):
		return nil, ntstatus.NetworkSessionExpired
	}
	return ses, nil
}

func (r *request) failLogin(l *login, cause error) error {
	status := ntstatus.LogonFailure
	if errors.Is(cause, auth.ErrMalformed) {
		status = ntstatus.InvalidParameter
	} else if own, ok := errors.AsType[ntstatus.Status](cause); ok {
		status = own
	}
	user := l.acceptor.Claimed()
	r.conn.log.Warn("login failed", "user", user, "cause", cause)
	r.audit(Event{Action: ActionLogin, Status: status, User: user, Reason: cause.Error()})
	if l.renews != nil {
		r.endSession(l.renews, closeOpens)
	}
	r.server().throttle.delay(r.conn)
	return status
}

func (c *conn) keepLogin(l *login) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.logins[l.id] = l
}

// takeLogin removes the login while a leg runs, so that no second one can.
func (c *conn) takeLogin(id smb2.SessionID) *login {
	c.mu.Lock()
	defer c.mu.Unlock()
	l := c.logins[id]
	delete(c.logins, id)
	return l
}

func (c *conn) sessionCount() int {
	c.mu.RLock()
	defer c.mu.RUnlock()
	return len(c.channels) + len(c.logins)
}
