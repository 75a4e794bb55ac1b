package smbclient

import (
	"context"
	"fmt"
	"time"

	"github.com/smbdgw/smbdgw/internal/smb2"
)

// The watchdog counts in ticks, so that requests need not read the clock.
const (
	ticksPerTimeout = 8
	echoTicks       = ticksPerTimeout / 2
	stallTicks      = 2 * ticksPerTimeout
)

// watchdog ends a connection whose server hangs. It ticks only while a reply
// is owed. The connection's mutex guards it.
type watchdog struct {
	timer   *time.Timer
	ticking bool
	silence int // ticks since the last message
}

func (w *watchdog) stop() {
	if w.timer != nil {
		w.timer.Stop()
	}
}

func (c *Conn) armWatchdog() {
	w, period := &c.watchdog, c.options.Timeout/ticksPerTimeout
	if w.ticking || period <= 0 {
		return
	}
	if w.ticking = true; w.timer == nil {
		w.timer = time.AfterFunc(period, c.tick)
	} else {
		w.timer.Reset(period)
	}
}

func (c *Conn) tick() {
	switch echo, err := c.age(); {
	case err != nil:
		_ = c.fail(err)
	case echo:
		_ = c.Do(context.Background(), &Call{Command: smb2.Echo, Request: smb2.Empty{}})
	}
}

func (c *Conn) age() (echo bool, err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	w := &c.watchdog
	if w.ticking = false; len(c.pending) == 0 || c.err != nil {
		return false, nil
	}
	if w.silence++; w.silence > ticksPerTimeout {
		return false, fmt.Errorf("no reply for %v", c.options.Timeout)
	}
	for _, call := range c.pending {
		if call.age++; call.age > stallTicks && !call.exchange.mayWait() {
			return false, fmt.Errorf("%w: %v, after %v", ErrStalled, call.Command, 2*c.options.Timeout)
		}
	}
	c.armWatchdog()
	return w.silence == echoTicks && c.Server.Dialect != 0, nil
}

// mayWait reports whether the server has said that it is working on something
// that can rightly take any time, unlike the reading or writing of a file.
func (x *exchange) mayWait() bool {
	for _, call := range x.calls {
		if call.async && (x.pipe || call.Command != smb2.Read && call.Command != smb2.Write) {
			return true
		}
	}
	return false
}
