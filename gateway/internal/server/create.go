package server

import (
	"errors"

	"github.com/smbdgw/smbdgw/internal/fscc"
	"github.com/smbdgw/smbdgw/internal/ntstatus"
	"github.com/smbdgw/smbdgw/internal/smb2"
	"github.com/smbdgw/smbdgw/internal/vfs"
)

// create is MS-SMB2 3.3.5.9.
func (r *request) create() error {
	r.chain.open = nil
	var m smb2.CreateRequest
	if err := m.Decode(r.message); err != nil {
		return err
	}
	dropUnnegotiated(&m, r.conn.terms.dialect)
	if mixesDurableVersions(&m) {
		return ntstatus.InvalidParameter
	}
	if m.Reconnect != nil || m.ReconnectV2 != nil {
		return r.reclaim(&m)
	}
	if err := checkOpen(&m.OpenParams); err != nil {
		return err
	}
	mayCreate := m.Disposition != fscc.Open
	if err := r.restrictOpen(&m.OpenParams); err != nil {
		return err
	}
	o, replay, err := r.reserveOpen(&m)
	if replay != nil {
		return r.reply(replay)
	}
	if err != nil {
		return err
	}
	err = r.openFile(o, &m)
	switch {
	case r.share.ReadOnly && mayCreate && errors.Is(err, ntstatus.ObjectNameNotFound):
		return r.deny(m.Name, reasonReadOnly)
	case errors.Is(err, ntstatus.AccessDenied):
		r.audit(Event{Action: ActionDenied, Status: ntstatus.AccessDenied, Path: m.Name, Reason: reasonFileSystem})
	case err == nil && m.Options&fscc.DeleteOnClose != 0:
		r.audit(Event{Action: ActionDelete, Path: m.Name})
	}
	return err
}

// reserveOpen enters a CREATE in the client's tables before the backend sees
// it, so that a replay or an early break finds it. A replay gets its response.
func (r *request) reserveOpen(m *smb2.CreateRequest) (*open, *smb2.CreateResponse, error) {
	s, ses := r.server(), r.session
	s.mu.Lock()
	defer s.mu.Unlock()
	if r.tree.disconnected {
		return nil, nil, ntstatus.NetworkNameDeleted
	}
	var guid smb2.GUID
	if m.DurableV2 != nil {
		guid = m.DurableV2.CreateGUID
		if replay, err := r.replayCreate(ses.client.creates[guid], m); replay != nil || err != nil {
			return nil, replay, err
		}
	}
	if len(ses.opens) >= r.conn.limits.Opens {
		return nil, nil, r.conn.exceeded(LimitOpens)
	}
	o := &open{
		id: s.newID(), backend: r.tree.backend, share: r.share, owner: ses.identity.Load(),
		client: s.holdClient(ses.client.id), protection: r.protection(), path: m.Name,
		createGUID: guid, sequence: r.header.ChannelSequence,
	}
	o.changed.L = &o.mu
	if guid != (smb2.GUID{}) && ses.client.creates[guid] == nil {
		ses.client.creates[guid] = o
	}
	o.backend.hold()
	r.tree.calls.Add(1)
	r.holdBreaks(o, m.Lease)
	return o, nil, nil
}

func (r *request) openFile(o *open, m *smb2.CreateRequest) (err error) {
	s := r.server()
	kept := false
	defer r.tree.calls.Done()
	defer func() {
		if !kept {
			r.abortOpen(o)
		}
	}()
	if m.AppInstance != nil && m.DurableV2 != nil {
		s.displaceInstance(*m.AppInstance, o)
	}
	request := vfs.OpenRequest{OpenParams: m.OpenParams, Then: r.planSteps()}
	if m.Oplock != smb2.OplockNone && m.Oplock != smb2.OplockLease {
		request.OplockBreak = func(to smb2.OplockLevel) { s.breakOplock(o, to) }
	}
	file, result, err := r.tree.backend.Open(r.call(), &request)
	if err != nil {
		r.dropSteps()
		return err
	}
	if access := result.MaximalAccess; access != nil && r.share.ReadOnly {
		access.Access &^= modifyingAccess
	}
	o.created = result
	response := &smb2.CreateResponse{OpenResult: result, File: o.fileID()}
	if n := len(request.Then); n == 0 || request.Then[n-1].Close == nil || !request.Then[n-1].Done {
		o.file = file
		if kept = r.commitOpen(o, m, response); !kept {
			r.dropSteps()
			return ntstatus.NetworkNameDeleted
		}
	}
	r.chain.open = o
	return r.reply(response)
}

// commitOpen makes the open usable. It reports false if the tree has gone meanwhile.
func (r *request) commitOpen(o *open, m *smb2.CreateRequest, response *smb2.CreateResponse) bool {
	s := r.server()
	s.mu.Lock()
	defer s.mu.Unlock()
	if r.tree.disconnected {
		return false
	}
	s.opens[o.id] = o
	o.attach(r.tree)
	o.noteGrant(&response.OpenResult)
	if m.AppInstance != nil && m.DurableV2 != nil {
		o.appInstance, s.instances[*m.AppInstance] = m.AppInstance, o
	}
	if o.cachesHandle() {
		o.durableFor = durableTime(m)
		o.stateDurability(m, response)
	}
	return true
}

// abortOpen undoes reserveOpen, for an open that failed or was closed in the same compound.
func (r *request) abortOpen(o *open) {
	s := r.server()
	s.mu.Lock()
	s.unlink(o)
	s.mu.Unlock()
	if o.file == nil {
		o.backend.release()
		return
	}
	call := r.call()
	call.Context, call.OnWait = uncancelled, nil
	_, _ = o.closeFile(call, false) // nobody is left to tell
}

// displaceInstance closes the open that an application left on another machine (MS-SMB2 3.3.5.9.13).
func (s *Server) displaceInstance(id smb2.GUID, successor *open) {
	s.mu.Lock()
	old := s.instances[id]
	if old == nil || old.client == successor.client || !old.owner.Same(successor.owner) ||
		old.share.Name != successor.share.Name || !samePath(old.path, successor.path) {
		s.mu.Unlock()
		return
	}
	closed := s.discard(old)
	s.mu.Unlock()
	<-closed
}
