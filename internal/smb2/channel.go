package smb2

import (
	"github.com/smbdgw/smbdgw/internal/link"
	"github.com/smbdgw/smbdgw/internal/wire"
)

// Channel says how the data of a READ or WRITE travels.
type Channel uint32

// The channels (2.2.19, 2.2.21).
const (
	ChannelNone Channel = iota
	ChannelRDMA
	ChannelRDMAInvalidate
	ChannelRDMATransform
)

const descriptorSize = 16

// AppendDescriptors encodes the channel information of the two RDMA channels.
func AppendDescriptors(b []byte, list ...link.Descriptor) []byte {
	for _, d := range list {
		b = wire.Writer(b).U64(d.Offset).U32(d.Token).U32(d.Length)
	}
	return b
}

// DecodeDescriptors appends the descriptors in info, one at least, to list.
func DecodeDescriptors(list []link.Descriptor, info []byte) ([]link.Descriptor, error) {
	if len(info) < descriptorSize {
		return list, ErrMalformed
	}
	for r := wire.NewReader(info); r.Len() >= descriptorSize; {
		list = append(list, link.Descriptor{Offset: r.U64(), Token: r.U32(), Length: r.U32()})
	}
	return list, nil
}

// RDMATransform is the header of 2.2.43 with its one crypto block.
type RDMATransform struct {
	Type             Transform
	Signature, Nonce []byte
	Channel          Channel // ChannelNone in a READ response
	Descriptors      []byte
}

// Append encodes the structure.
func (t *RDMATransform) Append(b []byte) []byte {
	offset := offsetOf(t.Descriptors, wire.Align(24+len(t.Signature)+len(t.Nonce), 8))
	return wire.Writer(b).U16(uint16(offset)).U16(uint16(len(t.Descriptors))).U32(uint32(t.Channel)).U16(1).Zeros(6).
		U16(uint16(t.Type)).U16(uint16(len(t.Signature))).U16(uint16(len(t.Nonce))).U16(0).
		Bytes(t.Signature).Bytes(t.Nonce).Pad(len(b), 8).Bytes(t.Descriptors)
}

// Decode is the inverse of Append.
func (t *RDMATransform) Decode(b []byte) error {
	r := wire.NewReader(b)
	offset, length := r.U16(), r.U16()
	*t = RDMATransform{Channel: Channel(r.U32())}
	if r.U16() != 1 {
		r.Fail()
	}
	r.Skip(6)
	t.Type = Transform(r.U16())
	signature, nonce := r.U16(), r.U16()
	r.Skip(2)
	t.Signature, t.Nonce = r.Bytes(int(signature)), r.Bytes(int(nonce))
	if t.Channel != ChannelNone {
		t.Descriptors = r.Field(uint32(offset), uint32(length))
	}
	return finish(&r)
}
