package auth

import (
	"bytes"
	"fmt"

	"github.com/smbdgw/smbdgw/internal/auth/ntlm"
	"github.com/smbdgw/smbdgw/internal/auth/spnego"
)

// Result is a successful login.
type Result struct {
	Identity   *Identity
	SessionKey []byte
}

// A mechanism is the server's half of one kind of login.
type mechanism interface {
	// step returns an outcome once the client has proved who it is.
	step(token []byte) (reply []byte, done *outcome, err error)
	claimed() string
}

type outcome struct {
	Result
	signer    listSigner
	expectMIC bool // the client is of a kind that always signs its list of mechanisms
}

// A listSigner protects the client's list of mechanisms, so that nobody between the two ends can
// strike the stronger ones from it (RFC 4178 5).
type listSigner interface {
	Sign(list []byte) []byte
	Verify(list, mic []byte) bool
}

// Acceptor is the server's half of one login. It is not safe for concurrent use.
type Acceptor struct {
	server *Server
	// next handles the coming token:
	//
	//	first ─▶ bare ─────────────────────▶ over
	//	      └▶ wrapped ─▶ (awaitingMIC) ─▶ over
	next func(token []byte) ([]byte, *Result, error)

	mechanism mechanism
	list      []byte // the client's mechanisms, as it encoded them
	secondary bool   // the one in use was not the client's first choice
	outcome   *outcome
}

// NewAcceptor starts a login.
func (s *Server) NewAcceptor() *Acceptor {
	a := &Acceptor{server: s}
	a.next = a.first
	return a
}

// Step takes the client's next token and returns the reply. With neither a result nor an error,
// the client has more to send. It keeps no part of the token, and never waits on the network.
func (a *Acceptor) Step(token []byte) (reply []byte, done *Result, err error) {
	reply, done, err = a.next(token)
	if done != nil || err != nil {
		a.next = over
	}
	return reply, done, err
}

// Claimed returns the name that the client gave, if it came that far. It is not to be trusted.
func (a *Acceptor) Claimed() string {
	if a.mechanism == nil {
		return ""
	}
	return a.mechanism.claimed()
}

func (a *Acceptor) first(token []byte) ([]byte, *Result, error) {
	if ntlm.IsMessage(token) { // as Linux sends it
		a.mechanism, a.next = a.server.mechanism(spnego.NTLM), a.bare
		return a.bare(token)
	}
	offer, err := spnego.ParseInit(token)
	if err != nil {
		return nil, nil, malformed(err)
	}
	a.list, a.next = bytes.Clone(offer.List), a.wrapped
	for rank, mech := range offer.Mechs {
		if a.mechanism = a.server.mechanism(mech); a.mechanism == nil {
			continue
		}
		if a.secondary = rank > 0; a.secondary {
			return spnego.Response{State: spnego.RequestMIC, Mech: mech}.Encode(), nil, nil
		}
		if len(offer.Token) == 0 {
			return spnego.Response{State: spnego.Incomplete, Mech: mech}.Encode(), nil, nil
		}
		return a.advance(spnego.Response{Token: offer.Token}, mech)
	}
	return nil, nil, fmt.Errorf("%w: the client offers no mechanism that is turned on (Kerberos needs a keytab)", ErrDenied)
}

func (a *Acceptor) bare(token []byte) ([]byte, *Result, error) {
	reply, done, err := a.mechanism.step(token)
	if done == nil {
		return reply, nil, err
	}
	return reply, &done.Result, nil
}

func (a *Acceptor) wrapped(token []byte) ([]byte, *Result, error) {
	in, err := spnego.ParseResponse(token)
	if err != nil {
		return nil, nil, malformed(err)
	}
	return a.advance(in, "")
}

// advance runs the mechanism, which the first reply must also announce.
func (a *Acceptor) advance(in spnego.Response, announce spnego.Mech) ([]byte, *Result, error) {
	reply, done, err := a.mechanism.step(in.Token)
	if err != nil {
		return nil, nil, err
	}
	out := spnego.Response{State: spnego.Incomplete, Mech: announce, Token: reply}
	if done == nil {
		return out.Encode(), nil, nil
	}
	a.outcome = done
	if len(in.MIC) > 0 || a.secondary || done.expectMIC {
		out.MIC = done.signer.Sign(a.list)
		if len(in.MIC) == 0 && len(reply) > 0 { // the client cannot sign before it has this reply
			a.next = a.awaitingMIC
			return out.Encode(), nil, nil
		}
		if err := a.checkMIC(in.MIC); err != nil {
			return nil, nil, err
		}
	}
	out.State = spnego.Completed
	return out.Encode(), &done.Result, nil
}

func (a *Acceptor) awaitingMIC(token []byte) ([]byte, *Result, error) {
	in, err := spnego.ParseResponse(token)
	if err != nil {
		return nil, nil, malformed(err)
	}
	if err := a.checkMIC(in.MIC); err != nil {
		return nil, nil, err
	}
	return spnego.Response{State: spnego.Completed}.Encode(), &a.outcome.Result, nil
}

func (a *Acceptor) checkMIC(mic []byte) error {
	if !a.outcome.signer.Verify(a.list, mic) {
		return fmt.Errorf("%w: the signature of the client's mechanism list is missing or wrong", ErrDenied)
	}
	return nil
}

func over([]byte) ([]byte, *Result, error) {
	return nil, nil, fmt.Errorf("%w: the login is over", ErrMalformed)
}

func malformed(cause error) error { return fmt.Errorf("%w: %w", ErrMalformed, cause) }
func denied(cause error) error    { return fmt.Errorf("%w: %w", ErrDenied, cause) }
