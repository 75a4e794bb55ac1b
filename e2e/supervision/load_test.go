package supervision

import (
	"bytes"
	"crypto/rand"
	"fmt"
	"sync/atomic"
	"testing"

	"golang.org/x/sync/errgroup"

	"github.com/smbdgw/smbdgw/e2e/internal/dial"
	"github.com/smbdgw/smbdgw/internal/auth"
	"github.com/smbdgw/smbdgw/internal/fscc"
	"github.com/smbdgw/smbdgw/internal/harness"
	"github.com/smbdgw/smbdgw/internal/smb2"
	"github.com/smbdgw/smbdgw/internal/smbclient"
)

const configuration = `
transports:
  tcp: {listen: ["${addr:tcp}"]}
  iwarp: {listen: ["${addr:iwarp}"], provider: software}
users:
  - {name: alice, password: alice-secret}
shares:
  - {name: data, path: "${dir:data}"}
`

// client has one connection and never makes another, so any cut is an error.
type client struct {
	t      *testing.T
	conn   *smbclient.Conn
	file   smbclient.File
	rounds atomic.Int64
}

func connect(t *testing.T, gw *harness.Gateway, transport string) *client {
	t.Helper()
	var options smbclient.Options
	if transport != "tcp" {
		options.Dialer = dial.IWARP(t, gw.Programs)
	}
	conn, err := smbclient.Dial(t.Context(), gw.Addr(transport), options)
	harness.Must(t, err)
	t.Cleanup(conn.Close)
	session, err := conn.Login(t.Context(), smbclient.Login{Credential: auth.NTLMCredential("alice", "", auth.NTHash("alice-secret"))})
	harness.Must(t, err)
	tree, err := session.Connect(t.Context(), smbclient.Mode{}, "data")
	harness.Must(t, err)
	file, _, err := tree.Open(t.Context(), smbclient.Mode{}, &smb2.CreateRequest{OpenParams: smb2.OpenParams{
		Name:   rand.Text(),
		Access: fscc.GenericRead | fscc.GenericWrite, Disposition: fscc.OpenIf,
	}})
	harness.Must(t, err)
	return &client{t: t, conn: conn, file: file}
}

// round writes a block and reads it back.
func (c *client) round() error {
	want := harness.Random(64<<10, byte(c.rounds.Load()))
	if err := c.file.Write(c.t.Context(), 0, want, 0); err != nil {
		return err
	}
	got := make([]byte, len(want))
	if n, err := c.file.ReadAt(c.t.Context(), got, 0); err != nil || !bytes.Equal(got[:n], want) {
		return fmt.Errorf("read back %d other bytes: %w", n, err)
	}
	c.rounds.Add(1)
	return nil
}

// undisturbed runs event while the clients work, and fails if one of them notices.
func undisturbed(t *testing.T, event func(), clients ...*client) {
	t.Helper()
	var over atomic.Bool
	var load errgroup.Group
	for _, c := range clients {
		load.Go(func() error {
			for !over.Load() {
				if err := c.round(); err != nil {
					return fmt.Errorf("the client on %s: %w", c.conn.Info().Remote, err)
				}
			}
			return c.round()
		})
	}
	defer func() {
		over.Store(true)
		if err := load.Wait(); err != nil {
			t.Error(err)
		}
	}()
	event()
}
