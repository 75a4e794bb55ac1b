package shm

import (
	"fmt"
	"os"
	"syscall"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// Bell is an eventfd. It is a bare descriptor on purpose: were it known to the
// runtime's poller, each ring would also wake the process that rang.
type Bell int

// NewBell returns a bell, which the caller closes.
func NewBell() (Bell, error) {
	fd, err := unix.Eventfd(0, unix.EFD_CLOEXEC|unix.EFD_NONBLOCK)
	if err != nil {
		return -1, fmt.Errorf("create an eventfd: %w", err)
	}
	return Bell(fd), nil
}

// Ring wakes the bell's Sleeper. It never blocks.
func (b Bell) Ring() {
	one := uint64(1)
	_, _, _ = unix.RawSyscall(unix.SYS_WRITE, uintptr(b), uintptr(unsafe.Pointer(&one)), 8)
}

// Sleeper parks one goroutine until a bell rings, and holds no thread meanwhile.
//
// It never reads the eventfd: the poller is edge-triggered and every ring is an
// edge, which saves two system calls for each wake-up.
type Sleeper struct {
	file  *os.File
	raw   syscall.RawConn
	awake func(uintptr) bool
}

// NewSleeper takes over the bell's descriptor. Sleep asks idle before it parks
// and after each ring; idle arms the rings that it cares for.
func NewSleeper(b Bell, idle func() bool) *Sleeper {
	file := os.NewFile(uintptr(b), "bell")
	raw, _ := file.SyscallConn() // fails only for a nil file
	return &Sleeper{file, raw, func(uintptr) bool { return !idle() }}
}

// Sleep returns when idle says no, or with an error after Interrupt.
func (s *Sleeper) Sleep() error { return s.raw.Read(s.awake) }

// Interrupt ends the present Sleep and all later ones.
func (s *Sleeper) Interrupt() { _ = s.file.SetReadDeadline(time.Unix(1, 0)) }

// Close closes the bell.
func (s *Sleeper) Close() error { return s.file.Close() }
