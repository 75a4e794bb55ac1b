// Package ntlm is both ends of an NTLMv2 login (MS-NLMP): NEGOTIATE, CHALLENGE, AUTHENTICATE.
//
// A login ends in a [Session], which holds the key that SMB signs with. NTLMv1, LM and anonymous
// logins are refused.
package ntlm

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"math"

	"github.com/smbdgw/smbdgw/internal/wire"
)

// Errors wrap one of these two.
var (
	ErrMalformed = errors.New("malformed NTLM message")
	ErrRefused   = errors.New("NTLM")
)

const signature = "NTLMSSP\x00"

// IsMessage reports whether a token is a bare NTLM message, with no SPNEGO around it.
func IsMessage(token []byte) bool { return bytes.HasPrefix(token, []byte(signature)) }

var le = binary.LittleEndian

type messageType uint32

const (
	typeNegotiate    messageType = 1
	typeChallenge    messageType = 2
	typeAuthenticate messageType = 3
)

// Where the fixed fields of each message lie (MS-NLMP 2.2.1).
const (
	negotiateFlagsAt   = 12
	negotiateMinSize   = 16
	negotiateVersionAt = 32
	negotiateSize      = 40

	challengeTargetAt  = 12
	challengeFlagsAt   = 20
	challengeNonceAt   = 24
	challengeInfoAt    = 40
	challengeVersionAt = 48
	challengeSize      = 56

	authLMAt      = 12
	authNTAt      = 20
	authDomainAt  = 28
	authUserAt    = 36
	authHostAt    = 44
	authKeyAt     = 52
	authFlagsAt   = 60
	authVersionAt = 64
	authMICAt     = 72
	authSize      = 88
)

// version says "Windows 10, NTLM revision 15", as peers expect of an SMB 3.1.1 machine.
const version = "\x0a\x00\x00\x00\x00\x00\x00\x0f"

// flags are the NEGOTIATE flags (MS-NLMP 2.2.2.5).
type flags uint32

const (
	flagUnicode       flags = 0x00000001
	flagRequestTarget flags = 0x00000004
	flagSign          flags = 0x00000010
	flagSeal          flags = 0x00000020
	flagNTLM          flags = 0x00000200
	flagAlwaysSign    flags = 0x00008000
	flagTargetServer  flags = 0x00020000
	flagExtended      flags = 0x00080000
	flagTargetInfo    flags = 0x00800000
	flagVersion       flags = 0x02000000
	flag128           flags = 0x20000000
	flagKeyExchange   flags = 0x40000000
	flag56            flags = 0x80000000
)

// A message is fixed fields, some of which point at the variable ones behind them.
type message []byte

func newMessage(kind messageType, size int) message {
	m := make(message, size, 512)
	copy(m, signature)
	le.PutUint32(m[len(signature):], uint32(kind))
	return m
}

func parseMessage(token []byte, kind messageType, minSize int) (message, error) {
	if len(token) < minSize || !IsMessage(token) {
		return nil, fmt.Errorf("%w: %d bytes that are no message of type %d", ErrMalformed, len(token), kind)
	}
	if got := messageType(le.Uint32(token[len(signature):])); got != kind {
		return nil, fmt.Errorf("%w: type %d where type %d was due", ErrMalformed, got, kind)
	}
	return token, nil
}

func (m message) flags(at int) flags { return flags(le.Uint32(m[at:])) }

// field returns the variable field whose length and offset are stored at a position.
func (m message) field(at int) ([]byte, error) {
	size, offset := uint64(le.Uint16(m[at:])), uint64(le.Uint32(m[at+4:]))
	if size == 0 {
		return nil, nil
	}
	if offset+size > uint64(len(m)) {
		return nil, fmt.Errorf("%w: the field at %d runs past the end", ErrMalformed, at)
	}
	return m[offset : offset+size : offset+size], nil
}

func (m *message) addField(at int, value []byte) {
	value = value[:min(len(value), math.MaxUint16)]
	le.PutUint16((*m)[at:], uint16(len(value)))
	le.PutUint16((*m)[at+2:], uint16(len(value)))
	le.PutUint32((*m)[at+4:], uint32(len(*m)))
	*m = append(*m, value...)
}

// An attribute is one AV_PAIR of the target information (MS-NLMP 2.2.2.1).
type attribute struct {
	id    uint16
	value []byte
}

const (
	avEnd         = 0
	avComputer    = 1
	avDomain      = 2
	avDNSComputer = 3
	avDNSDomain   = 4
	avFlags       = 6
	avTimestamp   = 7
	avTargetName  = 9

	avFlagMIC = 0x2
)

func parseAttributes(b []byte) ([]attribute, error) {
	var all []attribute
	for len(b) >= 4 {
		id, size := le.Uint16(b), int(le.Uint16(b[2:]))
		if id == avEnd {
			return all, nil
		}
		if size > len(b)-4 || id == avFlags && size != 4 || id == avTimestamp && size != 8 {
			return nil, fmt.Errorf("%w: attribute %d claims %d bytes", ErrMalformed, id, size)
		}
		all, b = append(all, attribute{id, b[4 : 4+size]}), b[4+size:]
	}
	return nil, fmt.Errorf("%w: the attribute list has no end", ErrMalformed)
}

func appendAttributes(b []byte, all []attribute) []byte {
	for _, a := range all {
		b = le.AppendUint16(le.AppendUint16(b, a.id), uint16(len(a.value)))
		b = append(b, a.value...)
	}
	return append(b, 0, 0, 0, 0)
}

func encodeText(s string) []byte { return wire.AppendText(nil, s) }
