package server

import (
	"github.com/smbdgw/smbdgw/internal/fscc"
	"github.com/smbdgw/smbdgw/internal/ntstatus"
	"github.com/smbdgw/smbdgw/internal/smb2"
)

// queryInfo is MS-SMB2 3.3.5.20.
func (r *request) queryInfo() error {
	m, err := r.decodeQuery()
	if err != nil {
		return err
	}
	o, err := r.findOpen(m.File)
	if err != nil {
		return err
	}
	return r.replyOutput(o.file.Query(r.call(), m.Query))
}

func (r *request) decodeQuery() (m smb2.QueryInfoRequest, err error) {
	if err := m.Decode(r.message); err != nil {
		return m, err
	}
	switch {
	case m.Type < fscc.InfoFile || m.Type > fscc.InfoQuota:
		return m, ntstatus.InvalidParameter
	case m.Type == fscc.InfoFile && m.Class == fscc.FileNormalizedName && r.conn.terms.dialect < smb2.Dialect311:
		return m, ntstatus.NotSupported
	}
	return m, r.checkSize(max(m.MaxOutput, uint32(len(m.Input))))
}

// setInfo is MS-SMB2 3.3.5.21.
func (r *request) setInfo() error {
	m, err := r.decodeChange()
	if err != nil {
		return err
	}
	o, err := r.findOpen(m.File)
	if err != nil {
		return err
	}
	if reason := r.share.forbids(&m.Change); reason != "" {
		return r.deny(r.server().pathOf(o), reason)
	}
	return r.changed(o, &m.Change, o.file.Set(r.call(), m.Change))
}

// decodeChange lets through only the classes that are known to stay inside the share.
func (r *request) decodeChange() (m smb2.SetInfoRequest, err error) {
	if err := m.Decode(r.message); err != nil {
		return m, err
	}
	if err := r.checkSize(uint32(len(m.Data))); err != nil {
		return m, err
	}
	if m.Type < fscc.InfoFile || m.Type > fscc.InfoQuota {
		return m, ntstatus.InvalidParameter
	}
	if m.Type != fscc.InfoFile {
		return m, nil
	}
	switch m.Class {
	case fscc.FileRename, fscc.FileLink:
		m.Data, err = cleanRename(m.Data)
	case fscc.FileBasic, fscc.FileDisposition, fscc.FilePosition, fscc.FileFullEA, fscc.FileMode, fscc.FileAllocation,
		fscc.FileEndOfFile, fscc.FilePipe, fscc.FileValidDataLength, fscc.FileShortName:
	case fscc.FileDispositionEx, fscc.FileRenameEx:
		err = ntstatus.NotSupported
	default:
		err = ntstatus.InvalidInfoClass
	}
	return m, err
}

func cleanRename(data []byte) ([]byte, error) {
	const fixedPart = 20
	if len(data) < fixedPart {
		return nil, ntstatus.InfoLengthMismatch
	}
	rename, ok := fscc.DecodeRename(data)
	if !ok || rename.Root != 0 {
		return nil, ntstatus.InvalidParameter
	}
	var err error
	rename.Target, err = cleanPath(rename.Target)
	return rename.Append(nil), err
}

// forbids returns the reason, if the share's rules refuse a change.
func (s *Share) forbids(change *smb2.Change) string {
	switch {
	case change.Type == fscc.InfoVolume || change.Type == fscc.InfoQuota:
		return "volume settings reach beyond the share"
	case s.ReadOnly && (change.Type != fscc.InfoFile || change.Class != fscc.FilePosition):
		return reasonReadOnly
	case s.FreezeACLs && change.Type == fscc.InfoSecurity:
		return reasonFrozenSecurity
	}
	return ""
}

// changed answers a SET_INFO that the backend has seen, and audits it.
func (r *request) changed(o *open, change *smb2.Change, err error) error {
	s, status := r.server(), ntstatus.Of(err)
	switch isFile := change.Type == fscc.InfoFile; {
	case isFile && change.Class == fscc.FileRename:
		rename, _ := fscc.DecodeRename(change.Data)
		r.audit(Event{Action: ActionRename, Status: status, Path: s.pathOf(o), Target: rename.Target})
		if err == nil {
			s.noteRename(o, rename.Target)
		}
	case isFile && change.Class == fscc.FileDisposition && len(change.Data) > 0 && change.Data[0] != 0:
		r.audit(Event{Action: ActionDelete, Status: status, Path: s.pathOf(o)})
	case status == ntstatus.AccessDenied:
		r.audit(Event{Action: ActionDenied, Status: status, Path: s.pathOf(o), Reason: reasonFileSystem})
	}
	if err != nil {
		return err
	}
	return r.reply(smb2.SetInfoResponse{})
}

func (s *Server) noteRename(o *open, path string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	// Linux renames through an open of its own, which may be closed by now.
	if o.path = path; o.leaseKey != nil && o.client.leases[*o.leaseKey] != nil {
		for _, sibling := range o.client.leases[*o.leaseKey].opens {
			sibling.path = path
		}
	}
}
