package pluginhost

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/smbdgw/smbdgw/internal/pluginwire/pb"
)

// Patience is counted in heartbeats, not read from the clock: a ticker drops the
// ticks that the gateway sleeps through, so a pause of the whole machine is not
// held against the program.
const (
	freezeBeats   = 5                // in one FreezeLimit
	starvedBeats  = 10 * freezeBeats // for a program that wants to run and gets no CPU
	slowCallBeats = 15 * freezeBeats // for a registration or a close, which may be slow
	sweepBeats    = freezeBeats      // between looks for idle memory, and between descriptions
)

// watch runs the heartbeat and the housekeeping until the process is done.
func (p *Process) watch() {
	interval := max(p.config.FreezeLimit/freezeBeats, time.Millisecond)
	ticker := time.NewTicker(interval)
	defer ticker.Stop()
	ask, answered := make(chan struct{}, 1), make(chan struct{}, 1)
	go p.heartbeat(ask, answered)
	defer close(ask)

	ask <- struct{}{}
	for beat, missed := 1, 0; ; beat++ {
		select {
		case <-p.ctx.Done():
			for _, c := range p.connections() {
				c.lose(p.Err())
			}
			return
		case <-ticker.C:
		}
		select {
		case <-answered:
			missed = 0
			ask <- struct{}{}
		default:
			if missed++; missed >= starvedBeats || missed >= freezeBeats && !starved(p.PID()) {
				p.fail(fmt.Errorf("it froze: no heartbeat for %v", time.Duration(missed)*interval))
			}
		}
		if beat%sweepBeats == 0 {
			p.Refresh()
			for _, c := range p.connections() {
				c.sweep()
			}
		}
	}
}

func (p *Process) heartbeat(ask <-chan struct{}, answered chan<- struct{}) {
	for range ask {
		pulse, err := p.control.Heartbeat(p.ctx, &pb.Empty{})
		switch {
		case err != nil:
			p.failSoon(fmt.Errorf("its heartbeat failed: %w", err))
		case pulse.GetLoopStalled() > freezeBeats:
			p.fail(fmt.Errorf("a data loop has been stuck for %v", p.config.FreezeLimit))
		case pulse.GetCallStalled() > slowCallBeats:
			p.fail(fmt.Errorf("a call to its provider has been stuck for %v", p.config.FreezeLimit*slowCallBeats/freezeBeats))
		default:
			answered <- struct{}{}
		}
	}
}

// starved reports whether a silent process is waiting for a CPU or for a page,
// as on an overloaded machine, rather than stopped or asleep.
func starved(pid int) bool {
	threads, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/stat", pid))
	waiting := false
	for _, path := range threads {
		stat, _ := os.ReadFile(path)
		// The state follows the name, which may hold parentheses itself.
		if at := bytes.LastIndexByte(stat, ')') + 2; at > 1 && at < len(stat) {
			switch stat[at] {
			case 'T', 't':
				return false
			case 'R', 'D':
				waiting = true
			}
		}
	}
	return waiting
}
