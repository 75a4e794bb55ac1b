package smbdirect

import (
	"strings"
	"testing"
	"testing/synctest"

	"github.com/smbdgw/smbdgw/plugins/internal/rdma"
	"github.com/smbdgw/smbdgw/plugins/internal/rdma/rdmatest"
)

// framed joins messages, each behind a byte that holds its length.
func framed(messages ...[]byte) (stream []byte) {
	for _, m := range messages {
		stream = append(append(stream, byte(len(m))), m...)
	}
	return stream
}

// FuzzServer plays a client's messages, from the negotiate request on, to a server that echoes.
func FuzzServer(f *testing.F) {
	negotiate := linuxRequest.append(nil)
	f.Add(framed(negotiate, fragment(255, "ab", 1), fragment(0, "", 0), fragment(0, "c", 0)))
	f.Add(framed(request{version, version, terms{1, 0, 128, 131072}}.append(nil), fragment(1, "a", 0), fragment(1, "b", 0)))
	f.Fuzz(func(t *testing.T, stream []byte) {
		synctest.Test(t, func(t *testing.T) {
			fabric, counters := rdmatest.New(1), new(Counters)
			result := acceptOne(t, fabric, Options{Counters: counters, Credits: 4})
			peer := dialRaw(t, fabric, nil)
			go func() {
				for len(stream) > 0 {
					n := min(int(stream[0]), len(stream)-1)
					peer.send(stream[1 : 1+n])
					stream = stream[1+n:]
				}
			}()
			if conn := (<-result).conn; conn != nil {
				server := start(t, conn, -1)
				for message := server.next(); message != nil && server.finish(0); message = server.next() {
					server.send(0, message)
				}
				if err := server.ending(); err != nil && strings.HasPrefix(err.Error(), "panic") {
					t.Error(err)
				}
				conn.Close()
			}
			if c := counters.Snapshot(); c.RegisteredBytes+c.SendCredits+c.ReceiveCredits != 0 {
				t.Errorf("gauges after the end: %+v", c)
			}
		})
	})
}

// FuzzResponse checks that no response leads a dialler to sizes it cannot work with.
func FuzzResponse(f *testing.F) {
	f.Add(goodResponse().append(nil))
	f.Fuzz(func(t *testing.T, message []byte) {
		r, err := parseResponse(message)
		if err != nil {
			return
		}
		if again := must(parseResponse(r.append(nil))); again != r {
			t.Errorf("%+v became %+v", r, again)
		}
		offered := Options{}.sizes(rdma.Device{})
		s, err := offered.accept(r)
		if err == nil && (s.send <= dataOffset || s.send > offered.send || s.receive < minReceiveSize || s.receive > offered.receive) {
			t.Errorf("%+v led to %+v", r, s)
		}
	})
}
