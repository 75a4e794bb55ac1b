package pluginhost

import (
	"context"
	"errors"
	"fmt"
	"math/bits"
	"slices"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/smbdgw/smbdgw/internal/shm"
)

const (
	minStep  = 256 << 10 // so that a unit is a page
	maxStep  = 4 << 20   // unless one loan needs more
	maxLoan  = 16 << 20
	maxArena = 64 << 20

	// retryTime is the pause between tries to grow while memory is short.
	retryTime = 10 * time.Millisecond
	// starveLimit ends the wait of an arena that can get no step at all, as under
	// a limit on locked memory that is too low for one transfer.
	starveLimit = 30 * time.Second
	// deadlockLimit ends a wait for the arena's own loans. They come back when a
	// peer or a filer times out, unless the callers who wait are holding them.
	deadlockLimit = 10 * time.Minute
)

// registrar has the program map and register the steps of an arena.
type registrar interface {
	register(step uint8, fd int) error
	deregister(step uint8)
}

// arena lends the registered memory of one connection. It starts empty, doubles
// as it is needed, and gives back the steps that are not.
//
// A step is unmapped only after its last loan, so a backend that still works on
// a buffer never meets a hole. It is never used for another connection, since a
// card may write to it after the program has died.
type arena struct {
	ctx       context.Context // the connection's
	budget    *Budget
	registrar registrar
	class     class

	turn    chan struct{} // held by the one waiter who may take or grow
	freed   chan struct{} // tells that waiter of a release
	retry   *time.Timer   // belongs to that waiter, as does shortAt
	shortAt time.Time     // when the program last could not register

	mu      sync.Mutex
	steps   []*step // oldest first, so that the newest fall idle
	ids     uint64  // a bit for each of the pluginwire.MaxSteps IDs that is in use
	waiters int
}

func newArena(ctx context.Context, budget *Budget, r registrar, class class) *arena {
	a := &arena{
		ctx: ctx, budget: budget, registrar: r, class: class,
		turn: make(chan struct{}, 1), freed: make(chan struct{}, 1), retry: time.NewTimer(retryTime),
	}
	a.retry.Stop()
	return a
}

// borrow serves callers in order, so that small loans do not starve a large one.
func (a *arena) borrow(ctx context.Context, size int) (*loan, error) {
	if size < 0 || size > maxLoan {
		return nil, fmt.Errorf("cannot lend %d bytes: the limit is %d", size, maxLoan)
	}
	if l := a.tryBorrow(size); l != nil {
		return l, nil
	}
	a.mu.Lock()
	a.waiters++
	a.mu.Unlock()
	defer func() {
		a.mu.Lock()
		a.waiters--
		a.mu.Unlock()
	}()

	select {
	case a.turn <- struct{}{}:
		defer func() { <-a.turn }()
		return a.await(ctx, size)
	case <-ctx.Done():
		return nil, ctx.Err()
	case <-a.ctx.Done():
		return nil, context.Cause(a.ctx)
	}
}

// tryBorrow returns nil if the caller would have to wait, or to jump the queue.
func (a *arena) tryBorrow(size int) *loan {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.waiters > 0 {
		return nil
	}
	return a.lend(size)
}

func (a *arena) lend(size int) *loan {
	if a.ctx.Err() == nil {
		for _, s := range a.steps {
			if l := s.lend(size); l != nil {
				return l
			}
		}
	}
	return nil
}

