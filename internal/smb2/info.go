package smb2

import (
	"github.com/smbdgw/smbdgw/internal/fscc"
	"github.com/smbdgw/smbdgw/internal/wire"
)

// Query asks for one information class.
type Query struct {
	Type       fscc.InfoType
	Class      fscc.Class
	MaxOutput  uint32
	Additional uint32 // fscc.SecurityParts, or the index of an extended attribute
	Flags      uint32
	Input      []byte
}

// QueryInfoRequest is 2.2.37. The response is Output.
type QueryInfoRequest struct {
	Query
	File FileID
}

// Append implements Body.
func (m *QueryInfoRequest) Append(b []byte) []byte {
	w := wire.Writer(b).U16(41).U8(uint8(m.Type)).U8(uint8(m.Class)).U32(m.MaxOutput).
		U32(offsetOf(m.Input, HeaderSize+40)).U32(uint32(len(m.Input))).U32(m.Additional).U32(m.Flags)
	return tail(m.File.append(w), m.Input)
}

// Decode implements Body.
func (m *QueryInfoRequest) Decode(message []byte) error {
	r := body(message, 41)
	m.Type, m.Class, m.MaxOutput = fscc.InfoType(r.U8()), fscc.Class(r.U8()), r.U32()
	offset, length := r.U32()&0xFFFF, r.U32()
	m.Additional, m.Flags, m.File = r.U32(), r.U32(), readFileID(&r)
	m.Input = r.Field(offset, length)
	return finish(&r)
}

// Change sets one information class.
type Change struct {
	Type  fscc.InfoType
	Class fscc.Class
	Parts fscc.SecurityParts
	Data  []byte
}

// SetInfoRequest is 2.2.39.
type SetInfoRequest struct {
	Change
	File FileID
}

// Append implements Body.
func (m *SetInfoRequest) Append(b []byte) []byte {
	w := wire.Writer(b).U16(33).U8(uint8(m.Type)).U8(uint8(m.Class)).U32(uint32(len(m.Data))).
		U32(HeaderSize + 32).U32(uint32(m.Parts))
	return tail(m.File.append(w), m.Data)
}

// Decode implements Body.
func (m *SetInfoRequest) Decode(message []byte) error {
	r := body(message, 33)
	m.Type, m.Class = fscc.InfoType(r.U8()), fscc.Class(r.U8())
	length, offset := r.U32(), r.U32()&0xFFFF
	m.Parts, m.File = fscc.SecurityParts(r.U32()), readFileID(&r)
	m.Data = r.Field(offset, length)
	return finish(&r)
}

// SetInfoResponse is 2.2.40.
type SetInfoResponse struct{}

// Append implements Body.
func (SetInfoResponse) Append(b []byte) []byte { return wire.Writer(b).U16(2) }

// Decode implements Body.
func (SetInfoResponse) Decode(message []byte) error {
	r := body(message, 2)
	return finish(&r)
}
