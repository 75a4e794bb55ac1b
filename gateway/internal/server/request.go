package server

import (
	"context"
	"fmt"

	"github.com/smbdgw/smbdgw/internal/ntstatus"
	"github.com/smbdgw/smbdgw/internal/protect"
	"github.com/smbdgw/smbdgw/internal/smb2"
	"github.com/smbdgw/smbdgw/internal/vfs"
)

// request is one command on its way through the server.
type request struct {
	*exchange
	header  smb2.Header
	message []byte
	rest    []request // the requests behind it in its compound

	// What the checks before the handler found.
	verified bool
	session  *session
	signer   *protect.Signer // of the response; nil for none
	tree     *tree
	share    *Share

	use  use       // its hold on an open
	step *vfs.Step // if the backend may have run it along with a CREATE
	wait wait

	at        int                  // where its response starts in out; zero before there is one
	onEncoded func(message []byte) // sees the response as it will be sent
	onWait    func()
	onSent    func() // also runs if the response could not be sent
}

// uncancelled is the context of calls that always run to their end.
var uncancelled = context.Background()

func (r *request) server() *Server { return r.conn.server }

func (r *request) related() bool { return r.header.Flags&smb2.FlagRelated != 0 }

func (r *request) signed() bool { return r.header.Flags&smb2.FlagSigned != 0 }

func (r *request) replayed() bool {
	return r.header.Flags&smb2.FlagReplay != 0 && r.conn.terms.dialect >= smb2.Dialect300
}

// charge is the number of message IDs that the request takes.
func (r *request) charge() uint16 {
	if r.conn.terms.dialect <= smb2.Dialect202 || !r.conn.terms.settled() {
		return 1
	}
	return max(r.header.CreditCharge, 1)
}

// checkSize applies the negotiated size and the credit charge to a payload (MS-SMB2 3.3.5.2.5).
func (r *request) checkSize(size uint32) error {
	if size > r.conn.terms.transferSize {
		r.server().Observer.Limited(LimitTransferSize)
		return ntstatus.InvalidParameter
	}
	if smb2.Charge(int(size)) > r.charge() {
		return ntstatus.InvalidParameter
	}
	return nil
}

func (r *request) protection() vfs.Protection {
	switch {
	case r.sealedBy != nil:
		return vfs.Sealed
	case r.signed():
		return vfs.Signed
	}
	return vfs.Plain
}

// call is the backend's view of the request.
func (r *request) call() vfs.Call {
	if r.wait.ctx == nil {
		return vfs.Call{Context: uncancelled, Protection: r.protection()}
	}
	return vfs.Call{Context: r.wait.ctx, Protection: r.protection(), OnWait: r.beginWait}
}

// audit records an act of this request.
func (r *request) audit(event Event) {
	event.Client, event.Transport = r.conn.info.Remote, r.conn.info.Transport
	if r.session != nil && event.User == "" {
		event.User = r.session.client.id.User
	}
	if r.share != nil {
		event.Share = r.share.Name
	}
	r.server().Observer.Audit(event)
}

// deny records a refusal by the gateway's own rules, and returns its error.
func (r *request) deny(path, reason string) error {
	r.audit(Event{Action: ActionDenied, Status: ntstatus.AccessDenied, Path: path, Reason: reason})
	return fmt.Errorf("%s: %w", reason, ntstatus.AccessDenied)
}

// hangUp ends the connection over a request that the protocol does not let it survive.
func (r *request) hangUp(reason string) error {
	err := fmt.Errorf("%s: %w", reason, ntstatus.AccessDenied)
	r.conn.cancel(err)
	return err
}

func (r *request) release() {
	r.use.end()
	r.sent()
	r.conn.waits.leave(r)
}

func (r *request) sent() {
	if run := r.onSent; run != nil {
		r.onSent = nil
		run()
	}
}
