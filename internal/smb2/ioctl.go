package smb2

import (
	"github.com/smbdgw/smbdgw/internal/fscc"
	"github.com/smbdgw/smbdgw/internal/wire"
)

// Control is a file-system control with its input.
type Control struct {
	Code      fscc.ControlCode
	Input     []byte
	MaxOutput uint32
}

// IoctlRequest is 2.2.31.
type IoctlRequest struct {
	Control
	File     FileID
	MaxInput uint32
	Device   bool // a device control, not a file-system control
}

// Append implements Body.
func (m *IoctlRequest) Append(b []byte) []byte {
	w := m.File.append(wire.Writer(b).U16(57).U16(0).U32(uint32(m.Code)))
	return tail(w.U32(offsetOf(m.Input, HeaderSize+56)).U32(uint32(len(m.Input))).U32(m.MaxInput).
		U64(0).U32(m.MaxOutput).Bool(!m.Device).Zeros(7), m.Input)
}

// Decode implements Body.
func (m *IoctlRequest) Decode(message []byte) error {
	r := body(message, 57)
	r.Skip(2)
	m.Code, m.File = fscc.ControlCode(r.U32()), readFileID(&r)
	offset, length := r.U32(), r.U32()
	m.MaxInput = r.U32()
	r.Skip(8)
	m.MaxOutput, m.Device = r.U32(), r.U32() != 1
	r.Skip(4)
	m.Input = r.Field(offset, length)
	return finish(&r)
}

// IoctlResponse is 2.2.32.
type IoctlResponse struct {
	Code   fscc.ControlCode
	File   FileID
	Output []byte
}

// Append implements Body.
func (m *IoctlResponse) Append(b []byte) []byte {
	const buffer = HeaderSize + 48
	w := m.File.append(wire.Writer(b).U16(49).U16(0).U32(uint32(m.Code)))
	return w.U32(buffer).U32(0).U32(buffer).U32(uint32(len(m.Output))).U64(0).Bytes(m.Output)
}

// Decode implements Body.
func (m *IoctlResponse) Decode(message []byte) error {
	r := body(message, 49)
	r.Skip(2)
	m.Code, m.File = fscc.ControlCode(r.U32()), readFileID(&r)
	r.Skip(8)
	offset, length := r.U32(), r.U32()
	r.Skip(8)
	m.Output = r.Field(offset, length)
	return finish(&r)
}
