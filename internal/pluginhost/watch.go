package pluginhost

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"strings"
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
			if missed++; frozen(missed, threadStates(p.PID()), schedulingDelay() > interval/20) {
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

// frozen judges a program that has missed so many heartbeats. On an overloaded
// machine it may only be waiting for a CPU or a page, or the gateway may be too
// busy to read its answer; killing it would add to the load.
func frozen(missed int, threadStates string, gatewayLags bool) bool {
	stopped, waiting := strings.ContainsAny(threadStates, "Tt"), strings.ContainsAny(threadStates, "RD")
	if !stopped && (waiting || gatewayLags) {
		return missed >= starvedBeats
	}
	return missed >= freezeBeats
}

// threadStates returns a letter for each thread, as in proc_pid_stat(5).
func threadStates(pid int) string {
	threads, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/stat", pid))
	var states []byte
	for _, path := range threads {
		stat, _ := os.ReadFile(path)
		// The state follows the name, which may hold parentheses itself.
		if at := bytes.LastIndexByte(stat, ')') + 2; at > 1 && at < len(stat) {
			states = append(states, stat[at])
		}
	}
	return string(states)
}

// schedulingDelay returns how long a goroutine now waits for its turn.
func schedulingDelay() time.Duration {
	start := time.Now()
	runtime.Gosched()
	return time.Since(start)
}
