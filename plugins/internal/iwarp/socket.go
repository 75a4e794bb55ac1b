package iwarp

import (
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

func vector(b []byte) unix.Iovec {
	v := unix.Iovec{Base: unsafe.SliceData(b)}
	v.SetLen(len(b))
	return v
}

// socketCall is sendmsg or recvmsg. The call is raw because it never sleeps and
// copies a batch at most: told of it, Go's scheduler would wake its monitor and
// hand the processor to another thread, which costs more than the copy.
func socketCall(call, fd uintptr, vectors []unix.Iovec) (int, syscall.Errno) {
	header := unix.Msghdr{Iov: &vectors[0]}
	header.SetIovlen(len(vectors))
	for {
		n, _, errno := unix.RawSyscall(call, fd, uintptr(unsafe.Pointer(&header)), unix.MSG_DONTWAIT|unix.MSG_NOSIGNAL)
		if errno != unix.EINTR {
			return int(n), errno
		}
	}
}
