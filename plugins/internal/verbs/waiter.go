//go:build verbs && cgo

package verbs

import (
	"fmt"
	"os"
	"syscall"

	"golang.org/x/sys/unix"
)

// waiter lets Go's poller wait on a descriptor that a C library owns and reads.
// Close returns only when no function passed to Read is running any more.
type waiter struct {
	*os.File
	raw syscall.RawConn
}

func newWaiter(fd int, name string) (waiter, error) {
	if err := unix.SetNonblock(fd, true); err != nil {
		return waiter{}, fmt.Errorf("%s: %w", name, err)
	}
	// Both Go and the library close what they hold, so each needs its own.
	own, err := unix.FcntlInt(uintptr(fd), unix.F_DUPFD_CLOEXEC, 0)
	if err != nil {
		return waiter{}, fmt.Errorf("%s: %w", name, err)
	}
	file := os.NewFile(uintptr(own), name)
	raw, err := file.SyscallConn()
	return waiter{file, raw}, err
}
