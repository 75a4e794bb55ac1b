package harness

import (
	"fmt"
	"os"
	"strconv"
	"strings"
	"time"
)

// Usage is what a process and its descendants take of the machine.
type Usage struct {
	CPU         time.Duration // of those that have been waited for, too
	Resident    int64         // in bytes; a shared page is divided among its users (Pss)
	Peak        int64         // the sum of each process's greatest size, shared pages and all (VmHWM)
	Descriptors int
}

// Usage measures the process and its descendants.
func (p *Process) Usage() (u Usage) {
	const tick = 10 * time.Millisecond // USER_HZ is 100 on every architecture of ours
	for _, pid := range Family(p.PID()) {
		stat := procStat(pid)
		if stat == nil {
			continue
		}
		field := func(number int) int64 { // as proc_pid_stat(5) numbers them
			n, _ := strconv.ParseInt(stat[number-3], 10, 64)
			return n
		}
		descriptors, _ := os.ReadDir(fmt.Sprintf("/proc/%d/fd", pid))
		u.CPU += time.Duration(field(14)+field(15)+field(16)+field(17)) * tick
		u.Resident += procSize(pid, "smaps_rollup", "Pss")
		u.Peak += procSize(pid, "status", "VmHWM")
		u.Descriptors += len(descriptors)
	}
	return u
}

// procSize reads a line such as "Pss: 12 kB", and returns bytes.
func procSize(pid int, file, key string) (size int64) {
	text, _ := os.ReadFile(fmt.Sprintf("/proc/%d/%s", pid, file))
	_, value, _ := strings.Cut(string(text), "\n"+key+":")
	_, _ = fmt.Sscan(value, &size) // a process that has just ended counts as nothing
	return size << 10
}
