package main

import (
	"testing"

	"github.com/smbdgw/smbdgw/plugins/transport"
	"github.com/smbdgw/smbdgw/plugins/transport/transporttest"
)

func TestMain(m *testing.M) { transporttest.Main(m, main) }

func TestTheSoftwareProviderConforms(t *testing.T) {
	transporttest.Run(t, transporttest.Subject{Settings: transport.Settings{"provider": "software"}})
}
