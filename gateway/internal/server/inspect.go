package server

import (
	"cmp"
	"slices"

	"github.com/smbdgw/smbdgw/internal/smb2"
	"github.com/smbdgw/smbdgw/internal/vfs"
)

// Stats returns the server's gauges.
func (s *Server) Stats() Stats {
	s.mu.Lock()
	defer s.mu.Unlock()
	stats := Stats{Connections: map[string]int{}, Sessions: len(s.sessions), Opens: len(s.opens), Parked: s.parked}
	for c := range s.conns {
		stats.Connections[c.info.Transport]++
	}
	return stats
}

// Sessions lists the sessions, oldest first.
func (s *Server) Sessions() []SessionInfo {
	s.mu.Lock()
	list := make([]SessionInfo, 0, len(s.sessions))
	for _, ses := range s.sessions {
		list = append(list, ses.describe())
	}
	s.mu.Unlock()
	slices.SortFunc(list, func(a, b SessionInfo) int { return cmp.Compare(a.ID, b.ID) })
	for _, info := range list {
		slices.Sort(info.Shares)
		slices.SortFunc(info.Opens, func(a, b OpenInfo) int { return cmp.Compare(a.ID, b.ID) })
	}
	return list
}

func (ses *session) describe() SessionInfo {
	info := SessionInfo{
		ID: uint64(ses.id), User: ses.client.id.User, ClientGUID: ses.client.id.GUID, Since: ses.since,
		Dialect: ses.terms.dialect, Signing: ses.terms.signing, Cipher: ses.terms.cipher,
		Protection:  vfs.Protection(ses.protection.Load()),
		PlacedBytes: ses.placedBytes.Load(), InlineBytes: ses.inlineBytes.Load(),
		MultiChannel:    ses.terms.client.Capabilities&smb2.CapMultiChannel != 0,
		AskedInterfaces: ses.askedInterfaces.Load(),
	}
	for _, ch := range ses.channels {
		info.Channels = append(info.Channels, ChannelInfo{Info: ch.conn.info, RDMA: ch.conn.direct != nil})
	}
	for _, t := range ses.trees {
		if share := t.share.Load(); !share.isIPC() && !slices.Contains(info.Shares, share.Name) {
			info.Shares = append(info.Shares, share.Name)
		}
	}
	for _, o := range ses.opens {
		info.Opens = append(info.Opens, OpenInfo{
			ID: o.id, Share: o.share.Name, Path: o.path, Durable: o.durableFor > 0, Locks: int(o.locks.Load()),
		})
	}
	return info
}

// CloseSession ends a session and closes its files. It reports whether there was one.
func (s *Server) CloseSession(id uint64) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	ses := s.sessions[smb2.SessionID(id)]
	if ses != nil {
		s.endSession(ses, closeOpens)
	}
	return ses != nil
}

// CloseOpen closes an open, parked or not. It reports whether there was one.
func (s *Server) CloseOpen(id uint64) bool {
	s.mu.Lock()
	o := s.opens[id]
	if o == nil {
		s.mu.Unlock()
		return false
	}
	closed := s.discard(o)
	s.mu.Unlock()
	<-closed
	return true
}
