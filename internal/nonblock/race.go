//go:build race

package nonblock

import (
	"syscall"
)

// noteTraffic tells the race detector that a write comes before the read of its
// bytes. Package syscall does that for its own calls, so two empty ones serve.
func noteTraffic() {
	_, _ = syscall.Write(null, nil)
	_, _ = syscall.Read(null, nil)
}

var null, _ = syscall.Open("/dev/null", syscall.O_RDWR|syscall.O_CLOEXEC, 0)
