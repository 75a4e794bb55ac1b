package transport_test

import (
	"context"
	"io"
	"log/slog"
	"net"
	"net/netip"
	"sync"

	"github.com/smbdgw/smbdgw/plugins/transport"
)

// plain hands every TCP connection to the gateway.
type plain struct{ sockets sync.Map }

func (p *plain) Listen(_ context.Context, address netip.AddrPort, accept transport.Acceptor) (io.Closer, error) {
	socket, err := net.ListenTCP("tcp", net.TCPAddrFromAddrPort(address))
	if err != nil {
		return nil, err
	}
	p.sockets.Store(socket, socket.Addr().(*net.TCPAddr).AddrPort())
	go func() {
		defer p.sockets.Delete(socket)
		for {
			conn, err := socket.AcceptTCP()
			if err != nil {
				return
			}
			accept.AcceptSocket(conn)
		}
	}()
	return socket, nil
}

func (p *plain) Describe(context.Context) (d transport.Description, _ error) {
	for _, address := range p.sockets.Range {
		d.Listeners = append(d.Listeners, transport.Listener{Address: address.(netip.AddrPort)})
	}
	return d, nil
}

func Example() {
	transport.Serve(transport.Plugin{
		Name: "plain",
		Open: func(settings transport.Settings, _ *slog.Logger) (transport.Transport, error) {
			return &plain{}, settings.Allow()
		},
	})
}
