package pluginhost

import (
	"math/bits"

	"github.com/smbdgw/smbdgw/internal/pluginwire"
)

// stepUnits is the number of equal units in a step: one for each bit of a word.
const stepUnits = 64

// step is one memfd of an arena. A loan is a run of its units. The arena's
// mutex guards it.
type step struct {
	arena  *arena
	id     uint8
	memory []byte

	lent     uint64 // a bit for each unit
	used     bool   // since the last sweep
	retiring bool   // it lends no more, and goes with its last loan
	loans    [stepUnits]*loan
}

// loan implements link.Buffer. There is one for each unit that has begun a run,
// so lending allocates nothing.
type loan struct {
	step   *step
	offset int
	units  uint64 // its bits in step.lent; 0 while not lent
	bytes  []byte

	reading bool          // its transfer is a Read, not a WriteThenSend
	done    chan struct{} // for a Read
}

// findRun returns the first of n free units in a row, or stepUnits.
func findRun(lent uint64, n int) int {
	starts := ^lent // a bit for each unit that begins a free run of length have
	for have := 1; have < n; {
		more := min(have, n-have)
		starts &= starts >> more
		have += more
	}
	return bits.TrailingZeros64(starts)
}

// lend returns a loan of size bytes, or nil.
func (s *step) lend(size int) *loan {
	if s.retiring || size > len(s.memory) {
		return nil
	}
	unit := len(s.memory) / stepUnits
	n := max(1, (size+unit-1)/unit)
	first := findRun(s.lent, n)
	if first == stepUnits {
		return nil
	}
	if s.loans[first] == nil {
		s.loans[first] = &loan{step: s, offset: first * unit}
	}
	l := s.loans[first]
	l.units = ^uint64(0) >> (stepUnits - n) << first
	l.bytes = s.memory[l.offset:][:size:size]
	s.lent |= l.units
	s.used = true
	return l
}

func (l *loan) Bytes() []byte { return l.bytes }
func (l *loan) Release()      { l.step.arena.release(l) }

func (l *loan) extent(size int) pluginwire.Extent {
	return pluginwire.Extent{Step: l.step.id, Offset: uint32(l.offset), Length: uint32(size)}
}