// await gets a loan from a release or from a new step, whichever comes first.
func (a *arena) await(ctx context.Context, size int) (*loan, error) {
	var claim claim
	defer a.budget.withdraw(&claim)
	shortage, fedAt := errShort, time.Now()
	for start := time.Now(); a.ctx.Err() == nil; {
		a.mu.Lock()
		l := a.lend(size)
		next, starving := a.plan(size)
		a.mu.Unlock()
		if l != nil {
			return l, nil
		}
		if starving {
			a.budget.enqueue(&claim, a.class)
		} else {
			fedAt = time.Now()
		}
		if next > 0 && (starving || time.Since(a.shortAt) > time.Second) && a.budget.take(a, next, &claim) {
			l, err := a.grow(next, size)
			if !errors.Is(err, errShort) {
				return l, err
			}
			a.shortAt, shortage = time.Now(), err
		}
		if time.Since(fedAt) > starveLimit || time.Since(start) > deadlockLimit {
			return nil, fmt.Errorf("no memory for %d bytes in %v: %w", size, time.Since(start).Round(time.Second), shortage)
		}
		if starving {
			a.budget.reclaim(a, &claim)
		}
		a.retry.Reset(retryTime)
		select {
		case <-a.freed:
		case <-claim.wake:
		case <-a.retry.C:
		case <-a.ctx.Done():
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
	return nil, context.Cause(a.ctx)
}

// plan returns the size of the next step, or 0 if the arena may not grow. It is
// starving if it has no step that could hold the loan. A retiring one counts, or
// an arena whose peer keeps its loans would be fed from the reserve without end.
func (a *arena) plan(size int) (next int, starving bool) {
	total, starving := 0, true
	for _, s := range a.steps {
		total += len(s.memory)
		starving = starving && len(s.memory) < size
	}
	if starving && a.ids == ^uint64(0) {
		a.retireWhere(func(*step) bool { return true })
	}
	if !starving {
		size = max(size, min(total, maxStep, a.budget.fairStep(a.class)))
	}
	next = 1 << bits.Len(uint(max(size, minStep)-1))
	if a.ids == ^uint64(0) || !starving && total+next > maxArena {
		return 0, starving
	}
	return next, starving
}

// grow adds a step, for which the budget has been charged, and lends from it.
func (a *arena) grow(stepSize, size int) (*loan, error) {
	memory, fd, err := shm.Create("smbdgw-arena", stepSize)
	if err != nil {
		a.budget.give(a, stepSize)
		return nil, fmt.Errorf("%w: %w", errShort, err)
	}
	a.mu.Lock()
	s := &step{arena: a, id: uint8(bits.TrailingZeros64(^a.ids)), memory: memory}
	a.ids |= 1 << s.id
	a.mu.Unlock()

	err = a.registrar.register(s.id, fd)
	unix.Close(fd)

	a.mu.Lock()
	if err == nil {
		err = context.Cause(a.ctx) // close would have missed the step
	}
	if err != nil {
		a.mu.Unlock()
		a.discard(s)
		return nil, fmt.Errorf("register memory: %w", err)
	}
	defer a.mu.Unlock()
	a.steps = append(a.steps, s)
	return s.lend(size), nil
}

func (a *arena) discard(s *step) {
	shm.Unmap(s.memory)
	a.mu.Lock()
	a.ids &^= 1 << s.id
	a.mu.Unlock()
	a.budget.give(a, len(s.memory))
}

func (a *arena) release(l *loan) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if l.units == 0 {
		panic("pluginhost: a buffer was released twice")
	}
	s := l.step
	s.lent &^= l.units
	l.units = 0
	if s.retiring {
		a.retireWhere(func(*step) bool { return false })
	}
	if a.waiters > 0 {
		signal(a.freed)
	}
}

// retireWhere retires the chosen steps, and drops all retiring ones that have no loan.
func (a *arena) retireWhere(chosen func(*step) bool) {
	a.steps = slices.DeleteFunc(a.steps, func(s *step) bool {
		s.retiring = s.retiring || chosen(s)
		if !s.retiring || s.lent != 0 {
			return false
		}
		go func() {
			a.registrar.deregister(s.id)
			a.discard(s)
		}()
		return true
	})
}

// sweep gives back the steps that were not used since the last sweep.
func (a *arena) sweep() {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.retireWhere(func(s *step) bool {
		idle := !s.used && s.lent == 0
		s.used = false
		return idle
	})
}

// yield gives up one step for a starving arena: an empty one, or with force the
// newest, as soon as its loans are back. While an earlier one is still out, those
// loans are slow, and another arena is the better bet.
func (a *arena) yield(force bool) bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	if force && slices.ContainsFunc(a.steps, func(s *step) bool { return s.retiring }) {
		return false
	}
	for _, victim := range slices.Backward(a.steps) {
		if !victim.retiring && (force || victim.lent == 0) {
			a.retireWhere(func(s *step) bool { return s == victim })
			return true
		}
	}
	return false
}

// close is called once the connection has ended.
func (a *arena) close() {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.retireWhere(func(*step) bool { return true })
}

func (a *arena) lending() bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.waiters > 0 || slices.ContainsFunc(a.steps, func(s *step) bool { return s.lent != 0 })
}
