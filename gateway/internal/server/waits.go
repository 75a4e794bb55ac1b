package server

import (
	"context"
	"sync"

	"github.com/smbdgw/smbdgw/internal/ntstatus"
	"github.com/smbdgw/smbdgw/internal/smb2"
)

// wait is the state of a request that may have to wait, and can be cancelled.
type wait struct {
	ctx     context.Context // nil for a command that never waits
	cancel  context.CancelFunc
	begun   bool
	slots   int         // taken of Limits.Pending
	unhook  func() bool // undoes the tie to the tree's end
	refusal error       // why the server itself cancelled it
	async   bool        // it has an interim response
	interim bool        // which is being sent now
}

// waits are a connection's cancellable requests. A request's AsyncID is its MessageID.
type waits struct {
	mu               sync.Mutex
	byID             map[smb2.MessageID]cancellable
	barriers         map[smb2.TreeID]*barrier
	files            map[smb2.FileID]fileUse
	pending, watches int
	abandoned        bool
}

type cancellable struct {
	cancel  context.CancelFunc
	command smb2.Command
}

func mayWait(command smb2.Command) bool {
	switch command {
	case smb2.Create, smb2.Lock, smb2.ChangeNotify, smb2.SetInfo, smb2.Ioctl:
		return true
	}
	return false
}

// enter registers an exchange in the order of arrival, so that a CANCEL finds it.
func (w *waits) enter(x *exchange) {
	if len(x.requests) == 0 {
		return
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.byID == nil {
		w.byID, w.barriers = map[smb2.MessageID]cancellable{}, map[smb2.TreeID]*barrier{}
		w.files = map[smb2.FileID]fileUse{}
	}
	for i := range x.requests {
		if r := &x.requests[i]; mayWait(r.header.Command) {
			r.wait.ctx, r.wait.cancel = context.WithCancel(context.Background())
			w.byID[r.header.MessageID] = cancellable{r.wait.cancel, r.header.Command}
			if w.abandoned {
				r.wait.cancel()
			}
		}
	}
	w.order(x)
}

// count adds a request to those that wait, within the limits. One that holds
// much memory counts as several.
func (w *waits) count(r *request) error {
	const slotSize = 4 << 10
	slots := 1 + len(r.in.B)/slotSize
	if len(r.rest) > 0 { // the responses so far wait too
		slots += len(r.out.buffer) / slotSize
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	watch := r.header.Command == smb2.ChangeNotify
	switch c := r.conn; {
	case w.pending+slots > c.limits.Pending:
		return c.exceeded(LimitPending)
	case watch && w.watches >= c.limits.Watches:
		return c.exceeded(LimitWatches)
	case watch:
		w.watches++
	}
	w.pending += slots
	r.wait.slots = slots
	return nil
}

func (w *waits) leave(r *request) {
	if r.wait.ctx == nil {
		return
	}
	r.wait.cancel()
	if r.wait.unhook != nil {
		r.wait.unhook()
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	delete(w.byID, r.header.MessageID)
	if r.wait.slots > 0 {
		if w.pending -= r.wait.slots; r.header.Command == smb2.ChangeNotify {
			w.watches--
		}
	}
}

// abandon cancels the requests of an ended connection. A CREATE goes on until
// its tree ends, because the client may replay it on another channel.
func (w *waits) abandon() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.abandoned = true
	for _, request := range w.byID {
		if request.command != smb2.Create {
			request.cancel()
		}
	}
}

// beginWait is called by a backend that has queued the request (MS-SMB2 3.3.4.2).
func (r *request) beginWait() {
	if r.wait.begun {
		return
	}
	r.wait.begun = true
	r.conn.relieve(r.turn)
	r.answered()
	r.use.end()
	if r.onWait != nil {
		r.onWait()
	}
	defer r.yield()
	r.wait.unhook = context.AfterFunc(r.tree.ctx, r.wait.cancel)
	r.wait.refusal = r.conn.waits.count(r)
	if r.wait.refusal == nil && len(r.rest) > 0 && r.header.Command == smb2.ChangeNotify {
		r.wait.refusal = ntstatus.InternalError // it would hold up the rest for good; Windows says the same
	}
	if r.wait.refusal != nil {
		r.wait.cancel()
	} else if len(r.rest) == 0 {
		r.sendInterim()
	}
}

func (r *request) sendInterim() {
	r.wait.async, r.wait.interim = true, true
	r.replyError(ntstatus.Pending)
	r.writeHeader(ntstatus.Pending)
	r.flush()
	r.wait.interim = false
}

// cancelTarget serves a CANCEL, which has no response (MS-SMB2 3.3.5.16).
func (r *request) cancelTarget() {
	if ch := r.conn.channel(r.header.SessionID); ch != nil && r.sealedBy == nil && r.signed() && !ch.signer.Verify(r.message) {
		return
	}
	id := r.header.MessageID
	if r.header.Flags&smb2.FlagAsync != 0 {
		id = smb2.MessageID(r.header.AsyncID)
	}
	w := &r.conn.waits
	w.mu.Lock()
	defer w.mu.Unlock()
	if target, ok := w.byID[id]; ok {
		target.cancel()
	}
}
