package server

import (
	"fmt"
	"time"

	"github.com/smbdgw/smbdgw/internal/ntstatus"
	"github.com/smbdgw/smbdgw/internal/smb2"
)

// scope is what must exist before a command can run.
type scope uint8

const (
	needsNothing scope = iota
	needsSession
	needsTree
)

type command struct {
	handle func(*request) error
	scope  scope
	// expired is set if a session whose ticket has run out may still do it (MS-SMB2 3.3.5.2.9).
	expired bool
}

// commands has no row for NEGOTIATE and CANCEL, which the reader serves itself.
var commands = [smb2.CommandCount]command{
	smb2.SessionSetup:   {handle: (*request).sessionSetup, expired: true},
	smb2.Echo:           {handle: (*request).echo, expired: true},
	smb2.Logoff:         {handle: (*request).logoff, scope: needsSession, expired: true},
	smb2.TreeConnect:    {handle: (*request).treeConnect, scope: needsSession},
	smb2.OplockBreak:    {handle: (*request).acknowledgeBreak, scope: needsSession},
	smb2.TreeDisconnect: {handle: (*request).treeDisconnect, scope: needsTree},
	smb2.Create:         {handle: (*request).create, scope: needsTree},
	smb2.Close:          {handle: (*request).close, scope: needsTree, expired: true},
	smb2.Flush:          {handle: (*request).flushFile, scope: needsTree},
	smb2.Read:           {handle: (*request).read, scope: needsTree},
	smb2.Write:          {handle: (*request).write, scope: needsTree},
	smb2.Lock:           {handle: (*request).lock, scope: needsTree, expired: true},
	smb2.Ioctl:          {handle: (*request).ioctl, scope: needsTree},
	smb2.QueryDirectory: {handle: (*request).queryDirectory, scope: needsTree},
	smb2.ChangeNotify:   {handle: (*request).changeNotify, scope: needsTree},
	smb2.QueryInfo:      {handle: (*request).queryInfo, scope: needsTree},
	smb2.SetInfo:        {handle: (*request).setInfo, scope: needsTree},
}

// serve checks a request, runs it and adds its response to the exchange.
func (r *request) serve() {
	err := r.dispatch()
	r.use.end()
	if r.header.Command == smb2.Create {
		r.chain.createErr = err
	}
	r.respond(err)
}

func (r *request) dispatch() error {
	if err := r.inherit(); err != nil {
		return err
	}
	if err := r.authenticate(); err != nil {
		return err
	}
	if r.header.Command >= smb2.CommandCount {
		return ntstatus.InvalidParameter
	}
	if r.step != nil && r.step.Done {
		return r.answerStep()
	}
	command := commands[r.header.Command]
	if command.scope >= needsSession && r.session == nil {
		return ntstatus.UserSessionDeleted
	}
	if r.session != nil && !command.expired && r.session.expired(r.arrived) {
		return ntstatus.NetworkSessionExpired
	}
	if command.scope == needsTree {
		if err := r.findTree(); err != nil {
			return err
		}
	}
	return command.handle(r)
}

// inherit gives a related request the session and tree of the one before it.
func (r *request) inherit() error {
	if !r.related() {
		r.chain = chain{tree: r.header.TreeID}
		return nil
	}
	if r.chain.session == 0 {
		// Check the signature all the same, so that the refusal can be signed.
		_ = r.authenticate()
		r.chain.session = 0
		return ntstatus.InvalidParameter
	}
	r.header.SessionID, r.header.TreeID = r.chain.session, r.chain.tree
	return nil
}

// authenticate finds the request's session, if it has one here, and checks that
// the request is protected as that session demands (MS-SMB2 3.3.5.2.4, 3.3.5.2.9).
func (r *request) authenticate() error {
	if r.sealedBy != nil && r.sealedBy.id != r.header.SessionID {
		r.chain.session = 0
		return ntstatus.UserSessionDeleted
	}
	ch := r.conn.channel(r.header.SessionID)
	if ch == nil {
		return nil
	}
	r.session, r.chain.session = ch.session, ch.session.id
	if r.sealedBy != nil {
		return nil
	}
	if r.signed() {
		if !r.verified && !ch.signer.Verify(r.message) {
			return r.deny("", "wrong signature")
		}
		r.signer = ch.signer
	}
	switch {
	case r.session.mustSeal && r.header.Command != smb2.SessionSetup:
		return r.deny("", "the session requires encryption")
	case r.session.mustSign && !r.signed():
		r.signer = ch.signer
		return r.deny("", "the session requires signing")
	}
	return nil
}

func (r *request) findTree() error {
	if r.tree = r.session.tree(r.header.TreeID); r.tree == nil {
		return ntstatus.NetworkNameDeleted
	}
	r.share = r.tree.share.Load()
	if r.share.Encrypt && r.sealedBy == nil {
		return r.deny("", "the share requires encryption")
	}
	if protection := uint32(r.protection()); r.header.Command != smb2.Ioctl && r.session.protection.Load() != protection {
		r.session.protection.Store(protection)
	}
	return nil
}

func (ses *session) expired(now time.Time) bool {
	expires := ses.identity.Load().Expires
	return !expires.IsZero() && now.After(expires)
}

func (r *request) echo() error {
	if err := (smb2.Empty{}).Decode(r.message); err != nil {
		return fmt.Errorf("ECHO: %w", err)
	}
	return r.reply(smb2.Empty{})
}
