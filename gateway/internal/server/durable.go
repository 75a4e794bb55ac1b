package server

import (
	"time"

	"github.com/smbdgw/smbdgw/internal/fscc"
	"github.com/smbdgw/smbdgw/internal/ntstatus"
	"github.com/smbdgw/smbdgw/internal/smb2"
	"github.com/smbdgw/smbdgw/internal/vfs"
	"github.com/smbdgw/smbdgw/internal/wire"
)

// How long an open stays parked (MS-SMB2 3.3.5.9.10).
const (
	defaultDurableTime = 60 * time.Second
	longestDurableTime = 300 * time.Second
)

// durableTime is zero if the request asks for no durability.
func durableTime(m *smb2.CreateRequest) time.Duration {
	switch {
	case m.DurableV2 != nil && m.DurableV2.TimeoutMillis > 0:
		return min(time.Duration(m.DurableV2.TimeoutMillis)*time.Millisecond, longestDurableTime)
	case m.DurableV2 != nil || m.Durable:
		return defaultDurableTime
	}
	return 0
}

func (o *open) stateDurability(m *smb2.CreateRequest, response *smb2.CreateResponse) {
	if response.Durable = m.Durable; m.DurableV2 != nil {
		response.DurableV2 = &smb2.DurableV2{TimeoutMillis: uint32(o.durableFor.Milliseconds())}
	}
}

// cachesHandle reports whether a conflicting open would bring a break, by which
// a parked open can make way. It needs Server.mu.
func (o *open) cachesHandle() bool {
	if o.lease != nil {
		return o.lease.state&smb2.LeaseHandle != 0
	}
	return o.oplock.level == smb2.OplockBatch
}

// park keeps an open for its client's return, if it may be kept. It needs s.mu.
func (s *Server) park(o *open) bool {
	if s.stopped || o.durableFor == 0 || !o.cachesHandle() || o.owesAcknowledgement() {
		return false
	}
	if s.parked >= s.settings.Load().Limits.ParkedOpens {
		s.Observer.Limited(LimitParkedOpens)
		return false
	}
	o.detach()
	o.state = parked
	s.parked++
	var expiry *time.Timer
	expiry = time.AfterFunc(o.durableFor, func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		if o.expiry == expiry {
			s.discard(o)
		}
	})
	o.expiry = expiry
	return true
}

func (s *Server) unpark(o *open) {
	o.expiry.Stop()
	o.expiry = nil
	s.parked--
}

// reclaim gives a parked open back to its client (MS-SMB2 3.3.5.9.7, 3.3.5.9.12).
func (r *request) reclaim(m *smb2.CreateRequest) error {
	o, response, err := r.takeParked(m)
	if err != nil {
		return err
	}
	if response.Stat, err = currentStat(r.call(), o); err != nil {
		// The backend has lost the file; let the client open it afresh.
		r.use.end()
		r.server().CloseOpen(o.id)
		return ntstatus.ObjectNameNotFound
	}
	r.chain.open = o
	return r.reply(response)
}

func (r *request) takeParked(m *smb2.CreateRequest) (*open, *smb2.CreateResponse, error) {
	id := m.Reconnect
	if id == nil {
		id = &m.ReconnectV2.File
	}
	s := r.server()
	o := s.findParked(id.Persistent)
	if o != nil {
		o.awaitIdle() // the dead connection's writes come first
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if err := r.mayReclaim(o, m); err != nil {
		return nil, nil, err
	}
	r.resume(o)
	r.use.begin(o)
	response := &smb2.CreateResponse{File: o.fileID()}
	response.Action = fscc.Opened
	o.stateGrant(&response.OpenResult)
	return o, response, nil
}

func (s *Server) findParked(id uint64) *open {
	s.mu.Lock()
	defer s.mu.Unlock()
	if o := s.opens[id]; o != nil && o.state == parked {
		return o
	}
	return nil
}

func (r *request) mayReclaim(o *open, m *smb2.CreateRequest) error {
	switch {
	case o == nil || o.state != parked || o.share.Name != r.share.Name,
		m.ReconnectV2 != nil && m.ReconnectV2.CreateGUID != o.createGUID,
		(o.lease == nil) != (m.Lease == nil),
		o.lease != nil && (o.lease.key != m.Lease.Key || o.client.id.GUID != r.session.client.id.GUID):
		return ntstatus.ObjectNameNotFound
	case !o.owner.Same(r.session.identity.Load()):
		return ntstatus.AccessDenied
	case r.tree.disconnected:
		return ntstatus.NetworkNameDeleted
	}
	if name, _ := cleanPath(m.Name); o.lease != nil && !samePath(name, o.path) {
		return ntstatus.InvalidParameter
	}
	return nil
}

// resume attaches a parked open to the request's tree. It needs Server.mu.
func (r *request) resume(o *open) {
	r.server().unpark(o)
	o.attach(r.tree)
	o.mu.Lock()
	o.sequence = r.header.ChannelSequence
	o.mu.Unlock()
	r.holdBreaksOfOld(o)
}

// currentStat asks the backend afresh. A handle that may not read attributes still learns its size.
func currentStat(call vfs.Call, o *open) (fscc.Stat, error) {
	const enough = 64
	call.OnWait = nil
	if data, err := o.file.Query(call, smb2.Query{Type: fscc.InfoFile, Class: fscc.FileNetworkOpen, MaxOutput: enough}); err == nil {
		r := wire.NewReader(data)
		return fscc.ReadStat(&r), nil
	}
	data, err := o.file.Query(call, smb2.Query{Type: fscc.InfoFile, Class: fscc.FileStandard, MaxOutput: enough})
	stat, r := o.created.Stat, wire.NewReader(data)
	stat.AllocationSize, stat.Size = r.U64(), r.U64()
	return stat, err
}

// replayCreate answers a CREATE whose create GUID is that of an earlier one
// (MS-SMB2 3.3.5.9.10). With two nils it is a new open. It needs Server.mu.
func (r *request) replayCreate(o *open, m *smb2.CreateRequest) (*smb2.CreateResponse, error) {
	switch {
	case o == nil:
		return nil, nil
	case o.state == creating && r.replayed():
		return nil, ntstatus.FileNotAvailable
	case !r.replayed():
		return nil, ntstatus.DuplicateObjectID
	case o.used.Load(): // the client has had the first answer, so this is another open
		return nil, nil
	case o.share.Name != r.share.Name:
		return nil, ntstatus.DuplicateObjectID
	case m.Lease != nil && (o.lease == nil || o.lease.key != m.Lease.Key):
		return nil, ntstatus.AccessDenied
	case o.state == parked:
		r.resume(o)
	case o.tree != r.tree:
		return nil, ntstatus.DuplicateObjectID
	}
	response := &smb2.CreateResponse{OpenResult: o.created, File: o.fileID()}
	o.stateGrant(&response.OpenResult)
	if o.lease == nil { // like Windows, tell the client no more than it asks for now
		response.Oplock = min(response.Oplock, m.Oplock)
	}
	if o.durableFor > 0 && (o.lease != nil || response.Oplock == smb2.OplockBatch) {
		o.stateDurability(m, response)
	}
	r.chain.open = o
	return response, nil
}
