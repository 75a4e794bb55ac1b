package smb2

import "github.com/smbdgw/smbdgw/internal/wire"

// Empty is the body of LOGOFF, TREE_DISCONNECT, ECHO and CANCEL, and of the
// responses to FLUSH and LOCK.
type Empty struct{}

// Append implements Body.
func (Empty) Append(b []byte) []byte { return wire.Writer(b).U16(4).U16(0) }

// Decode implements Body.
func (Empty) Decode(message []byte) error {
	r := body(message, 4)
	r.Skip(2)
	return finish(&r)
}

// Output is the response to QUERY_DIRECTORY, CHANGE_NOTIFY and QUERY_INFO.
type Output struct{ Data []byte }

// Append implements Body.
func (m *Output) Append(b []byte) []byte {
	return tail(wire.Writer(b).U16(9).U16(HeaderSize+8).U32(uint32(len(m.Data))), m.Data)
}

// Decode implements Body.
func (m *Output) Decode(message []byte) error {
	r := body(message, 9)
	m.Data = r.Field(uint32(r.U16()), r.U32())
	return finish(&r)
}

// ErrorResponse is 2.2.2.
type ErrorResponse struct {
	Data   []byte
	Framed bool // 3.1.1 puts Data in an error context; of several, the first counts
}

// Append implements Body.
func (m *ErrorResponse) Append(b []byte) []byte {
	w, size := wire.Writer(b).U16(9), uint32(len(m.Data))
	if m.Framed {
		return w.U16(1).U32(8 + size).U32(size).U32(0).Bytes(m.Data)
	}
	return tail(w.U16(0).U32(size), m.Data)
}

// Decode implements Body.
func (m *ErrorResponse) Decode(message []byte) error {
	r := body(message, 9)
	m.Framed = r.U16()&0xFF != 0
	size := r.U32()
	if m.Framed {
		size = r.U32()
		r.Skip(4)
	}
	m.Data = r.Field(uint32(r.Pos()), size)
	return finish(&r)
}
