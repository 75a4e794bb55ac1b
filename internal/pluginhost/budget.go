package pluginhost

import (
	"cmp"
	"maps"
	"math"
	"slices"
	"sync"
	"sync/atomic"

	"golang.org/x/sys/unix"
)

// DefaultMemory is the limit of a Budget that was given none.
const DefaultMemory = 1 << 30

// class says how an arena draws on the budget.
type class struct {
	dialled bool
	pinned  bool // a card locks its pages, which counts against RLIMIT_MEMLOCK
}

// Budget bounds the memory of all arenas together. Lending does not touch it,
// only growing does. Three rules keep every connection moving at the limit:
//
//   - The last quarter is a reserve for starving arenas, which have no step that
//     fits. Others wait for their own loans to come back.
//   - Starving arenas are served in order, and make the others give steps back.
//   - Dialled connections queue apart and can always have one step, even beyond
//     the limit, since a request borrows from them while it holds a loan of an
//     accepted one. So can accepted ones, however low the limit.
type Budget struct {
	limit, pinnedLimit int64
	ample              atomic.Bool // any arena could take the largest usual step

	mu           sync.Mutex
	held         map[*arena]int64
	used, pinned int64
	sides        [2]side // accepted, dialled
	waits        uint64
}

type side struct {
	used     int64
	starving []*claim
}

// claim is a starving arena's place in the queue.
type claim struct {
	side *side // nil unless queued
	wake chan struct{}
	// granted is set while the arena registers its step, so that a slow program
	// does not hold up the queue.
	granted bool
	waited  bool
	overall bool // the overall limit is in its way, not that on locked memory
}

// MemoryStats is the state of a Budget.
type MemoryStats struct {
	Limit, Used int64
	Waits       uint64 // times that a connection had no memory at all and had to wait for some
}

// NewBudget returns a budget of limit bytes, or of DefaultMemory for 0.
func NewBudget(limit int64) *Budget {
	return &Budget{limit: cmp.Or(limit, DefaultMemory), pinnedLimit: lockable(), held: map[*arena]int64{}}
}

// lockable returns how much the arenas may lock: half of the limit that the
// programs inherit, since new connections need the rest for their queues.
func lockable() int64 {
	header := unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}
	var caps [2]unix.CapUserData
	if unix.Capget(&header, &caps[0]) == nil && caps[0].Effective&(1<<unix.CAP_IPC_LOCK) != 0 {
		return math.MaxInt64
	}
	var limit unix.Rlimit
	if unix.Getrlimit(unix.RLIMIT_MEMLOCK, &limit) != nil {
		return math.MaxInt64
	}
	return int64(limit.Cur / 2)
}

// Stats returns the present state.
func (b *Budget) Stats() MemoryStats {
	b.mu.Lock()
	defer b.mu.Unlock()
	return MemoryStats{Limit: b.limit, Used: b.used, Waits: b.waits}
}

// fairStep returns the largest step that should be taken on spec.
func (b *Budget) fairStep(c class) int {
	if c.pinned {
		return int(min(b.limit, b.pinnedLimit) / 16)
	}
	return int(b.limit / 16)
}

func (b *Budget) side(c class) *side {
	if c.dialled {
		return &b.sides[1]
	}
	return &b.sides[0]
}

func (b *Budget) enqueue(c *claim, class class) {
	if c.side != nil {
		return
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	*c = claim{side: b.side(class), wake: make(chan struct{}, 1)}
	c.side.starving = append(c.side.starving, c)
}

func (b *Budget) withdraw(c *claim) {
	if c.side == nil {
		return
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	c.side.leave(c)
	b.wake()
}

func (s *side) leave(c *claim) {
	s.starving = slices.DeleteFunc(s.starving, func(other *claim) bool { return other == c })
}

// first returns the claim whose turn it is, or nil.
func (s *side) first() *claim {
	for _, c := range s.starving {
		if !c.granted {
			return c
		}
	}
	return nil
}

func (b *Budget) wake() {
	for i := range b.sides {
		if c := b.sides[i].first(); c != nil {
			signal(c.wake)
		}
	}
}

// take charges an arena for a step, if the rules allow.
func (b *Budget) take(a *arena, size int, c *claim) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	if c.side == nil {
		if !b.fits(size, a.class, 3) || b.sides[0].first() != nil || b.sides[1].first() != nil {
			return false
		}
	} else {
		c.overall = b.used+int64(size) > b.limit
		if c.side.first() != c || !b.fits(size, a.class, 4) && c.side.used > 0 {
			return false
		}
		c.granted = true
		b.wake()
	}
	b.charge(a, int64(size))
	return true
}

func (b *Budget) fits(size int, c class, quarters int64) bool {
	return b.used+int64(size) <= b.limit/4*quarters && (!c.pinned || b.pinned+int64(size) <= b.pinnedLimit/4*quarters)
}

// give undoes take.
func (b *Budget) give(a *arena, size int) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.charge(a, -int64(size))
	b.wake()
}

func (b *Budget) charge(a *arena, size int64) {
	b.used += size
	b.side(a.class).used += size
	if a.class.pinned {
		b.pinned += size
	}
	if b.held[a] += size; b.held[a] == 0 {
		delete(b.held, a)
	}
	b.ample.Store(b.fits(maxStep, class{pinned: true}, 3))
}

// reclaim is called for a claim that came away empty. If it had its turn, some
// arena gives up a step: an unused one if there is any, and otherwise the arena
// that holds most.
func (b *Budget) reclaim(a *arena, c *claim) {
	victims := b.victims(a, c)
	for _, force := range []bool{false, true} {
		for _, victim := range victims {
			if victim.yield(force) {
				return
			}
		}
	}
}

func (b *Budget) victims(a *arena, c *claim) []*arena {
	b.mu.Lock()
	defer b.mu.Unlock()
	if !c.waited {
		c.waited = true
		b.waits++
	}
	if c.granted { // its program refused, so the others go first
		c.granted = false
		c.side.leave(c)
		c.side.starving = append(c.side.starving, c)
		c.wake = nil // and it tries again by the clock, or it would spin
	} else if c.side.first() != c {
		return nil
	}
	victims := slices.SortedFunc(maps.Keys(b.held), func(x, y *arena) int { return cmp.Compare(b.held[y], b.held[x]) })
	return slices.DeleteFunc(victims, func(v *arena) bool { return !c.overall && v.class.pinned != a.class.pinned })
}
