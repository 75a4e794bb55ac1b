package smb2

import "github.com/smbdgw/smbdgw/internal/wire"

// ReadDataOffset is where the data of a READ response starts.
const ReadDataOffset = HeaderSize + 16

// ReadRequest is 2.2.19.
type ReadRequest struct {
	Flags        uint8
	Length       uint32
	Offset       uint64
	File         FileID
	MinimumCount uint32
	Channel      Channel
	ChannelInfo  []byte // unless Channel is ChannelNone
}

// Append implements Body.
func (m *ReadRequest) Append(b []byte) []byte {
	remaining := uint32(0)
	if m.Channel != ChannelNone {
		remaining = m.Length
	}
	w := m.File.append(wire.Writer(b).U16(49).U8(ReadDataOffset).U8(m.Flags).U32(m.Length).U64(m.Offset))
	return tail(w.U32(m.MinimumCount).U32(uint32(m.Channel)).U32(remaining).
		U16(uint16(offsetOf(m.ChannelInfo, HeaderSize+48))).U16(uint16(len(m.ChannelInfo))), m.ChannelInfo)
}

// Decode implements Body.
func (m *ReadRequest) Decode(message []byte) error {
	r := body(message, 49)
	r.Skip(1)
	*m = ReadRequest{
		Flags: r.U8(), Length: r.U32(), Offset: r.U64(), File: readFileID(&r),
		MinimumCount: r.U32(), Channel: Channel(r.U32()),
	}
	r.Skip(4) // RemainingBytes, which Linux leaves zero
	if offset, length := r.U16(), r.U16(); m.Channel != ChannelNone {
		m.ChannelInfo = r.Field(uint32(offset), uint32(length))
	}
	return finish(&r)
}

// ReadResponse is 2.2.20.
type ReadResponse struct {
	Data        []byte
	Placed      uint32 // bytes that went by RDMA Write
	Transformed bool   // Data is an RDMATransform
}

// Append implements Body.
func (m *ReadResponse) Append(b []byte) []byte {
	return append(m.AppendFixed(b, len(m.Data)), m.Data...)
}

// AppendFixed encodes the part before the data, for a sender that has size
// bytes of data elsewhere.
func (m *ReadResponse) AppendFixed(b []byte, size int) []byte {
	return wire.Writer(b).U16(17).U16(ReadDataOffset).U32(uint32(size)).U32(m.Placed).Bool(m.Transformed).Zeros(3)
}

// Decode implements Body.
func (m *ReadResponse) Decode(message []byte) error {
	offset, size, err := m.DecodeFixed(message)
	if err != nil {
		return err
	}
	r := body(message, 17)
	m.Data = r.Field(offset, size)
	return finish(&r)
}

// DecodeFixed needs only the first ReadDataOffset bytes, and says where the data lies.
func (m *ReadResponse) DecodeFixed(message []byte) (offset, size uint32, err error) {
	r := body(message, 17)
	offset, size = uint32(r.U16()&0xFF), r.U32()
	*m = ReadResponse{Placed: r.U32(), Transformed: r.U32()&1 != 0}
	if size > 0 && offset < ReadDataOffset {
		r.Fail()
	}
	return offset, size, finish(&r)
}
