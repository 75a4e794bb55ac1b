package server

import (
	"github.com/smbdgw/smbdgw/internal/ntstatus"
	"github.com/smbdgw/smbdgw/internal/smb2"
)

// close is MS-SMB2 3.3.5.10.
func (r *request) close() error {
	var m smb2.CloseRequest
	if err := m.Decode(r.message); err != nil {
		return err
	}
	o, err := r.findOpen(m.File)
	if err != nil {
		return err
	}
	r.use.end()
	s := r.server()
	s.mu.Lock()
	ours := o.tree == r.tree
	if ours {
		s.unlink(o)
		r.tree.calls.Add(1)
	}
	s.mu.Unlock()
	if !ours {
		return ntstatus.FileClosed
	}
	defer r.tree.calls.Done()
	response, err := o.closeFile(r.call(), m.WantStat)
	if err != nil {
		return err
	}
	return r.reply(&response)
}
