// Command transport-roce carries SMB Direct over RoCE for smbdgw, which starts it.
//
// The setting "version" admits only RoCE v1 or v2, and "traffic_class" marks what
// is sent, so that switches put it into their lossless queue.
package main

import (
	"errors"
	"log/slog"
	"math"

	"github.com/smbdgw/smbdgw/internal/version"
	"github.com/smbdgw/smbdgw/plugins/internal/fabric"
	"github.com/smbdgw/smbdgw/plugins/internal/rdmaplugin"
	"github.com/smbdgw/smbdgw/plugins/transport"
)

func main() {
	transport.Serve(transport.Plugin{Name: "roce", Version: version.String(), Open: open})
}

func open(settings transport.Settings, log *slog.Logger) (transport.Transport, error) {
	roceVersion, versionErr := settings.Choice("version", "auto", "auto", "1", "2")
	class, classErr := settings.Int("traffic_class", 0, 0, math.MaxUint8)
	if err := errors.Join(settings.Allow(rdmaplugin.Keys("version", "traffic_class")...), versionErr, classErr); err != nil {
		return nil, err
	}
	config := rdmaplugin.Config{Selector: fabric.Selector{Fabric: fabric.RoCE}, TrafficClass: uint8(class)}
	switch roceVersion {
	case "1":
		config.Selector.RoCEVersion = 1
	case "2":
		config.Selector.RoCEVersion = 2
	}
	return rdmaplugin.Open(config, settings, log)
}
