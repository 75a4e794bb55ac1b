//go:build !verbs || !cgo

package verbs

import "github.com/smbdgw/smbdgw/plugins/internal/rdma"

// New fails with ErrNotBuilt.
func New(Options) (rdma.Provider, error) { return nil, ErrNotBuilt }
