package filer

import (
	"bytes"
	"encoding/binary"
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/smbdgw/smbdgw/internal/harness"
	"github.com/smbdgw/smbdgw/internal/ntstatus"
	"github.com/smbdgw/smbdgw/internal/smbclient"
)

var (
	faultCount = flag.Int("faults", 10, "how many faults TestSeededFaults causes in each of its chains")
	faultSeed  = flag.Uint64("seed", 1, "the seed of their order")
)

const (
	writers  = 3
	slots    = 4 // written at once
	slotSize = 32 << 10
)

// A writer overwrites the slots of a file with rising versions. It never sends
// a version twice, so a late write shows on the filer's disk as a step back.
type writer struct {
	*client
	id, files int
	file      *handle // nil once it is lost
	name      string
	version   uint64
	acked     [slots]uint64
	rounds    atomic.Int64 // in which every write was acknowledged
}

func content(version uint64) []byte {
	return bytes.Repeat(binary.LittleEndian.AppendUint64(nil, version), slotSize/8)
}

// audit reads the filer's disk. No part of a slot may be older than its last
// acknowledged write, or be something that was never written.
func (w *writer) audit() error {
	stored, err := os.ReadFile(filepath.Join(w.data, w.name))
	if err != nil {
		return err
	}
	for slot, acked := range w.acked {
		for at := slot * slotSize; acked > 0 && at < (slot+1)*slotSize; at += 512 {
			if at+8 > len(stored) {
				return fmt.Errorf("%s ends at %d, before the acknowledged slot %d", w.name, len(stored), slot)
			}
			if found := binary.LittleEndian.Uint64(stored[at:]); found < acked || found > w.version {
				return fmt.Errorf("%s holds version %d at %d, after %d was acknowledged", w.name, found, at, acked)
			}
		}
	}
	return nil
}

// mend does what a client would, and reports whether there is an open to write to.
func (w *writer) mend() bool {
	if w.tree.Session.Err() != nil {
		if w.connect() != nil {
			return false
		}
		if w.file != nil {
			if err := w.reclaim(w.file); errors.Is(err, smbclient.ErrLost) {
				return false
			} else if err != nil {
				w.file = nil
			}
		}
	}
	if w.file == nil {
		w.files++
		name := fmt.Sprint(w.id, "-", w.files)
		request := durableOpen(name)
		request.DurableV2.TimeoutMillis = 20_000 // what an open whose reply was lost stays for
		if file, err := w.open(request); err == nil {
			w.file, w.name, w.acked = file, name, [slots]uint64{}
		}
	}
	return w.file != nil
}

func (w *writer) round() error {
	if !w.mend() {
		time.Sleep(10 * time.Millisecond)
		return nil
	}
	w.version++
	data := content(w.version)
	var results [slots]error
	var running sync.WaitGroup
	for slot := range slots {
		running.Go(func() {
			if results[slot] = w.file.Write(ctx, uint64(slot*slotSize), data, 0); results[slot] == nil {
				w.acked[slot] = w.version
			}
		})
	}
	running.Wait()
	switch err := errors.Join(results[:]...); {
	case err == nil:
		w.rounds.Add(1)
	case errors.Is(err, smbclient.ErrLost):
	case errors.Is(err, ntstatus.LostWritebehindData), errors.Is(err, ntstatus.FileForcedClosed):
		_, _ = w.file.Close(ctx, false)
		w.file = nil
	default:
		return err
	}
	return w.audit()
}

// leave closes the writer's file, and its connection.
func (w *writer) leave() error {
	if w.mend() {
		_, _ = w.file.Close(ctx, false)
	}
	w.hangUp()
	return w.audit()
}

// holdings are what a gateway must give back.
type holdings struct{ goroutines, descriptors, mappings int }

func holdingsOf(g *harness.Gateway) holdings {
	maps, _ := os.ReadFile(fmt.Sprintf("/proc/%d/maps", g.PID()))
	return holdings{int(g.Metrics().Sum("go_goroutines")), g.Usage().Descriptors, strings.Count(string(maps), "memfd:")}
}

func (h holdings) within(limit holdings) bool {
	return h.goroutines <= limit.goroutines && h.descriptors <= limit.descriptors && h.mappings <= limit.mappings
}

func TestSeededFaults(t *testing.T) {
	t.Run("gateway over TCP", func(t *testing.T) { causeFaults(t, startChain(t, "tcp")) })
	t.Run("gateway over iWARP", func(t *testing.T) { causeFaults(t, startChain(t, "iwarp")) })
	t.Run("Samba", func(t *testing.T) { causeFaults(t, startSambaChain(t)) })
}

func causeFaults(t *testing.T, chain *chain) {
	edge := chain.edge
	harness.Eventually(t, "the first probe", func() bool { return edge.Metrics().Sum("smbdgw_filer_up") == 1 })
	atFirst := holdingsOf(edge)

	var all []*writer
	var stop atomic.Bool
	var running sync.WaitGroup
	finish := func() {
		stop.Store(true)
		running.Wait()
	}
	defer finish()
	for id := range writers {
		w := &writer{client: chain.client("iwarp").mustConnect(), id: id}
		all = append(all, w)
		running.Go(func() {
			var err error
			for err == nil && !stop.Load() {
				err = w.round()
			}
			if err = errors.Join(err, w.leave()); err != nil {
				t.Error(err)
			}
		})
	}
	awaitProgress := func() {
		for _, w := range all {
			before := w.rounds.Load()
			harness.Eventually(t, "a writer to get on", func() bool { return w.rounds.Load() > before+1 || t.Failed() })
		}
	}

	// Each hand holds every kind of fault, in an order that the seed decides.
	hand := []func(){
		func() { edge.SignalPlugin("iwarp", syscall.SIGKILL) }, chain.restart,
		chain.relay.Cut, chain.relay.Cut, func() { // with writes and their answers on the way
			chain.relay.SetDelay(5 * time.Millisecond)
			awaitProgress()
			chain.relay.Cut()
			chain.relay.SetDelay(0)
		},
	}
	random := rand.New(rand.NewPCG(*faultSeed, 0))
	awaitProgress()
	for i := 0; i < *faultCount && !t.Failed(); i++ {
		if i%len(hand) == 0 {
			random.Shuffle(len(hand), func(a, b int) { hand[a], hand[b] = hand[b], hand[a] })
		}
		hand[i%len(hand)]()
		awaitProgress()
	}
	finish()
	for _, w := range all {
		t.Logf("writer %d: %d rounds, %d opens", w.id, w.rounds.Load(), w.files)
	}
	now := holdingsOf(edge)
	defer func() {
		if t.Logf("the gateway held %+v at first, and %+v at last", atFirst, now); !now.within(atFirst) {
			edge.Signal(syscall.SIGQUIT) // puts its goroutines into the log
			_ = edge.Wait(t)
		}
	}()
	harness.Eventually(t, "the gateway to give everything back", func() bool { now = holdingsOf(edge); return now.within(atFirst) })
}
