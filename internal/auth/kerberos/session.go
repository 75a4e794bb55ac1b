package kerberos

import (
	"github.com/oiweiwei/gokrb5.fork/v9/gssapi"
	"github.com/oiweiwei/gokrb5.fork/v9/iana/keyusage"
	"github.com/oiweiwei/gokrb5.fork/v9/types"
)

// Session is the server's side of an accepted login.
type Session struct {
	key       types.EncryptionKey
	serverKey bool   // the server chose the key
	sequence  uint32 // of the server's first message
}

// Key returns the session key.
func (s *Session) Key() []byte { return s.key.KeyValue }

// Sign returns the MIC token of the server's first message (RFC 4121 4.2.6.1). RC4 has another
// format, which is not spoken; it matters only to a client that would rather not use Kerberos.
func (s *Session) Sign(data []byte) []byte {
	mic := gssapi.MICToken{Flags: gssapi.MICTokenFlagSentByAcceptor, SndSeqNum: uint64(s.sequence), Payload: data}
	if s.serverKey {
		mic.Flags |= gssapi.MICTokenFlagAcceptorSubkey
	}
	if mic.SetChecksum(s.key, keyusage.GSSAPI_ACCEPTOR_SIGN) != nil {
		return nil
	}
	token, _ := mic.Marshal() // fails only without a checksum
	return token
}

// Verify checks a MIC token of the client's.
func (s *Session) Verify(data, token []byte) bool {
	mic := gssapi.MICToken{Payload: data}
	if mic.Unmarshal(token, false) != nil {
		return false
	}
	ok, _ := mic.Verify(s.key, keyusage.GSSAPI_INITIATOR_SIGN)
	return ok
}
