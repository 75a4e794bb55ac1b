// Command transport-ib carries SMB Direct over InfiniBand for smbdgw, which starts it.
//
// Clients name the server by the IP address of an IPoIB interface. That interface
// only resolves the address and picks the partition: no data passes through it.
// The subnet manager sets the service level, so there is no traffic class to set.
package main

import (
	"log/slog"

	"github.com/smbdgw/smbdgw/internal/version"
	"github.com/smbdgw/smbdgw/plugins/internal/fabric"
	"github.com/smbdgw/smbdgw/plugins/internal/rdmaplugin"
	"github.com/smbdgw/smbdgw/plugins/transport"
)

func main() {
	transport.Serve(transport.Plugin{Name: "ib", Version: version.String(), Open: open})
}

func open(settings transport.Settings, log *slog.Logger) (transport.Transport, error) {
	if err := settings.Allow(rdmaplugin.Keys()...); err != nil {
		return nil, err
	}
	return rdmaplugin.Open(rdmaplugin.Config{Selector: fabric.Selector{Fabric: fabric.InfiniBand}}, settings, log)
}
