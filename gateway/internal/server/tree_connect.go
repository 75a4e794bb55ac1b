package server

import (
	"context"
	"fmt"
	"strings"

	"golang.org/x/sync/semaphore"

	"github.com/smbdgw/smbdgw/internal/fscc"
	"github.com/smbdgw/smbdgw/internal/ntstatus"
	"github.com/smbdgw/smbdgw/internal/smb2"
	"github.com/smbdgw/smbdgw/internal/vfs"
)

// treeConnect is MS-SMB2 3.3.5.7.
func (r *request) treeConnect() error {
	var m smb2.TreeConnectRequest
	if err := m.Decode(r.message); err != nil {
		return err
	}
	if r.conn.terms.dialect == smb2.Dialect311 && r.protection() == vfs.Plain {
		return r.hangUp("an unsigned TREE_CONNECT in SMB 3.1.1")
	}
	s, ses := r.server(), r.session
	name := m.Path[strings.LastIndexByte(m.Path, '\\')+1:]
	if r.share = s.settings.Load().share(name); r.share == nil {
		return fmt.Errorf("no share %q: %w", name, ntstatus.BadNetworkName)
	}
	user := ses.identity.Load()
	switch {
	case !r.share.admits(user):
		return r.deny("", "not among the share's users")
	case r.share.Encrypt && ses.sealer == nil:
		return r.deny("", "the share requires encryption, and the client offers none")
	}

	id := ses.client.id
	s.awaitLeavers(id.User, r.share)
	attached, err := r.share.Backend.Attach(r.call(), vfs.Client{
		ID: id, Identity: user, LeaseBreak: func(b smb2.LeaseBreak) { s.breakLease(id, b) },
	})
	if err != nil {
		return err
	}
	t, err := r.addTree(attached)
	if err != nil {
		attached.Detach()
		return err
	}
	r.header.TreeID, r.chain.tree = t.id, t.id
	return r.reply(r.share.describe())
}

func (r *request) addTree(attached vfs.Tree) (*tree, error) {
	s, ses := r.server(), r.session
	s.mu.Lock()
	defer s.mu.Unlock()
	share := s.settings.Load().successor(r.share, ses.identity.Load()) // a reload may have come between
	switch {
	case ses.ended:
		return nil, ntstatus.UserSessionDeleted
	case share == nil:
		return nil, ntstatus.BadNetworkName
	case len(ses.trees) >= r.conn.limits.Trees:
		return nil, r.conn.exceeded(LimitTrees)
	}
	t := &tree{
		session: ses, backend: &attachment{Tree: attached},
		memory: semaphore.NewWeighted(treeMemory), gone: make(chan struct{}),
	}
	for t.id == 0 || t.id == ^smb2.TreeID(0) || ses.trees[t.id] != nil {
		t.id = smb2.TreeID(s.newID())
	}
	t.ctx, t.cancel = context.WithCancel(context.Background())
	t.share.Store(share)
	t.backend.hold()
	ses.mu.Lock()
	defer ses.mu.Unlock()
	ses.trees[t.id] = t
	return t, nil
}

func (s *Share) describe() *smb2.TreeConnectResponse {
	response := &smb2.TreeConnectResponse{Type: smb2.ShareDisk, MaximalAccess: fscc.FileAll}
	if s.isIPC() {
		response.Type, response.Flags = smb2.SharePipe, smb2.ShareFlagNoCaching
	}
	if s.Encrypt {
		response.Flags |= smb2.ShareFlagEncrypt
	}
	if s.ReadOnly {
		response.MaximalAccess &^= modifyingAccess
	}
	return response
}

func (r *request) treeDisconnect() error {
	if err := (smb2.Empty{}).Decode(r.message); err != nil {
		return err
	}
	s := r.server()
	s.mu.Lock()
	s.disconnect(r.tree, closeOpens)
	s.mu.Unlock()
	<-r.tree.gone
	return r.reply(smb2.Empty{})
}
