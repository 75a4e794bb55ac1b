package server

import (
	"errors"

	"github.com/smbdgw/smbdgw/internal/smb2"
	"github.com/smbdgw/smbdgw/internal/vfs"
)

const (
	// hurrySize is the largest READ that costs less than its hand-over to a worker.
	hurrySize = 16 << 10
	// maxUnhurried bounds the back-off of a connection whose READs keep missing, as a filer's always do.
	maxUnhurried = 127
)

var errNotCached = errors.New("the read would wait")

// hurry answers a small READ on the reader, if the backend has the data at
// hand. The answers to a run of them share one system call or wake-up. If it reports
// false, the exchange is as it was.
func (x *exchange) hurry() bool {
	c := x.conn
	if len(x.requests) != 1 || x.after != nil || x.requests[0].header.Command != smb2.Read {
		return false
	}
	r := &x.requests[0]
	var m smb2.ReadRequest
	if m.Decode(r.message) != nil || m.Length > hurrySize {
		return false
	}
	if c.unhurried > 0 {
		c.unhurried--
		return false
	}
	// On SMB Direct a reader that waits to send could keep the client from granting credits.
	if c.direct != nil && !c.direct.Ready() {
		return false
	}
	x.hurried = true
	defer func() {
		if x.hurried { // it is answered, or has panicked
			x.release()
		}
	}()
	err := r.dispatch()
	r.use.end()
	if errors.Is(err, errNotCached) {
		x.hurried, r.verified, r.at, x.unsent = false, true, 0, x.unsent[:0]
		x.out.reset()
		c.misses = min(2*c.misses+1, maxUnhurried)
		c.unhurried = c.misses / 2
		return false
	}
	c.misses = 0
	r.respond(err)
	x.out.batched = true
	x.flush()
	return true
}

func (r *request) readFile(file vfs.File, offset uint64) error {
	if !r.hurried {
		return file.Read(r.call(), offset, &r.sink)
	}
	if cached, ok := file.(vfs.CachedReader); ok && cached.ReadCached(offset, &r.sink) {
		return nil
	}
	return errNotCached
}
