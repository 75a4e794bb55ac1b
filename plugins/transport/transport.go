// Package transport is the contract between smbdgw and the programs that carry
// its connections, and all that such a program needs to import.
//
// A transport is a process of its own, so that a driver that hangs or crashes
// takes no SMB session with it. Its main function is one call of Serve. It
// knows nothing of SMB2 and never sees a key. It hands each connection to the
// gateway in one of two forms:
//
//   - a TCP socket, which the gateway then owns and which outlives the program;
//   - a [Conn], an SMB Direct connection that the program goes on carrying.
//     Messages and completions cross in rings in shared memory. File data lies
//     in an arena that both processes map, where the card reads and writes it.
//
// Only control (open, listen, dial, describe) goes over gRPC.
package transport

import (
	"context"
	"io"
	"log/slog"
	"net"
	"net/netip"
)

// ContractVersion is the version of this contract and of the rings behind it.
// A gateway refuses a program that was built for another.
const ContractVersion = 1

// Plugin is a transport program.
type Plugin struct {
	Name    string // such as roce
	Version string // of the program; if empty, taken from its build information

	// Open checks the settings and returns a transport that does not listen
	// yet. During a swap two processes have the same transport open.
	Open func(settings Settings, log *slog.Logger) (Transport, error)
}

// Transport makes connections. Its methods may run concurrently.
type Transport interface {
	// Listen passes each connection that arrives at address to accept, until
	// the result is closed; ctx covers only the call. Closing frees the address
	// for another process before it returns, and ends no accepted connection.
	//
	// Listen fails for what only an operator can cure, such as a port in use or
	// an address on another fabric. If a device is merely absent or down it
	// succeeds, says so in Describe, and listens as soon as it can.
	Listen(ctx context.Context, address netip.AddrPort, accept Acceptor) (io.Closer, error)

	// Describe reports the present state. It is called every few seconds.
	Describe(ctx context.Context) (Description, error)
}

// Dialer is a Transport that can also open SMB Direct connections.
type Dialer interface {
	// Dial returns once SMB Direct is negotiated; ctx covers only the call.
	Dial(ctx context.Context, address netip.AddrPort) (Conn, error)
}

// Diagnoser is a Transport that has checks for "smbdgw doctor".
type Diagnoser interface {
	// Diagnose says whether this machine could serve at the addresses. It does
	// not bind them: a running gateway may hold them.
	Diagnose(ctx context.Context, addresses []netip.AddrPort) []Check
}

// Acceptor takes over connections, and closes those that it cannot serve. Its
// methods may run concurrently and may block, so keep them off a data loop.
type Acceptor interface {
	// AcceptDirect takes a connection that has negotiated SMB Direct.
	AcceptDirect(Conn)
	// AcceptSocket takes a socket from which nothing has been read.
	AcceptSocket(*net.TCPConn)
}
