package backends

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"time"

	"github.com/smbdgw/smbdgw/backends/internal/smb"
	"github.com/smbdgw/smbdgw/internal/auth"
	"github.com/smbdgw/smbdgw/internal/link"
	"github.com/smbdgw/smbdgw/internal/smbclient"
)

// Why Check failed, if the filer could be reached.
var (
	ErrLogon   = smb.ErrLogon
	ErrNoShare = smb.ErrNoShare
)

const tcp = "tcp"

// Filer says how to reach a filer. A zero field takes its default.
type Filer struct {
	Name           string
	Addresses      []string // host:port; names are resolved at each dial
	Transport      string   // tcp, or a name for Options.Dialer
	Sign, Encrypt  bool     // every request, not only those that arrived so
	RDMATransforms bool
	Channels       int           // connections for each client; 1
	Timeout        time.Duration // of silence, before the filer counts as hung; 20s
	Hold           time.Duration // how long requests wait for a lost filer; 25s
	ProbeInterval  time.Duration // 15s
}

// Health is the state of a filer.
type Health struct {
	Filer, Address, Transport string

	Up      bool
	Checked time.Time     // zero before the first probe
	Latency time.Duration // of one round trip
	Error   string

	Sessions   int
	Reconnects uint64
}

type openFiler struct {
	Filer
	remote *smb.Filer
}

// openFiler finds the filer, or starts it and its probes. The mutex is held.
func (s *Set) openFiler(f Filer) (*openFiler, error) {
	if i := slices.IndexFunc(s.filers, func(open *openFiler) bool { return reflect.DeepEqual(open.Filer, f) }); i >= 0 {
		return s.filers[i], nil
	}
	remote, err := s.newFiler(f)
	if err != nil {
		return nil, err
	}
	remote.Watch(cmp.Or(f.ProbeInterval, 15*time.Second))
	open := &openFiler{f, remote}
	s.filers = append(s.filers, open)
	return open, nil
}

func (s *Set) newFiler(f Filer) (*smb.Filer, error) {
	if len(f.Addresses) == 0 {
		return nil, fmt.Errorf("filer %s has no address", f.Name)
	}
	config := smb.Config{
		Name: f.Name, Addresses: f.Addresses, Transforms: f.RDMATransforms, Channels: max(f.Channels, 1), Log: s.options.Log,
		// Together they stay well under the 60 s after which Windows gives up on a request.
		Timeout: cmp.Or(f.Timeout, 20*time.Second), Hold: cmp.Or(f.Hold, 25*time.Second),
		Account: func() (auth.Credential, error) {
			if s.options.Account == nil {
				return nil, errors.New("there is no service account")
			}
			return s.options.Account(f.Name)
		},
	}
	if f.Encrypt {
		config.Protection = smbclient.Sealed
	} else if f.Sign {
		config.Protection = smbclient.Signed
	}
	if cmp.Or(f.Transport, tcp) != tcp {
		config.Dialer = func() (link.Dialer, error) { return s.options.Dialer(f.Transport) }
	}
	return smb.New(config), nil
}

// Health describes each filer that a share uses, by name. It never waits for one.
func (s *Set) Health() (list []Health) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, f := range slices.Backward(s.filers) { // in a reload, the newer of two counts
		h := f.remote.Health()
		entry := Health{
			Filer: f.Name, Address: h.Address, Transport: cmp.Or(f.Transport, tcp), Up: h.Err == nil && !h.Checked.IsZero(),
			Checked: h.Checked, Latency: h.Latency, Sessions: h.Sessions, Reconnects: h.Reconnects,
		}
		if h.Err != nil {
			entry.Error = h.Err.Error()
		}
		list = append(list, entry)
	}
	slices.SortStableFunc(list, func(a, b Health) int { return strings.Compare(a.Filer, b.Filer) })
	return slices.CompactFunc(list, func(a, b Health) bool { return a.Filer == b.Filer })
}

// Check logs in to a filer with its service account, and connects to the share
// remote unless that is empty.
func (s *Set) Check(ctx context.Context, f Filer, remote string) error {
	filer, err := s.newFiler(f)
	if err != nil {
		return err
	}
	defer filer.Close()
	return filer.Check(ctx, remote)
}

// ListShares returns the shares that a filer shows, without the hidden ones.
func (s *Set) ListShares(ctx context.Context, f Filer) ([]string, error) {
	filer, err := s.newFiler(f)
	if err != nil {
		return nil, err
	}
	defer filer.Close()
	return filer.ListShares(ctx)
}
