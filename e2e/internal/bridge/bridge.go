// Package bridge lets a client that speaks only TCP reach a server over SMB
// Direct. It relays whole messages, so their data travels inline.
package bridge

import (
	"context"
	"encoding/binary"
	"io"
	"net"
	"net/netip"
	"sync"

	"github.com/smbdgw/smbdgw/internal/link"
)

const prefixSize = 4

// Serve relays each connection of the listener to target, until the listener
// is closed and the connections have ended.
func Serve(listener net.Listener, dialer link.Dialer, target netip.AddrPort) {
	var relays sync.WaitGroup
	defer relays.Wait()
	for {
		client, err := listener.Accept()
		if err != nil {
			return
		}
		relays.Go(func() {
			defer client.Close()
			server, err := dialer.Dial(context.Background(), target)
			if err != nil {
				return
			}
			relays.Go(func() {
				defer server.Close()
				toServer(client, server)
			})
			toClient(server, client)
		})
	}
}

func toServer(client net.Conn, server link.Direct) {
	for {
		var prefix [prefixSize]byte
		if _, err := io.ReadFull(client, prefix[:]); err != nil || prefix[0] != 0 {
			return
		}
		message := make([]byte, binary.BigEndian.Uint32(prefix[:]))
		if _, err := io.ReadFull(client, message); err != nil || server.Send(message, link.Invalidate{}) != nil {
			return
		}
	}
}

func toClient(server link.Direct, client net.Conn) {
	var frame []byte
	allocate := func(size int) ([]byte, error) {
		frame = make([]byte, prefixSize+size)
		binary.BigEndian.PutUint32(frame, uint32(size))
		return frame[prefixSize:], nil
	}
	for {
		if _, err := server.Receive(allocate); err != nil {
			return
		}
		if _, err := client.Write(frame); err != nil {
			return
		}
	}
}
