package smb2

import "github.com/smbdgw/smbdgw/internal/wire"

// WriteDataOffset is where the data of a WRITE request usually starts.
const WriteDataOffset = HeaderSize + 48

// WriteFlags qualify a WRITE.
type WriteFlags uint32

// The write flags.
const (
	WriteThrough WriteFlags = 1 << iota
	WriteUnbuffered
)

// WriteRequest is 2.2.21. It has either Data, or a Channel with the rest.
type WriteRequest struct {
	Offset      uint64
	File        FileID
	Flags       WriteFlags
	Data        []byte
	Channel     Channel
	Placed      uint32 // bytes to fetch by RDMA Read
	ChannelInfo []byte
}

// Append implements Body.
func (m *WriteRequest) Append(b []byte) []byte {
	if m.Channel != ChannelNone {
		return tail(m.AppendFixed(b, 0), m.ChannelInfo)
	}
	return tail(m.AppendFixed(b, len(m.Data)), m.Data)
}

// AppendFixed encodes the part before the data, for a sender that has size
// bytes of data elsewhere.
func (m *WriteRequest) AppendFixed(b []byte, size int) []byte {
	dataOffset := uint16(WriteDataOffset)
	if m.Channel != ChannelNone {
		dataOffset = 0
	}
	w := m.File.append(wire.Writer(b).U16(49).U16(dataOffset).U32(uint32(size)).U64(m.Offset))
	return w.U32(uint32(m.Channel)).U32(m.Placed).
		U16(uint16(offsetOf(m.ChannelInfo, WriteDataOffset))).U16(uint16(len(m.ChannelInfo))).U32(uint32(m.Flags))
}

// Decode implements Body.
func (m *WriteRequest) Decode(message []byte) error {
	r := body(message, 49)
	dataOffset, size := uint32(r.U16()), r.U32()
	*m = WriteRequest{Offset: r.U64(), File: readFileID(&r), Channel: Channel(r.U32())}
	placed, infoOffset, infoLength := r.U32(), r.U16(), r.U16()
	m.Flags = WriteFlags(r.U32())
	switch {
	case m.Channel == ChannelNone:
		m.Data = r.Field(dataOffset, size)
	case dataOffset != 0 || size != 0: // 3.3.5.13
		r.Fail()
	default:
		m.Placed, m.ChannelInfo = placed, r.Field(uint32(infoOffset), uint32(infoLength))
	}
	return finish(&r)
}

// WriteResponse is 2.2.22.
type WriteResponse struct{ Count uint32 }

// Append implements Body.
func (m *WriteResponse) Append(b []byte) []byte {
	return wire.Writer(b).U16(17).U16(0).U32(m.Count).U64(0)
}

// Decode implements Body.
func (m *WriteResponse) Decode(message []byte) error {
	r := body(message, 17)
	r.Skip(2)
	m.Count = r.U32()
	r.Skip(8)
	return finish(&r)
}
