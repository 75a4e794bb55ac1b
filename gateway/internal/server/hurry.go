package server

import (
	"errors"

	"github.com/smbdgw/smbdgw/internal/smb2"
	"github.com/smbdgw/smbdgw/internal/vfs"
)

// hurrySize is the largest READ that costs less than its hand-over to a worker.
const hurrySize = 16 << 10

var errNotCached = errors.New("the read would wait")

// hurry answers a small READ on the reader, if the backend has the data at
// hand. The answers to a run of them share one system call. If it reports
// false, the exchange is as it was.
func (x *exchange) hurry() bool {
	// On SMB Direct a reader that waits to send could keep the client from granting credits.
	if x.conn.direct != nil || len(x.requests) != 1 || x.after != nil || x.requests[0].header.Command != smb2.Read {
		return false
	}
	r := &x.requests[0]
	var m smb2.ReadRequest
	if m.Decode(r.message) != nil || m.Channel != smb2.ChannelNone || m.Length > hurrySize {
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
		return false
	}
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
