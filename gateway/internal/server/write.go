package server

import (
	"github.com/smbdgw/smbdgw/internal/smb2"
)

// write is MS-SMB2 3.3.5.13.
func (r *request) write() error {
	var m smb2.WriteRequest
	if err := m.Decode(r.message); err != nil {
		return err
	}
	size := uint32(len(m.Data))
	var transform smb2.RDMATransform
	if m.Channel != smb2.ChannelNone {
		size = m.Placed
		if err := r.prepareFetch(&m, &transform); err != nil {
			return err
		}
	}
	err := r.checkRange(m.Offset, size)
	switch {
	case err != nil:
	case m.Channel == smb2.ChannelNone:
		err = r.store(&m, m.Data)
	default:
		err = r.writePlaced(&m, &transform)
	}
	if err != nil {
		return err
	}
	r.countTransfer(m.Channel, int(size))
	r.out.buffer = (&smb2.WriteResponse{Count: size}).Append(r.begin(0))
	return nil
}

// store holds the open only once the data is here. A client that never answers
// an RDMA Read then keeps nobody waiting, and its late data finds the open gone.
func (r *request) store(m *smb2.WriteRequest, data []byte) error {
	o, err := r.findOpen(m.File)
	if err != nil {
		return err
	}
	if r.share.ReadOnly {
		return r.deny(r.server().pathOf(o), reasonReadOnly)
	}
	o.noteWrite()
	return o.file.Write(r.call(), m.Offset, data, m.Flags)
}

func (r *request) prepareFetch(m *smb2.WriteRequest, transform *smb2.RDMATransform) error {
	channel, info := m.Channel, m.ChannelInfo
	if channel == smb2.ChannelRDMATransform {
		if err := transform.Decode(info); err != nil {
			return err
		}
		channel, info = transform.Channel, transform.Descriptors
	}
	if err := r.preparePlacement(channel, info, m.Placed); err != nil {
		return err
	}
	return r.checkTransform(m.Channel, transform.Type)
}

// writePlaced has the card put the data where the backend will take it from.
func (r *request) writePlaced(m *smb2.WriteRequest, transform *smb2.RDMATransform) error {
	buffer, err := r.borrow(m.Placed)
	if err != nil {
		return err
	}
	defer buffer.Release()
	if err := r.conn.direct.Read(buffer, int(m.Placed), r.out.remote); err != nil {
		return r.placementFailed(err)
	}
	if m.Channel == smb2.ChannelRDMATransform {
		return r.writeTransformed(m, transform, buffer.Bytes())
	}
	return r.store(m, buffer.Bytes())
}
