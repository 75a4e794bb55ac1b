package smb2

import (
	"bytes"

	"github.com/smbdgw/smbdgw/internal/fscc"
	"github.com/smbdgw/smbdgw/internal/wire"
)

// SecurityMode says whether a peer can sign, and whether it insists.
type SecurityMode uint16

// The security modes.
const (
	SigningEnabled SecurityMode = 1 << iota
	SigningRequired
)

// Capabilities are the features that a peer announces.
type Capabilities uint32

// The global capabilities.
const (
	CapDFS Capabilities = 1 << iota
	CapLeasing
	CapLargeMTU
	CapMultiChannel
	CapPersistentHandles
	CapDirectoryLeasing
	CapEncryption
)

// Offer is what a peer says of itself in NEGOTIATE, and repeats in
// FSCTL_VALIDATE_NEGOTIATE_INFO.
type Offer struct {
	Capabilities Capabilities
	GUID         GUID
	SecurityMode SecurityMode
}

// NegotiateRequest is 2.2.3.
type NegotiateRequest struct {
	Offer
	Dialects []Dialect
	Contexts NegotiateContexts // only if Dialects holds 3.1.1
}

// Append implements Body.
func (m *NegotiateRequest) Append(b []byte) []byte {
	start := len(b) - HeaderSize
	w := wire.Writer(b).U16(36).U16(uint16(len(m.Dialects))).U16(uint16(m.SecurityMode)).U16(0).
		U32(uint32(m.Capabilities)).Bytes(m.GUID[:]).U64(0)
	w, offset, count := m.Contexts.append(appendList(w, m.Dialects), start)
	w.SetU32(len(b)+28, offset)
	w.SetU16(len(b)+32, count)
	return w
}

// Decode implements Body.
func (m *NegotiateRequest) Decode(message []byte) error {
	r := body(message, 36)
	dialects := r.U16()
	*m = NegotiateRequest{Offer: Offer{SecurityMode: SecurityMode(r.U16())}}
	r.Skip(2)
	m.Capabilities, m.GUID = Capabilities(r.U32()), r.Array16()
	offset, count := r.U32(), r.U16()
	r.Skip(2)
	m.Dialects = readList[Dialect](&r, dialects)
	for _, d := range m.Dialects {
		if d == Dialect311 {
			m.Contexts.read(&r, offset, count)
			break
		}
	}
	return finish(&r)
}

// NegotiateResponse is 2.2.4.
type NegotiateResponse struct {
	Offer
	Dialect                        Dialect
	MaxTransact, MaxRead, MaxWrite uint32
	SystemTime                     fscc.Time
	Token                          []byte
	Contexts                       NegotiateContexts // only in 3.1.1
}

// Append implements Body.
func (m *NegotiateResponse) Append(b []byte) []byte {
	start := len(b) - HeaderSize
	w := wire.Writer(b).U16(65).U16(uint16(m.SecurityMode)).U16(uint16(m.Dialect)).U16(0).Bytes(m.GUID[:]).
		U32(uint32(m.Capabilities)).U32(m.MaxTransact).U32(m.MaxRead).U32(m.MaxWrite).
		U64(uint64(m.SystemTime)).U64(0).U16(HeaderSize + 64).U16(uint16(len(m.Token))).U32(0)
	w, offset, count := m.Contexts.append(tail(w, m.Token), start)
	w.SetU16(len(b)+6, count)
	w.SetU32(len(b)+60, offset)
	return w
}

// Decode implements Body.
func (m *NegotiateResponse) Decode(message []byte) error {
	r := body(message, 65)
	*m = NegotiateResponse{Offer: Offer{SecurityMode: SecurityMode(r.U16())}, Dialect: Dialect(r.U16())}
	count := r.U16()
	m.GUID, m.Capabilities = r.Array16(), Capabilities(r.U32())
	m.MaxTransact, m.MaxRead, m.MaxWrite, m.SystemTime = r.U32(), r.U32(), r.U32(), fscc.Time(r.U64())
	r.Skip(8)
	tokenOffset, tokenLength, offset := r.U16(), r.U16(), r.U32()
	m.Token = r.Field(uint32(tokenOffset), uint32(tokenLength))
	if m.Dialect == Dialect311 {
		m.Contexts.read(&r, offset, count)
	}
	return finish(&r)
}

// IsSMB1 reports whether a message has the old protocol's header.
func IsSMB1(message []byte) bool { return bytes.HasPrefix(message, []byte("\xFFSMB")) }

// SMB1Dialect is the answer to an SMB1 negotiate (3.3.5.3): DialectWildcard,
// Dialect202, or zero if the message is anything else or offers no SMB2.
func SMB1Dialect(message []byte) Dialect {
	const negotiate, dialectsAt = 0x72, 35
	switch {
	case len(message) < dialectsAt || message[4] != negotiate:
		return 0
	case bytes.Contains(message[dialectsAt:], []byte("\x02SMB 2.???\x00")):
		return DialectWildcard
	case bytes.Contains(message[dialectsAt:], []byte("\x02SMB 2.002\x00")):
		return Dialect202
	}
	return 0
}
