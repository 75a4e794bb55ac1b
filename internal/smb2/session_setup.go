package smb2

import "github.com/smbdgw/smbdgw/internal/wire"

// SessionSetupRequest is 2.2.5.
type SessionSetupRequest struct {
	Binding         bool
	SecurityMode    SecurityMode
	Capabilities    Capabilities
	PreviousSession SessionID
	Token           []byte
}

// Append implements Body.
func (m *SessionSetupRequest) Append(b []byte) []byte {
	return tail(wire.Writer(b).U16(25).Bool(m.Binding).U8(uint8(m.SecurityMode)).U32(uint32(m.Capabilities)).U32(0).
		U16(HeaderSize+24).U16(uint16(len(m.Token))).U64(uint64(m.PreviousSession)), m.Token)
}

// Decode implements Body.
func (m *SessionSetupRequest) Decode(message []byte) error {
	r := body(message, 25)
	m.Binding, m.SecurityMode, m.Capabilities = r.U8()&1 != 0, SecurityMode(r.U8()), Capabilities(r.U32())
	r.Skip(4)
	offset, length := r.U16(), r.U16()
	m.PreviousSession = SessionID(r.U64())
	m.Token = r.Field(uint32(offset), uint32(length))
	return finish(&r)
}

// SessionFlags describe an established session.
type SessionFlags uint16

// The session flags.
const (
	SessionGuest SessionFlags = 1 << iota
	SessionAnonymous
	SessionEncrypt
)

// SessionSetupResponse is 2.2.6.
type SessionSetupResponse struct {
	Flags SessionFlags
	Token []byte
}

// Append implements Body.
func (m *SessionSetupResponse) Append(b []byte) []byte {
	return tail(wire.Writer(b).U16(9).U16(uint16(m.Flags)).U16(HeaderSize+8).U16(uint16(len(m.Token))), m.Token)
}

// Decode implements Body.
func (m *SessionSetupResponse) Decode(message []byte) error {
	r := body(message, 9)
	m.Flags = SessionFlags(r.U16())
	m.Token = r.Field(uint32(r.U16()), uint32(r.U16()))
	return finish(&r)
}
