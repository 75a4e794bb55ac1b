package smbdirect

import (
	"context"
	"errors"
	"log/slog"

	"github.com/smbdgw/smbdgw/plugins/internal/rdma"
	"github.com/smbdgw/smbdgw/plugins/transport"
)

// Serve negotiates with each of a listener's requests, many at once, and passes
// the connections to accept. It returns the error that finished the listener.
// Negotiations under way then go on, each within its timeout: the listener may
// only have moved to another process.
func Serve(listener rdma.Listener, options Options, accept func(transport.Conn)) error {
	options = options.withDefaults()
	negotiating := make(chan struct{}, options.MaxNegotiating)
	for {
		request, err := listener.Next()
		if err != nil {
			return err
		}
		_, remote := request.Addrs()
		select {
		case negotiating <- struct{}{}:
		default:
			options.Counters.rejected.Add(1)
			options.Log.Warn("refused a connection: too many have yet to negotiate", "remote", remote, "limit", options.MaxNegotiating)
			_ = request.Close() // it rejects the request, and there is nobody to tell if that fails
			continue
		}
		go func() {
			defer func() { <-negotiating }()
			conn, err := Accept(context.Background(), request, options)
			if err == nil {
				accept(conn)
				return
			}
			level := slog.LevelWarn
			if errors.Is(err, rdma.ErrDisconnected) { // a health check, most likely
				level = slog.LevelDebug
			}
			options.Log.Log(context.Background(), level, "SMB Direct negotiation failed", "remote", remote, "error", err)
		}()
	}
}
