package server

import (
	"time"

	"github.com/smbdgw/smbdgw/internal/smb2"
)

// slowFlush is when a FLUSH gets an interim response. Without one, Windows
// gives up after a minute, which a filer with much to write can need.
const slowFlush = time.Second

// flushFile is MS-SMB2 3.3.5.11.
func (r *request) flushFile() error {
	var m smb2.FlushRequest
	if err := m.Decode(r.message); err != nil {
		return err
	}
	o, err := r.findOpen(m.File)
	if err != nil {
		return err
	}
	if err := r.withInterim(func() error { return o.file.Flush(r.call()) }); err != nil {
		return err
	}
	return r.reply(smb2.Empty{})
}

// withInterim runs work that leaves the request's response alone, and sends an
// interim response if it takes long.
func (r *request) withInterim(work func() error) error {
	if len(r.rest) == 0 {
		sent := make(chan struct{})
		timer := time.AfterFunc(slowFlush, func() {
			defer close(sent)
			defer r.conn.containPanic()
			r.sendInterim()
		})
		defer func() {
			if !timer.Stop() {
				<-sent
			}
		}()
	}
	return work()
}
