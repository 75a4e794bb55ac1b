package pluginhost

import (
	"context"
	"errors"
	"math/rand/v2"
	"runtime"
	"sync"
	"testing"
	"testing/synctest"
	"time"
)

// ledger is a registrar with a limit on locked memory, counted in steps.
type ledger struct {
	mu          sync.Mutex
	steps, most int
}

func (l *ledger) register(uint8, int) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.steps == l.most {
		return errShort
	}
	l.steps++
	return nil
}

func (l *ledger) deregister(uint8) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.steps--
}

func testArena(t *testing.T, b *Budget, l *ledger, c class) *arena {
	if l == nil {
		l = &ledger{most: -1}
	}
	a := newArena(t.Context(), b, l, c)
	t.Cleanup(a.close)
	return a
}

func mustBorrow(t *testing.T, a *arena, size int) *loan {
	t.Helper()
	l, err := a.borrow(t.Context(), size)
	check(t, err)
	return l
}

// waits reports whether a loan cannot be had for a second.
func waits(t *testing.T, a *arena, size int) bool {
	ctx, cancel := context.WithTimeout(t.Context(), time.Second)
	defer cancel()
	l, err := a.borrow(ctx, size)
	if err == nil {
		l.Release()
	}
	return errors.Is(err, context.DeadlineExceeded)
}

func TestFindRunAgreesWithASearch(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 1))
	for range 5000 {
		lent, n := random.Uint64()&random.Uint64()&random.Uint64()>>random.IntN(65), 1+random.IntN(stepUnits)>>random.IntN(4)
		want := stepUnits
		for first := stepUnits - n; first >= 0; first-- {
			if lent>>first&(^uint64(0)>>(stepUnits-n)) == 0 {
				want = first
			}
		}
		if got := findRun(lent, n); got != want {
			t.Fatalf("%d units in %064b: got %d, want %d", n, lent, got, want)
		}
	}
}

func TestTheReserveIsForConnectionsThatHaveNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := NewBudget(4 << 20)
		greedy, newcomer := testArena(t, b, nil, class{}), testArena(t, b, nil, class{})
		for range 3 {
			defer mustBorrow(t, greedy, 1<<20).Release()
		}
		if !waits(t, greedy, 1<<20) {
			t.Error("one connection took the reserve")
		}
		defer mustBorrow(t, newcomer, 1<<20).Release()
		if !waits(t, testArena(t, b, nil, class{}), 1<<20) || b.Stats().Used != 4<<20 || b.Stats().Waits != 1 {
			t.Errorf("at the limit: %+v", b.Stats())
		}
		// Those loans may all be waiting for a filer that is reached by RDMA.
		mustBorrow(t, testArena(t, b, nil, class{dialled: true}), 1<<20).Release()
	})
}

func TestCardsLeaveHalfOfTheLockedMemory(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := NewBudget(0)
		b.pinnedLimit = 4 << 20
		card, software := testArena(t, b, nil, class{pinned: true}), testArena(t, b, nil, class{})
		for range 3 {
			defer mustBorrow(t, card, 1<<20).Release()
		}
		if !waits(t, card, 1<<20) || waits(t, software, 16<<20) {
			t.Error("the limit holds for the wrong arena")
		}
	})
}

func TestOneConnectionHoldsABoundedAmount(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a := testArena(t, NewBudget(0), nil, class{})
		for range maxArena >> 20 {
			defer mustBorrow(t, a, 1<<20).Release()
		}
		if !waits(t, a, 1) {
			t.Error("it grew past its limit")
		}
	})
}

func TestARequestWaitsForItsOwnLoansAsLongAsAFilerMayTake(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a := testArena(t, NewBudget(1<<20), nil, class{})
		time.AfterFunc(time.Minute, mustBorrow(t, a, 1<<20).Release)
		mustBorrow(t, a, 1<<20).Release()
	})
}

func TestAPeerThatKeepsItsLoansGetsNoneOfTheReserve(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := NewBudget(4 << 20)
		stuck := testArena(t, b, nil, class{})
		for range 3 {
			defer mustBorrow(t, stuck, 1<<20).Release()
		}
		var all sync.WaitGroup
		defer all.Wait()
		for range 3 { // they take turns at the one step that is left
			good := testArena(t, b, nil, class{})
			all.Go(func() {
				for range 10 {
					l, err := good.borrow(t.Context(), 1<<20)
					if err != nil {
						t.Error(err)
						return
					}
					time.Sleep(100 * time.Millisecond)
					l.Release()
				}
			})
		}
		for range 5 {
			if !waits(t, stuck, 1<<20) {
				t.Error("it got more memory")
			}
		}
	})
}

func TestNobodyStarvesAndNoLoansOverlap(t *testing.T) {
	for name, c := range map[string]struct {
		limit int64
		steps int
	}{"a small budget": {2 << 20, -1}, "a low memlock": {0, 2}, "plenty": {0, -1}} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				b, l := NewBudget(c.limit), &ledger{most: c.steps}
				var workers sync.WaitGroup
				for i := range 8 {
					a := testArena(t, b, l, class{})
					for j := range 4 {
						workers.Go(func() { churn(t, a, byte(4*i+j)) })
					}
				}
				workers.Wait()
			})
		})
	}
}

func churn(t *testing.T, a *arena, mark byte) {
	random := rand.New(rand.NewPCG(uint64(mark), 1))
	for range 25 {
		l, err := a.borrow(t.Context(), 1+random.IntN(1<<20)>>random.IntN(10))
		if err != nil {
			t.Error(err)
			return
		}
		b := l.Bytes()
		b[0], b[len(b)/2], b[len(b)-1] = mark, mark, mark
		time.Sleep(time.Duration(random.IntN(3)) * time.Millisecond)
		runtime.Gosched()
		if b[0] != mark || b[len(b)/2] != mark || b[len(b)-1] != mark {
			t.Error("a loan was overwritten")
		}
		if s := a.budget.Stats(); s.Used > s.Limit {
			t.Errorf("over the limit: %+v", s)
		}
		l.Release()
	}
}

func TestAMemlockThatFitsNothingIsAnError(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := NewBudget(0)
		_, err := testArena(t, b, &ledger{most: 0}, class{}).borrow(t.Context(), 1)
		if !errors.Is(err, errShort) || b.Stats().Used != 0 {
			t.Errorf("got %v with %+v", err, b.Stats())
		}
	})
}

func TestIdleStepsAreGivenBackAndNeverSeenAgain(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := NewBudget(0)
		a := testArena(t, b, nil, class{})
		kept, idle := mustBorrow(t, a, 1<<20), mustBorrow(t, a, 1<<20)
		defer kept.Release()
		idle.Bytes()[0] = 1
		idle.Release()
		for _, want := range []int64{2 << 20, 1 << 20, 1 << 20} {
			a.sweep()
			if synctest.Wait(); b.Stats().Used != want {
				t.Errorf("%d bytes are in use, want %d", b.Stats().Used, want)
			}
		}
		other := mustBorrow(t, testArena(t, b, nil, class{}), 1<<20)
		defer other.Release()
		if other.Bytes()[0] != 0 {
			t.Error("one connection sees the bytes of another")
		}
	})
}
