package audit

import (
	"strings"
	"time"

	"github.com/smbdgw/smbdgw/gateway/internal/server"
	"github.com/smbdgw/smbdgw/internal/ntstatus"
)

// formatVersion changes only if a field changes its meaning or goes away.
const formatVersion = 1

// Record is one line of the audit log; docs/operations.md describes the fields.
type Record struct {
	Version   int       `json:"v"`
	Time      time.Time `json:"time"`
	Action    string    `json:"action"`
	OK        bool      `json:"ok"`
	Status    string    `json:"status,omitempty"`
	User      string    `json:"user,omitempty"`
	Client    string    `json:"client,omitempty"`
	Transport string    `json:"transport,omitempty"`
	Share     string    `json:"share,omitempty"`
	Path      string    `json:"path,omitempty"`
	Command   string    `json:"command,omitempty"`
	Target    string    `json:"target,omitempty"`
	Reason    string    `json:"reason,omitempty"`
	Lost      int       `json:"lost,omitempty"`
}

// The actions that do not come from the server.
const (
	ActionAdmin = "admin"
	actionLost  = "lost"
)

// Clients choose the text, so these bound what a record holds, in bytes.
const (
	maxName = 512
	maxText = 4096
)

func newRecord(action string, ok bool) Record {
	return Record{Version: formatVersion, Time: time.Now().UTC(), Action: action, OK: ok}
}

// Audit records what a client did. It never blocks.
func (t *Trail) Audit(e server.Event) {
	r := newRecord(string(e.Action), e.Status == ntstatus.Success && e.Action != server.ActionDenied)
	r.Status, r.Transport = e.Status.String(), e.Transport
	r.User, r.Share = clip(e.User, maxName), clip(e.Share, maxName)
	r.Path, r.Target, r.Reason = clip(e.Path, maxText), clip(e.Target, maxText), clip(e.Reason, maxText)
	if e.Client.IsValid() {
		r.Client = e.Client.String()
	}
	t.add(r)
}

// Admin records what an operator did, and how it ended. It never blocks.
func (t *Trail) Admin(command, target, who string, err error) {
	r := newRecord(ActionAdmin, err == nil)
	r.Command, r.Target, r.User = command, clip(target, maxText), who
	if err != nil {
		r.Reason = clip(err.Error(), maxText)
	}
	t.add(r)
}

func clip(text string, limit int) string {
	if len(text) <= limit {
		return text
	}
	return strings.ToValidUTF8(text[:limit], "") + "…"
}
