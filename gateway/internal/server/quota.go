package server

import (
	"golang.org/x/sync/semaphore"

	"github.com/smbdgw/smbdgw/internal/smb2"
)

// treeMemory bounds the READ buffers and arena loans that one tree holds at a
// time. It is less than a connection's arena, so that a hung filer holds back no other share.
const treeMemory = 40 << 20

// quota is an exchange's part of a tree's memory.
type quota struct {
	from *semaphore.Weighted
	size int64
}

// takeQuota waits for room. A compound takes all of its part at its first
// transfer: to wait while holding some could deadlock.
func (r *request) takeQuota() error {
	if r.quota.from != nil {
		return nil
	}
	size := min(r.exchange.charge()*smb2.CreditSize, treeMemory)
	if err := r.tree.memory.Acquire(r.conn.ctx, size); err != nil {
		return err
	}
	r.quota = quota{r.tree.memory, size}
	return nil
}

func (q *quota) release() {
	if q.from != nil {
		q.from.Release(q.size)
	}
	*q = quota{}
}
