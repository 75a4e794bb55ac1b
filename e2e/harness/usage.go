package harness

import (
	"fmt"
	"os"
	"strconv"
	"time"
)

// Usage is what a process and its descendants take of the machine.
type Usage struct {
	CPU         time.Duration // of those that have been waited for, too
	Resident    int64         // in bytes; shared pages count once for each process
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
		u.Resident += field(24) * int64(os.Getpagesize())
		u.Descriptors += len(descriptors)
	}
	return u
}
