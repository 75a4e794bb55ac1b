package supervisor

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/smbdgw/smbdgw/internal/pluginhost"
)

// move is the part of a change that concerns one transport.
type move struct {
	slot  *slot
	to    *setup         // nil to remove the transport
	fresh bool           // it takes a new process, not just other addresses
	drain *time.Duration // when to cut the old process's connections

	started *pluginhost.Process // if fresh
	from    *setup              // these two are read under slot.moving
	old     *pluginhost.Process // nil if the transport is new or down
}

// Apply makes these the transports, all or nothing. One whose Spec has not
// changed is not touched, and other addresses need no new process. A process that
// is replaced or removed goes on carrying its connections until they end.
func (s *Supervisor) Apply(ctx context.Context, specs []Spec) error {
	s.changing.Lock()
	defer s.changing.Unlock()
	named := map[*slot]bool{}
	var moves []*move
	for _, spec := range specs {
		t := s.slot(spec.Name)
		if named[t] {
			return fmt.Errorf("transport %s is given twice", spec.Name)
		}
		named[t] = true
		if m := t.plan(spec); m != nil {
			moves = append(moves, m)
		}
	}
	for _, t := range s.sortedSlots() {
		if from, _, _ := t.state(); from != nil && !named[t] {
			moves = append(moves, &move{slot: t})
		}
	}
	return s.change(ctx, moves, nil)
}

// plan returns what it takes to get to spec, or nil.
func (t *slot) plan(spec Spec) *move {
	spec.Listen, spec.Settings = slices.Clone(spec.Listen), maps.Clone(spec.Settings)
	m := &move{slot: t, to: &setup{configured: spec, running: spec}, fresh: true}
	from, p, _ := t.state()
	if from == nil {
		return m
	}
	sameAddresses := slices.Equal(from.configured.Listen, spec.Listen)
	if sameAddresses {
		m.to.running.Listen = from.running.Listen
	}
	if from.configured.Program != spec.Program || from.configured.SHA256 != spec.SHA256 {
		return m
	}
	m.to.running.Program, m.to.running.SHA256 = from.running.Program, from.running.SHA256 // a swap outlasts a reload
	if !maps.Equal(from.configured.Settings, spec.Settings) {
		return m
	}
	if sameAddresses {
		return nil
	}
	m.fresh = p == nil
	return m
}

// SwapOptions say how to replace a transport's process.
type SwapOptions struct {
	Binary string         // empty for the configured program
	SHA256 string         // optional pin; it also holds for restarts
	Drain  *time.Duration // when to begin cutting the old connections; nil for never
}

// Swap replaces a transport's process. If it fails, the old one goes on serving.
func (s *Supervisor) Swap(ctx context.Context, name string, options SwapOptions) error {
	s.changing.Lock()
	defer s.changing.Unlock()
	s.mu.Lock()
	t := s.slots[name]
	s.mu.Unlock()
	if t == nil {
		t = &slot{}
	}
	from, old, _ := t.state()
	if from == nil {
		return fmt.Errorf("no transport is called %q", name)
	}
	m := &move{slot: t, to: &setup{from.configured, from.configured}, fresh: true, drain: options.Drain}
	m.to.running.Listen = from.running.Listen
	if options.Binary != "" {
		m.to.running.Program = options.Binary
	}
	if options.SHA256 != "" {
		m.to.running.SHA256 = options.SHA256
	}
	err := s.change(ctx, []*move{m}, func(p *pluginhost.Process) error {
		if old != nil && p.Name() != old.Name() {
			return fmt.Errorf("%s is the transport %q, not %q", p.Program(), p.Name(), old.Name())
		}
		return nil
	})

	t.mu.Lock()
	if err == nil {
		t.swaps++
	} else {
		t.failedSwaps++
	}
	t.mu.Unlock()
	if err != nil {
		t.event(EventSwapFailed, "swap failed: %v", err)
	}
	return err
}

