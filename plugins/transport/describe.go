package transport

import "net/netip"

// Description is the state of a transport, for status, metrics and the list of
// interfaces that multichannel clients ask for.
type Description struct {
	Devices   []Device
	Listeners []Listener
	Counters  Counters
}

// Device is one port of an RDMA device.
type Device struct {
	Name      string // such as mlx5_0
	Port      int
	LinkLayer string            // InfiniBand or Ethernet
	State     string            // such as ACTIVE or DOWN
	MTU       int               // in bytes
	Rate      uint64            // in bits a second
	Counters  map[string]uint64 // by their names in sysfs
}

// Listener is one address that a transport serves, or should. A wildcard is
// reported as each of the addresses that it stands for now.
type Listener struct {
	Address netip.AddrPort // with the port that was bound, if 0 was asked for
	Problem string         // why it is not listening; empty if it is

	Provider       string // such as verbs or software; empty for TCP
	Device         string // empty without a card
	Interface      string // the network interface, such as eth0
	InterfaceIndex int
	Speed          uint64 // in bits a second; 0 if unknown
	RDMA, RSS      bool   // the capabilities of MS-SMB2 2.2.32.5
}

// Counters sum up all the connections of a process.
type Counters struct {
	// These are present values.
	SendCredits     uint64 // granted by peers and not yet used
	ReceiveCredits  uint64 // granted to peers and not yet used
	RegisteredBytes uint64 // the arena and the transport's own buffers

	// These only grow.
	CreditStalls    uint64 // times that a message waited for a credit
	SendQueueStalls uint64 // times that work waited for room in a send queue
	RDMAReadBytes   uint64
	RDMAWriteBytes  uint64
	Rejected        uint64 // connections that ended before they were handed over
}

// Check is one finding for "smbdgw doctor".
type Check struct {
	Name  string // what was checked, such as "memlock"
	OK    bool
	Cause string // what was found
	Fix   string // what to do about it, unless OK
}
