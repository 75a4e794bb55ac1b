package pluginwire

import (
	"sync/atomic"
	"unsafe"
)

// PulseFD is the program's descriptor of the shared memory that holds its Pulse.
const PulseFD = 4

// PulseSize is the size of that memory.
const PulseSize = int(unsafe.Sizeof(Pulse{}))

// Pulse is the heartbeat. The program writes it and the gateway reads it, each by
// its own clock, so neither wakes the other or depends on the other's load.
//
// Stalls count in beats, not in seconds: time in which the whole process did not
// run is not held against one of its loops.
type Pulse struct {
	Beats       atomic.Uint32
	LoopStalled atomic.Uint32 // the longest that a data loop has been in one turn
	CallStalled atomic.Uint32 // the same for a slow call, such as a registration
}

// PulseIn returns the Pulse in memory of PulseSize.
func PulseIn(memory []byte) *Pulse { return (*Pulse)(unsafe.Pointer(&memory[:PulseSize][0])) }
