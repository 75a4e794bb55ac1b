package server

import (
	"crypto/rand"
	"errors"
	"slices"
	"time"

	"github.com/smbdgw/smbdgw/internal/fscc"
	"github.com/smbdgw/smbdgw/internal/ntstatus"
	"github.com/smbdgw/smbdgw/internal/smb2"
)

// What the server speaks, best first. Linux derives another signing key than
// the specification's under an AES-256 cipher, so the 128-bit ones lead.
var (
	dialects = []smb2.Dialect{smb2.Dialect311, smb2.Dialect302, smb2.Dialect300, smb2.Dialect210, smb2.Dialect202}
	ciphers  = []smb2.Cipher{smb2.AES128GCM, smb2.AES128CCM, smb2.AES256GCM, smb2.AES256CCM}
	signings = []smb2.SigningAlgorithm{smb2.AESGMAC, smb2.AESCMAC, smb2.HMACSHA256}
)

// terms are what a connection negotiated.
type terms struct {
	dialect        smb2.Dialect
	client, server smb2.Offer
	cipher         smb2.Cipher
	signing        smb2.SigningAlgorithm
	transforms     []smb2.Transform
	transferSize   uint32
}

func (t *terms) settled() bool { return t.dialect != 0 && t.dialect != smb2.DialectWildcard }

// firstShared returns our most preferred item among those offered.
func firstShared[T comparable](ours, offered []T) (item T, ok bool) {
	for _, item := range ours {
		if slices.Contains(offered, item) {
			return item, true
		}
	}
	return item, false
}

// negotiate serves a connection's first messages, on its reader (MS-SMB2 3.3.5.3, 3.3.5.4).
func (x *exchange) negotiate() error {
	if smb2.IsSMB1(x.in.B) {
		return x.negotiateSMB1()
	}
	if err := x.admit(); err != nil {
		return err
	}
	if len(x.requests) != 1 || x.requests[0].header.Command != smb2.Negotiate {
		return errors.New("the first request is not NEGOTIATE")
	}
	r := &x.requests[0]
	r.respond(r.agree())
	x.flush()
	return nil
}

func (x *exchange) negotiateSMB1() error {
	c := x.conn
	dialect := smb2.SMB1Dialect(x.in.B)
	if dialect == 0 || !c.window.spend(0, 1) {
		return errors.New("the client speaks only SMB1")
	}
	x.requests = append(x.requests, request{exchange: x, header: smb2.Header{Command: smb2.Negotiate}})
	r := &x.requests[0]
	response := c.settle(&smb2.NegotiateRequest{Dialects: []smb2.Dialect{dialect}}, dialect)
	r.respond(r.reply(response))
	x.flush()
	return nil
}

func (r *request) agree() error {
	var m smb2.NegotiateRequest
	if err := m.Decode(r.message); err != nil {
		return err
	}
	dialect, ok := firstShared(dialects, m.Dialects)
	switch {
	case len(m.Dialects) == 0 || r.signed():
		return ntstatus.InvalidParameter
	case !ok:
		return ntstatus.NotSupported
	case dialect == smb2.Dialect311 && len(m.Contexts.Hashes) == 0:
		return ntstatus.InvalidParameter
	case dialect == smb2.Dialect311 && !slices.Contains(m.Contexts.Hashes, smb2.SHA512):
		return ntstatus.SMBNoPreauthIntegrityHashOverlap
	}
	c := r.conn
	response := c.settle(&m, dialect)
	if dialect == smb2.Dialect311 {
		response.Contexts = c.settleContexts(&m.Contexts)
		c.preauth.Add(r.message)
		r.onEncoded = c.preauth.Add
	}
	return r.reply(response)
}

// settle records the terms that every dialect has, and returns the response that states them.
func (c *conn) settle(m *smb2.NegotiateRequest, dialect smb2.Dialect) *smb2.NegotiateResponse {
	settings := c.server.settings.Load()
	t := terms{
		dialect: dialect, client: m.Offer, signing: dialect.DefaultSigning(),
		server:       smb2.Offer{GUID: c.server.GUID, SecurityMode: smb2.SigningEnabled},
		transferSize: smb2.CreditSize,
	}
	if settings.RequireSigning {
		t.server.SecurityMode |= smb2.SigningRequired
	}
	if dialect >= smb2.Dialect210 {
		t.server.Capabilities = smb2.CapLeasing | smb2.CapLargeMTU
		t.transferSize = uint32(c.limits.TransferSize)
	}
	if dialect >= smb2.Dialect300 {
		t.server.Capabilities |= m.Capabilities & smb2.CapMultiChannel
	}
	if (dialect == smb2.Dialect300 || dialect == smb2.Dialect302) && m.Capabilities&smb2.CapEncryption != 0 {
		t.server.Capabilities |= smb2.CapEncryption
		t.cipher = smb2.AES128CCM
	}
	c.terms = t
	return &smb2.NegotiateResponse{
		Offer: t.server, Dialect: dialect, SystemTime: fscc.TimeOf(time.Now()), Token: settings.Auth.Hint(),
		MaxTransact: t.transferSize, MaxRead: t.transferSize, MaxWrite: t.transferSize,
	}
}

func (c *conn) settleContexts(offered *smb2.NegotiateContexts) smb2.NegotiateContexts {
	t := &c.terms
	answer := smb2.NegotiateContexts{Hashes: []smb2.HashAlgorithm{smb2.SHA512}, Salt: make([]byte, 32)}
	_, _ = rand.Read(answer.Salt) // it never fails
	if len(offered.Ciphers) > 0 {
		t.cipher, _ = firstShared(ciphers, offered.Ciphers)
		answer.Ciphers = []smb2.Cipher{t.cipher}
	}
	if len(offered.Signing) > 0 {
		if algorithm, ok := firstShared(signings, offered.Signing); ok {
			t.signing = algorithm
		}
		answer.Signing = []smb2.SigningAlgorithm{t.signing}
	}
	if len(offered.Transforms) > 0 && c.server.settings.Load().RDMATransforms {
		for _, transform := range []smb2.Transform{smb2.TransformEncryption, smb2.TransformSigning} {
			if slices.Contains(offered.Transforms, transform) {
				t.transforms = append(t.transforms, transform)
			}
		}
		if answer.Transforms = t.transforms; len(t.transforms) == 0 {
			answer.Transforms = []smb2.Transform{smb2.TransformNone}
		}
	}
	return answer
}

// validateNegotiate repeats the negotiation under a signature, so that a
// downgrade shows (MS-SMB2 3.3.5.15.12).
func (r *request) validateNegotiate(control smb2.Control) ([]byte, error) {
	t := &r.conn.terms
	var m smb2.ValidateRequest
	if err := m.Decode(control.Input); err != nil {
		return nil, err
	}
	answer := (&smb2.ValidateResponse{Offer: t.server, Dialect: t.dialect}).Append(nil)
	dialect, _ := firstShared(dialects, m.Dialects)
	// After an SMB1 negotiate for 2.0.2 there is no offer to compare with.
	sameOffer := m.Offer == t.client || t.dialect == smb2.Dialect202 && t.client == smb2.Offer{}
	if t.dialect == smb2.Dialect311 || int(control.MaxOutput) < len(answer) || dialect != t.dialect || !sameOffer {
		return nil, r.hangUp("the negotiation does not validate")
	}
	return answer, nil
}
