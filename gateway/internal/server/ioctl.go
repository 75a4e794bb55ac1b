package server

import (
	"github.com/smbdgw/smbdgw/internal/fscc"
	"github.com/smbdgw/smbdgw/internal/ntstatus"
	"github.com/smbdgw/smbdgw/internal/smb2"
)

// effect is what a control that is passed to a backend can do.
type effect uint8

const (
	looks effect = 1 + iota
	modifies
	talksToPipe
)

// forwarded lists the controls that backends see. Each stays within its own
// file. Setting a reparse point is not among them: a link could lead out of the share.
var forwarded = map[fscc.ControlCode]effect{
	fscc.GetCompression:       looks,
	fscc.GetIntegrity:         looks,
	fscc.GetObjectID:          looks,
	fscc.GetReparsePoint:      looks,
	fscc.QueryAllocatedRanges: looks,
	fscc.QueryFileRegions:     looks,
	fscc.EnumerateSnapshots:   looks,
	fscc.CreateOrGetObjectID:  modifies,
	fscc.FileLevelTrim:        modifies,
	fscc.SetCompression:       modifies,
	fscc.SetSparse:            modifies,
	fscc.SetZeroData:          modifies,
	fscc.PipePeek:             talksToPipe,
	fscc.PipeTransceive:       talksToPipe,
}

// ioctl is MS-SMB2 3.3.5.15.
func (r *request) ioctl() error {
	var m smb2.IoctlRequest
	if err := m.Decode(r.message); err != nil {
		return err
	}
	if m.Device {
		return ntstatus.NotSupported
	}
	if err := r.checkSize(max(uint32(len(m.Input)), m.MaxInput, m.MaxOutput)); err != nil {
		return err
	}
	output, err := r.control(&m)
	// A copy that fails still says how far it came, or what the limits are.
	if carriesOutput(err) || len(output) > 0 && (m.Code == fscc.CopyChunk || m.Code == fscc.CopyChunkWrite) {
		r.out.buffer = (&smb2.IoctlResponse{Code: m.Code, File: m.File, Output: output}).Append(r.begin(len(output)))
	}
	return err
}

func (r *request) control(m *smb2.IoctlRequest) ([]byte, error) {
	switch m.Code {
	case fscc.DFSGetReferrals, fscc.DFSGetReferralsEx, fscc.PipeWait, fscc.ValidateNegotiate, fscc.QueryNetworkInterface:
		if m.File != smb2.RelatedFile {
			return nil, ntstatus.InvalidParameter
		}
		return r.controlServer(m.Control)
	}
	o, err := r.findOpen(m.File)
	if err != nil {
		return nil, err
	}
	m.File = o.fileID()
	control := m.Control
	if control.Code == fscc.CreateOrGetObjectID && r.share.ReadOnly { // Explorer asks for every file
		control.Code = fscc.GetObjectID
	}
	switch effect := forwarded[control.Code]; {
	case m.Code == fscc.RequestResumeKey:
		return r.requestCopyKey(o, m.Control)
	case m.Code == fscc.CopyChunk || m.Code == fscc.CopyChunkWrite:
		return r.copyChunks(o, m.Control)
	case effect == 0 || (effect == talksToPipe) != r.share.isIPC():
		return nil, ntstatus.InvalidDeviceRequest
	case effect == modifies && r.share.ReadOnly:
		return nil, r.deny(r.server().pathOf(o), reasonReadOnly)
	}
	return o.file.Control(r.call(), control)
}

// controlServer serves the controls that name no file.
func (r *request) controlServer(control smb2.Control) ([]byte, error) {
	switch control.Code {
	case fscc.ValidateNegotiate:
		return r.validateNegotiate(control)
	case fscc.QueryNetworkInterface:
		return r.listInterfaces(control)
	case fscc.PipeWait: // our pipes are never busy, so one that is waited for does not exist
		return nil, ntstatus.ObjectNameNotFound
	default: // a server without DFS (MS-SMB2 3.3.5.15.2)
		return nil, ntstatus.FSDriverRequired
	}
}

// listInterfaces is how Windows learns that it can use RDMA (MS-SMB2 3.3.5.15.11).
func (r *request) listInterfaces(control smb2.Control) ([]byte, error) {
	list := r.server().Interfaces
	if list == nil || r.conn.terms.dialect < smb2.Dialect300 {
		return nil, ntstatus.NotSupported
	}
	r.session.askedInterfaces.Store(true)
	output := smb2.AppendInterfaces(nil, list())
	if len(output) > int(control.MaxOutput) {
		return nil, ntstatus.BufferTooSmall
	}
	return output, nil
}
