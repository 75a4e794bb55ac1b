package server

import (
	"github.com/smbdgw/smbdgw/internal/smb2"
	"github.com/smbdgw/smbdgw/internal/vfs"
)

// breakLease is called by a backend (MS-SMB2 3.3.4.7).
func (s *Server) breakLease(id vfs.ClientID, b smb2.LeaseBreak) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if c := s.clients[id]; c != nil && c.leases[b.Key] != nil {
		l := c.leases[b.Key]
		l.held = append(l.held, b)
		s.deliverLeaseBreaks(c, l)
	}
}

func (s *Server) deliverLeaseBreaks(c *client, l *lease) {
	if l.granting > 0 || !l.known() {
		return
	}
	for _, b := range l.held {
		if l.granted.V2 {
			l.granted.Epoch = b.Epoch
		}
		if b.AckRequired {
			l.owed = &b
		} else {
			l.state, l.owed = b.To, nil
		}
		s.sendLeaseBreak(c, l, b)
	}
	l.held = nil
}

// sendLeaseBreak closes the parked opens that stand in the way: all of them, if
// handle caching goes or nobody is there to answer.
func (s *Server) sendLeaseBreak(c *client, l *lease, b smb2.LeaseBreak) {
	present := l.find(attached) != nil
	if b.To&smb2.LeaseHandle == 0 || !present {
		for o := l.find(parked); o != nil; o = l.find(parked) {
			s.discard(o)
		}
	}
	if !present {
		return
	}
	// A lease belongs to the client, so its oldest connection is told.
	for _, ses := range c.sessions {
		if len(ses.channels) > 0 {
			l.sentOn = ses.channels[0].conn
			l.sentOn.notify(notice{body: &b})
			return
		}
	}
}

// breakOplock is called by a backend (MS-SMB2 3.3.4.6).
func (s *Server) breakOplock(o *open, to smb2.OplockLevel) {
	s.mu.Lock()
	defer s.mu.Unlock()
	o.oplock.held = append(o.oplock.held, to)
	s.deliverOplockBreaks(o)
}

func (s *Server) deliverOplockBreaks(o *open) {
	if o.oplock.granting {
		return
	}
	for _, to := range o.oplock.held {
		if o.oplock.level > smb2.OplockLevelII {
			o.oplock.owed = &to
		} else {
			o.oplock.level = to
		}
		s.sendOplockBreak(o, to)
	}
	o.oplock.held = nil
}

func (s *Server) sendOplockBreak(o *open, to smb2.OplockLevel) {
	switch o.state {
	case parked:
		s.discard(o)
	case attached:
		ses := o.tree.session
		n := notice{body: &smb2.OplockChange{Level: to, File: o.fileID()}, session: ses}
		n.sealed = ses.sealer != nil && (ses.mustSeal || o.tree.share.Load().Encrypt)
		o.oplock.sentOn = ses.channels[0].conn
		o.oplock.sentOn.notify(n)
	}
}

// resendBreaks repeats the unanswered breaks that went out on a lost connection.
func (s *Server) resendBreaks(ses *session, lost *conn) {
	for _, l := range ses.client.leases {
		if l.owed != nil && l.sentOn == lost {
			s.sendLeaseBreak(ses.client, l, *l.owed)
		}
	}
	for _, o := range ses.opens {
		if o.oplock.owed != nil && o.oplock.sentOn == lost {
			s.sendOplockBreak(o, *o.oplock.owed)
		}
	}
}