// change makes all the moves or none. vet, if given, judges each new process.
func (s *Supervisor) change(ctx context.Context, moves []*move, vet func(*pluginhost.Process) error) error {
	if s.stopping {
		return errClosed
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(s.ctx, cancel)()

	err := eachMove(moves, func(m *move) (err error) {
		if m.fresh {
			if m.started, err = s.start(ctx, m.to.running); err == nil && vet != nil {
				err = vet(m.started)
			}
		}
		return err
	})
	if err == nil {
		err = ctx.Err()
	}
	if err == nil {
		// From here on only Close interrupts: a caller that gives up must not
		// leave the listeners half moved.
		return moveListeners(s.ctx, moves)
	}
	for _, m := range moves {
		if m.started != nil {
			m.started.Close()
		}
	}
	return err
}

// eachMove runs a stage for all moves at once, so that one slow program keeps no
// other's address closed for longer than it must.
func eachMove(moves []*move, stage func(*move) error) error {
	errs := make([]error, len(moves))
	var all sync.WaitGroup
	for i, m := range moves {
		all.Go(func() {
			if err := stage(m); err != nil {
				errs[i] = fmt.Errorf("transport %s: %w", m.slot.name, err)
			}
		})
	}
	all.Wait()
	return errors.Join(errs...)
}

// moveListeners frees every address before it binds any, in both directions,
// since an address may pass from one transport to another.
func moveListeners(ctx context.Context, moves []*move) error {
	for _, m := range moves {
		m.slot.moving.Lock()
		defer m.slot.moving.Unlock()
		m.from, m.old, _ = m.slot.state()
	}
	release := func(m *move) error { return m.release(ctx) }
	err := eachMove(moves, release)
	if err == nil {
		err = eachMove(moves, func(m *move) error { return m.acquire(ctx) })
	}
	if err == nil {
		for _, m := range moves {
			m.commit()
		}
		return nil
	}
	_ = eachMove(moves, func(m *move) error { m.abandon(ctx); return release(m) }) // restore meets any error again
	return errors.Join(err, eachMove(moves, func(m *move) error { return m.restore(ctx) }))
}

// release leaves the old process only the addresses that it keeps either way.
func (m *move) release(ctx context.Context) error {
	if m.old == nil {
		return nil
	}
	var kept []netip.AddrPort
	if m.to != nil && !m.fresh {
		kept = slices.DeleteFunc(slices.Clone(m.from.running.Listen), func(a netip.AddrPort) bool {
			return !slices.Contains(m.to.running.Listen, a)
		})
	}
	err := m.old.Listen(ctx, kept)
	if m.old.Err() != nil { // its death frees them too
		m.old.AwaitExit()
		return nil
	}
	return err
}

// next returns the process that is current after the move.
func (m *move) next() *pluginhost.Process {
	if m.fresh || m.to == nil {
		return m.started
	}
	return m.old
}

func (m *move) acquire(ctx context.Context) error {
	if m.to == nil {
		return nil
	}
	p := m.next()
	if p == nil {
		return errors.New("its process has just failed; try again")
	}
	if err := p.Listen(ctx, m.to.running.Listen); err != nil {
		return err
	}
	m.to.running.Listen = pinPorts(m.to.running.Listen, p.Description().Listeners)
	return p.Err()
}

// abandon gets rid of the new process. It may have accepted connections already.
func (m *move) abandon(ctx context.Context) {
	switch p := m.started; {
	case p == nil:
	case p.Listen(ctx, nil) == nil && p.Connections() > 0:
		m.slot.mu.Lock()
		defer m.slot.mu.Unlock()
		m.slot.retire(p, nil)
	default:
		p.Close()
	}
}

// restore gives the old process its addresses back. If it cannot have them, it
// keeps its connections and the slot starts another.
func (m *move) restore(ctx context.Context) error {
	if m.old == nil || m.old.Err() != nil {
		return nil
	}
	err := m.old.Listen(ctx, m.from.running.Listen)
	if err == nil {
		return nil
	}
	_ = m.old.Listen(ctx, nil) // if this fails too, the restarts will say so
	err = fmt.Errorf("the old process cannot listen again: %w", err)
	t := m.slot
	t.mu.Lock()
	t.retire(m.old, nil)
	t.set(m.from, nil)
	t.mu.Unlock()
	t.noteFailure(err)
	return err
}

func (m *move) commit() {
	t, p := m.slot, m.next()
	t.mu.Lock()
	if m.old != p {
		t.failures = 0
		if m.old != nil {
			t.retire(m.old, m.drain)
		}
	}
	t.set(m.to, p)
	if !t.kept {
		t.kept = true
		t.supervisor.workers.Go(t.keep)
	}
	t.mu.Unlock()

	switch {
	case p == nil:
		t.event(EventStopped, "removed from the configuration")
	case m.from == nil:
		t.event(EventStarted, "started as process %d, version %s, on %v", p.PID(), p.Version(), m.to.running.Listen)
	case m.fresh:
		t.event(EventSwapped, "swapped to process %d, version %s", p.PID(), p.Version())
	default:
		t.event(EventStarted, "now listens on %v", m.to.running.Listen)
	}
}
