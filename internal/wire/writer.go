package wire

import "encoding/binary"

// Writer appends fields to a slice. As with append, use the result.
type Writer []byte

// U8 appends one byte.
func (w Writer) U8(v uint8) Writer { return append(w, v) }

// U16 appends two bytes.
func (w Writer) U16(v uint16) Writer { return binary.LittleEndian.AppendUint16(w, v) }

// U32 appends four bytes.
func (w Writer) U32(v uint32) Writer { return binary.LittleEndian.AppendUint32(w, v) }

// U64 appends eight bytes.
func (w Writer) U64(v uint64) Writer { return binary.LittleEndian.AppendUint64(w, v) }

// Bool appends one byte, 1 or 0.
func (w Writer) Bool(v bool) Writer {
	if v {
		return w.U8(1)
	}
	return w.U8(0)
}

// Bytes appends b.
func (w Writer) Bytes(b []byte) Writer { return append(w, b...) }

// Text appends s as UTF-16, with no terminator.
func (w Writer) Text(s string) Writer { return AppendText(w, s) }

// Zeros appends n zero bytes.
func (w Writer) Zeros(n int) Writer {
	for range n {
		w = append(w, 0)
	}
	return w
}

// Pad appends zeros until what was written since start is a multiple of n.
func (w Writer) Pad(start, n int) Writer {
	return w.Zeros(Align(len(w)-start, n) - (len(w) - start))
}

// SetU16 fills in a field that was written earlier.
func (w Writer) SetU16(at int, v uint16) { binary.LittleEndian.PutUint16(w[at:], v) }

// SetU32 fills in a field that was written earlier.
func (w Writer) SetU32(at int, v uint32) { binary.LittleEndian.PutUint32(w[at:], v) }
