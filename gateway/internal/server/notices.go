package server

import (
	"sync"
	"sync/atomic"

	"github.com/smbdgw/smbdgw/internal/smb2"
)

// notice is a break on its way to a client.
type notice struct {
	body    smb2.Body
	session *session // nil for a lease
	sealed  bool
}

// notices queue a connection's breaks, so that a slow client delays no backend.
type notices struct {
	unsent  atomic.Int32
	sending sync.Mutex

	mu    sync.Mutex
	queue []notice
}

func (c *conn) notify(n notice) {
	q := &c.notices
	q.mu.Lock()
	defer q.mu.Unlock()
	q.unsent.Add(1)
	if q.queue = append(q.queue, n); len(q.queue) == 1 {
		c.server.running.Go(func() {
			defer c.containPanic()
			c.sendNotices()
		})
	}
}

func (q *notices) take() (batch []notice) {
	q.mu.Lock()
	defer q.mu.Unlock()
	batch, q.queue = q.queue, nil
	return batch
}

// sendNotices returns when the breaks queued so far have gone.
func (c *conn) sendNotices() {
	q := &c.notices
	if q.unsent.Load() == 0 {
		return
	}
	q.sending.Lock()
	defer q.sending.Unlock()
	for _, n := range q.take() {
		h := smb2.Header{Command: smb2.OplockBreak, Flags: smb2.FlagResponse, MessageID: smb2.Unsolicited}
		if n.session != nil {
			h.SessionID = n.session.id
		}
		var f frame
		f.reserve(usualResponse)
		if f.buffer = n.body.Append(h.Append(f.buffer)); n.sealed {
			f.seal(n.session.sealer, n.session.id)
		}
		c.transmit(&f)
		q.unsent.Add(-1)
	}
}
