package server

import (
	"math"

	"github.com/smbdgw/smbdgw/internal/ntstatus"
	"github.com/smbdgw/smbdgw/internal/smb2"
	"github.com/smbdgw/smbdgw/internal/vfs"
)

// spliceFrom is the size from which two more system calls cost less than two copies.
const spliceFrom = 64 << 10

// read is MS-SMB2 3.3.5.12.
func (r *request) read() error {
	var m smb2.ReadRequest
	if err := m.Decode(r.message); err != nil {
		return err
	}
	if r.conn.terms.dialect < smb2.Dialect300 {
		m.Channel = smb2.ChannelNone // the field is reserved there
	}
	if m.Channel != smb2.ChannelNone {
		if err := r.preparePlacement(m.Channel, m.ChannelInfo, m.Length); err != nil {
			return err
		}
	}
	if err := r.checkRange(m.Offset, m.Length); err != nil {
		return err
	}
	if m.Channel != smb2.ChannelNone {
		return r.readPlaced(&m)
	}
	return r.readInline(&m)
}

func (r *request) checkRange(offset uint64, length uint32) error {
	if offset > math.MaxInt64-uint64(length) {
		return ntstatus.InvalidParameter
	}
	return r.checkSize(length)
}

// fill reads into the exchange's sink, and returns the number of bytes. Only
// now is the open held, so that waiting for memory keeps nobody from closing it.
func (r *request) fill(m *smb2.ReadRequest) (int, error) {
	o, err := r.findOpen(m.File)
	if err != nil {
		return 0, err
	}
	err = r.readFile(o.file, m.Offset)
	if !carriesOutput(err) {
		return 0, err
	}
	if r.sink.Len() < int(m.MinimumCount) {
		return 0, ntstatus.EndOfFile
	}
	r.countTransfer(m.Channel, r.sink.Len())
	return r.sink.Len(), err
}

// readInline has the backend put the data where the response will have it.
func (r *request) readInline(m *smb2.ReadRequest) error {
	size := int(m.Length)
	if !r.hurried {
		if err := r.takeQuota(); err != nil {
			return err
		}
	}
	head := r.begin(size)
	data := r.at + smb2.ReadDataOffset
	r.sink.Reset(head[data : data+size])
	if r.conn.direct == nil && size >= spliceFrom && len(r.requests) == 1 && r.protection() == vfs.Plain && r.signer == nil {
		r.sink.Splice(&r.server().pipes)
	}
	n, err := r.fill(m)
	if !carriesOutput(err) {
		r.replyError(err)
		return err
	}
	r.out.buffer = (&smb2.ReadResponse{}).AppendFixed(head, n)[:data+n]
	if r.sink.Piped() {
		r.out.piped = &r.sink
	}
	return err
}

// readPlaced has the backend put the data where the card will take it from.
func (r *request) readPlaced(m *smb2.ReadRequest) error {
	transform := r.dueTransform()
	if r.sealedBy != nil && transform == smb2.TransformNone {
		return errPlaintextPlacement
	}
	buffer, err := r.borrow(m.Length)
	if err != nil {
		return err
	}
	r.out.placed = buffer // from here on the frame gives it back

	var response smb2.ReadResponse
	n := 0
	if transform == smb2.TransformNone {
		r.sink.Reset(buffer.Bytes())
		n, err = r.fill(m)
	} else {
		n, response.Data, err = r.readTransformed(m, transform, buffer.Bytes())
		response.Transformed = true
	}
	if r.out.placedSize = n; n == 0 {
		r.out.placed = nil
		buffer.Release()
	}
	if carriesOutput(err) {
		response.Placed = uint32(n)
		r.out.buffer = response.Append(r.begin(len(response.Data)))
	}
	return err
}

func (r *request) countTransfer(channel smb2.Channel, bytes int) {
	placed := channel != smb2.ChannelNone
	if placed {
		r.session.placedBytes.Add(uint64(bytes))
	} else {
		r.session.inlineBytes.Add(uint64(bytes))
	}
	r.server().Observer.Transfer(r.conn.info.Transport, r.header.Command, placed, bytes)
}
