package smb2

import "github.com/smbdgw/smbdgw/internal/wire"

// LockFlags say what to do with a range.
type LockFlags uint32

// The lock flags.
const (
	LockShared          LockFlags = 0x01
	LockExclusive       LockFlags = 0x02
	LockUnlock          LockFlags = 0x04
	LockFailImmediately LockFlags = 0x10
)

// LockRange is one element of a LOCK request.
type LockRange struct {
	Offset, Length uint64
	Flags          LockFlags
}

// LockRequest is 2.2.26. The response is Empty.
type LockRequest struct {
	Sequence uint32 // a slot's index above a four-bit number, to detect replays
	File     FileID
	Ranges   []LockRange
}

// Append implements Body.
func (m *LockRequest) Append(b []byte) []byte {
	w := m.File.append(wire.Writer(b).U16(48).U16(uint16(len(m.Ranges))).U32(m.Sequence))
	for _, l := range m.Ranges {
		w = w.U64(l.Offset).U64(l.Length).U32(uint32(l.Flags)).U32(0)
	}
	return w
}

// Decode implements Body.
func (m *LockRequest) Decode(message []byte) error {
	r := body(message, 48)
	count := r.U16()
	*m = LockRequest{Sequence: r.U32(), File: readFileID(&r)}
	for list := wire.NewReader(r.Bytes(24 * int(count))); list.Len() > 0; list.Skip(4) {
		m.Ranges = append(m.Ranges, LockRange{list.U64(), list.U64(), LockFlags(list.U32())})
	}
	if count == 0 {
		r.Fail()
	}
	return finish(&r)
}
