// Package wire reads and writes the little-endian fields and UTF-16 text that
// Microsoft's protocols are made of.
package wire

import "encoding/binary"

// Reader is a cursor that remembers running short. A read past the end gives
// zeros, so a decoder reads like its field table and asks Failed once.
type Reader struct {
	buf    []byte
	pos    int
	failed bool
}

// NewReader starts a cursor at the beginning of buf.
func NewReader(buf []byte) Reader { return Reader{buf: buf} }

// Failed reports whether any read ran short, or Fail was called.
func (r *Reader) Failed() bool { return r.failed }

// Fail marks the input as malformed.
func (r *Reader) Fail() { r.failed = true }

// Pos is the offset of the next field.
func (r *Reader) Pos() int { return r.pos }

// Len is the number of bytes not yet read.
func (r *Reader) Len() int { return len(r.buf) - r.pos }

// Bytes returns the next n bytes without copying them, or nil.
func (r *Reader) Bytes(n int) []byte {
	if n < 0 || n > r.Len() {
		r.failed, r.pos = true, len(r.buf)
		return nil
	}
	r.pos += n
	return r.buf[r.pos-n : r.pos : r.pos]
}

// Skip passes over n bytes.
func (r *Reader) Skip(n int) { r.Bytes(n) }

// Align moves on to the next multiple of n, or to the end.
func (r *Reader) Align(n int) { r.pos = min(Align(r.pos, n), len(r.buf)) }

// U8 reads one byte.
func (r *Reader) U8() uint8 {
	if b := r.Bytes(1); b != nil {
		return b[0]
	}
	return 0
}

// U16 reads two bytes.
func (r *Reader) U16() uint16 {
	if b := r.Bytes(2); b != nil {
		return binary.LittleEndian.Uint16(b)
	}
	return 0
}

// U32 reads four bytes.
func (r *Reader) U32() uint32 {
	if b := r.Bytes(4); b != nil {
		return binary.LittleEndian.Uint32(b)
	}
	return 0
}

// U64 reads eight bytes.
func (r *Reader) U64() uint64 {
	if b := r.Bytes(8); b != nil {
		return binary.LittleEndian.Uint64(b)
	}
	return 0
}

// Array16 reads sixteen bytes: a GUID, a key or a signature.
func (r *Reader) Array16() (a [16]byte) {
	copy(a[:], r.Bytes(16))
	return a
}

// Field returns the bytes that an offset and a length name, without copying
// them. They must lie inside the input and behind the fields read so far. An
// empty field is nil, whatever its offset.
func (r *Reader) Field(offset, length uint32) []byte {
	if length == 0 {
		return nil
	}
	end := uint64(offset) + uint64(length)
	if uint64(offset) < uint64(r.pos) || end > uint64(len(r.buf)) {
		r.failed = true
		return nil
	}
	return r.buf[offset:end:end]
}

// Text is Field for UTF-16 text.
func (r *Reader) Text(offset, length uint32) string {
	if length%2 != 0 {
		r.failed = true
	}
	return DecodeText(r.Field(offset, length))
}

// Align rounds size up to a multiple of n, which is a power of two.
func Align(size, n int) int { return (size + n - 1) &^ (n - 1) }
