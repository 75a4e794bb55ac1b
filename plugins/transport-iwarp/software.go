package main

import (
	"context"
	"net/netip"
	"runtime"
	"sync"

	"github.com/smbdgw/smbdgw/plugins/internal/rdma"
)

// halveProcessors leaves half of them to the gateway, which has as much to do for
// each byte. Given all, a connection's goroutines hop from one to the next and
// take them from it: on two cores that costs a fifth of the throughput.
var halveProcessors = sync.OnceFunc(func() { runtime.GOMAXPROCS((runtime.GOMAXPROCS(0) + 1) / 2) })

// software is the software provider, which claims its share of processors when it is first used.
type software struct{ rdma.Provider }

func (s software) Listen(address netip.AddrPort) (rdma.Listener, error) {
	halveProcessors()
	return s.Provider.Listen(address)
}

func (s software) Resolve(ctx context.Context, address netip.AddrPort) (rdma.Route, error) {
	halveProcessors()
	return s.Provider.Resolve(ctx, address)
}
