//go:build long

package supervision

import (
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"testing"

	"github.com/smbdgw/smbdgw/e2e/internal/lab"
	"github.com/smbdgw/smbdgw/internal/harness"
	"github.com/smbdgw/smbdgw/plugins/transport/transporttest"
)

// subjectKey names the program to test, for this test's own run in the guest.
const subjectKey = "SMBDGW_CONFORMANCE_SUBJECT"

func TestVerbsConforms(t *testing.T) {
	if program := os.Getenv(subjectKey); program != "" {
		transporttest.Run(t, transporttest.Subject{Program: program, Address: netip.MustParseAddr(lab.GuestIP)})
		return
	}
	if !lab.Enter(t) {
		return
	}
	programs := harness.VerbsPrograms(t)
	self, err := os.ReadFile("/proc/self/exe")
	harness.Must(t, err)
	for driver, name := range map[lab.Driver]string{lab.RXE: "transport-roce", lab.SIW: "transport-iwarp"} {
		t.Run(string(driver), func(t *testing.T) {
			guest := lab.Boot(t, driver)
			t.Log(guest.Run(t, fmt.Sprintf("install %s /run/suite; %s=%s /run/suite -test.v -test.run TestVerbsConforms",
				guest.WriteFile(t, "suite", string(self)), subjectKey, filepath.Join(programs, name))))
		})
	}
}
