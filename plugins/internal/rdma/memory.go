package rdma

import (
	"fmt"
	"unsafe"

	"golang.org/x/sys/unix"
)

// Map returns size zero bytes outside Go's heap, fit for Register. A page
// costs nothing until it is touched or pinned.
func Map(size int) ([]byte, error) {
	memory, err := unix.Mmap(-1, 0, size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS)
	if err != nil {
		return nil, fmt.Errorf("map %d bytes: %w", size, err)
	}
	// One touched byte must not cost a huge page. A kernel without them refuses the advice.
	_ = unix.Madvise(memory, unix.MADV_NOHUGEPAGE)
	return memory, nil
}

// Unmap frees what Map returned.
func Unmap(memory []byte) error {
	return unix.Munmap(memory)
}

// Within says whether part is a piece of memory, as a provider without a card must check.
func Within(memory, part []byte) bool {
	offset := address(part) - address(memory)
	return len(part) <= len(memory) && offset <= uintptr(len(memory)-len(part))
}

// Discard frees the whole pages inside b, which then read as zeros.
func Discard(b []byte) {
	page := unix.Getpagesize()
	skip := int(-address(b) % uintptr(page))
	if size := (len(b) - skip) / page * page; size > 0 {
		_ = unix.Madvise(b[skip:skip+size], unix.MADV_DONTNEED) // if it fails, the pages merely stay
	}
}

func address(b []byte) uintptr { return uintptr(unsafe.Pointer(unsafe.SliceData(b))) }
