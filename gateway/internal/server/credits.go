package server

import (
	"sync"

	"github.com/smbdgw/smbdgw/internal/smb2"
)

// window is the set of message IDs that a client may still use (MS-SMB2 3.3.1.1).
// It spans at most size IDs, so one that is skipped holds back later grants.
type window struct {
	mu        sync.Mutex
	size      uint64
	low, high uint64   // every ID below low is spent; high is the first not granted
	spent     []uint64 // a ring of bits for the IDs from low on
}

func (w *window) init(size int) {
	w.size, w.high, w.spent = uint64(size), 1, make([]uint64, (size+63)/64)
}

func (w *window) bit(id uint64) (word *uint64, mask uint64) {
	return &w.spent[id/64%uint64(len(w.spent))], 1 << (id % 64)
}

// spend reports false if any of the IDs was never granted or is spent already.
func (w *window) spend(first smb2.MessageID, count uint16) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	start := uint64(first)
	if start < w.low || start >= w.high || uint64(count) > w.high-start {
		return false
	}
	for id := start; id < start+uint64(count); id++ {
		word, mask := w.bit(id)
		if *word&mask != 0 {
			return false
		}
		*word |= mask
	}
	for ; w.low < w.high; w.low++ {
		word, mask := w.bit(w.low)
		if *word&mask == 0 {
			break
		}
		*word &^= mask
	}
	return true
}

// grant widens the window by what was asked, one at least, as far as it may grow.
func (w *window) grant(asked uint16) uint16 {
	w.mu.Lock()
	defer w.mu.Unlock()
	granted := min(uint64(max(asked, 1)), w.size-(w.high-w.low))
	w.high += granted
	return uint16(granted)
}
