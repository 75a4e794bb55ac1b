package smb2

import (
	"github.com/smbdgw/smbdgw/internal/fscc"
	"github.com/smbdgw/smbdgw/internal/wire"
)

// CloseRequest is 2.2.15.
type CloseRequest struct {
	WantStat bool
	File     FileID
}

// Append implements Body.
func (m *CloseRequest) Append(b []byte) []byte {
	return m.File.append(wire.Writer(b).U16(24).Bool(m.WantStat).Zeros(5))
}

// Decode implements Body.
func (m *CloseRequest) Decode(message []byte) error {
	r := body(message, 24)
	m.WantStat = r.U16()&1 != 0
	r.Skip(4)
	m.File = readFileID(&r)
	return finish(&r)
}

// CloseResponse is 2.2.16.
type CloseResponse struct {
	HasStat bool
	Stat    fscc.Stat
}

// Append implements Body.
func (m *CloseResponse) Append(b []byte) []byte {
	return m.Stat.Append(wire.Writer(b).U16(60).Bool(m.HasStat).Zeros(5))
}

// Decode implements Body.
func (m *CloseResponse) Decode(message []byte) error {
	r := body(message, 60)
	m.HasStat = r.U16()&1 != 0
	r.Skip(4)
	m.Stat = fscc.ReadStat(&r)
	return finish(&r)
}

// FlushRequest is 2.2.17. The response is Empty.
type FlushRequest struct{ File FileID }

// Append implements Body.
func (m *FlushRequest) Append(b []byte) []byte { return m.File.append(wire.Writer(b).U16(24).Zeros(6)) }

// Decode implements Body.
func (m *FlushRequest) Decode(message []byte) error {
	r := body(message, 24)
	r.Skip(6)
	m.File = readFileID(&r)
	return finish(&r)
}
