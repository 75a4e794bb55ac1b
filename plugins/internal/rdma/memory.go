package rdma

import (
	"fmt"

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
