// Package backends opens the backend that a share names: a directory, or a
// share of a filer.
package backends

import (
	"fmt"
	"log/slog"
	"slices"
	"sync"

	"github.com/smbdgw/smbdgw/backends/internal/local"
	"github.com/smbdgw/smbdgw/backends/internal/smb"
	"github.com/smbdgw/smbdgw/internal/auth"
	"github.com/smbdgw/smbdgw/internal/link"
	"github.com/smbdgw/smbdgw/internal/vfs"
)

// Options connect a Set to the rest of the gateway. The functions are called at
// each login, so a new password or a swapped plugin needs no reopening.
type Options struct {
	Log *slog.Logger
	// Account returns a filer's service account.
	Account func(filer string) (auth.Credential, error)
	// Dialer returns an RDMA transport.
	Dialer func(transport string) (link.Dialer, error)
}

// Share names a backend: by Path, or by Filer and Remote.
type Share struct {
	Name        string
	Path        string
	Filer       *Filer
	Remote      string
	Passthrough bool // log in to the filer as the client's own user
}

// Set is the backends of one gateway. It is safe for concurrent use.
type Set struct {
	options Options
	host    *local.Host

	mu     sync.Mutex
	shares []*openShare
	filers []*openFiler
}

type openShare struct {
	Share
	backend vfs.Backend
	filer   *openFiler // nil for a directory
	users   int
}

// New returns an empty Set.
func New(options Options) *Set {
	return &Set{options: options, host: local.NewHost(options.Log)}
}

// Open returns a share's backend. It never dials, so a filer that is down stops
// nothing. Equal shares get the same backend, which lasts until each Open has
// had its Release: a reload that opens the new shares and then releases the old
// disturbs none that is unchanged.
func (s *Set) Open(share Share) (vfs.Backend, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	wanted := &openShare{Share: share, users: 1}
	if share.Filer != nil {
		var err error
		if wanted.filer, err = s.openFiler(*share.Filer); err != nil {
			return nil, err
		}
		wanted.Filer = &wanted.filer.Filer
	}
	if i := slices.IndexFunc(s.shares, func(open *openShare) bool { return open.Share == wanted.Share }); i >= 0 {
		s.shares[i].users++
		return s.shares[i].backend, nil
	}
	if wanted.filer != nil {
		wanted.backend = &smb.Share{Filer: wanted.filer.remote, Name: share.Remote, Passthrough: share.Passthrough}
	} else {
		directory, err := s.host.OpenShare(local.Options{Name: share.Name, Path: share.Path})
		if err != nil {
			return nil, fmt.Errorf("share %s: %w", share.Name, err)
		}
		wanted.backend = directory
	}
	s.shares = append(s.shares, wanted)
	return wanted.backend, nil
}

// Release undoes one Open.
func (s *Set) Release(backend vfs.Backend) {
	s.mu.Lock()
	defer s.mu.Unlock()
	i := slices.IndexFunc(s.shares, func(open *openShare) bool { return open.backend == backend })
	if i < 0 {
		return
	}
	share := s.shares[i]
	if share.users--; share.users > 0 {
		return
	}
	s.shares = slices.Delete(s.shares, i, i+1)
	share.closeDirectory()
	if share.filer != nil && !slices.ContainsFunc(s.shares, func(open *openShare) bool { return open.filer == share.filer }) {
		s.filers = slices.DeleteFunc(s.filers, func(open *openFiler) bool { return open == share.filer })
		share.filer.remote.Retire()
	}
}

// Close ends every backend.
func (s *Set) Close() {
	s.mu.Lock()
	shares, filers := s.shares, s.filers
	s.shares, s.filers = nil, nil
	s.mu.Unlock()
	for _, share := range shares {
		share.closeDirectory()
	}
	for _, filer := range filers {
		filer.remote.Close()
	}
}

func (s *openShare) closeDirectory() {
	if directory, ok := s.backend.(*local.Share); ok {
		_ = directory.Close() // it only gives descriptors back
	}
}
