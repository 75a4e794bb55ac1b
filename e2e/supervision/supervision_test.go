package supervision

import (
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/smbdgw/smbdgw/internal/harness"
)

func awaitRestarts(t *testing.T, gw *harness.Gateway, name string, restarts int) {
	t.Helper()
	harness.Eventually(t, name+" to be restarted", func() bool {
		return gw.Metrics().Sum("smbdgw_plugin_restarts_total", "transport="+name) == float64(restarts)
	})
}

func awaitCut(t *testing.T, c *client) {
	t.Helper()
	harness.Eventually(t, "the connection to end", func() bool { return c.conn.Err() != nil })
}

func TestASwapGoesUnnoticedUntilItDrains(t *testing.T) {
	gw := harness.StartGateway(t, configuration)
	tcp, rdma := connect(t, gw, "tcp"), connect(t, gw, "iwarp")
	old := gw.Transport("iwarp").PID
	undisturbed(t, func() {
		for range 2 {
			gw.Run("swap", "tcp")
			gw.Run("swap", "iwarp", "--binary", filepath.Join(gw.Programs, "transport-iwarp"))
		}
	}, tcp, rdma)
	harness.Eventually(t, "only the process with a connection to be left", func() bool {
		now := gw.Transport("iwarp")
		return len(now.Draining) == 1 && now.Draining[0].PID == old && len(gw.Transport("tcp").Draining) == 0
	})
	harness.Must(t, connect(t, gw, "tcp").round())
	harness.Must(t, connect(t, gw, "iwarp").round())
	harness.Must(t, rdma.round())

	gw.Run("swap", "iwarp", "--drain", "10ms")
	gw.Run("swap", "tcp", "--drain", "10ms")
	awaitCut(t, rdma)
	harness.Eventually(t, "the old process to end", func() bool { return !harness.Alive(old) })
	harness.Must(t, tcp.round())
}

func TestAFaultCostsOnlyTheRDMAConnectionsOfThatTransport(t *testing.T) {
	gw := harness.StartGateway(t, configuration)
	tcp, rdma := connect(t, gw, "tcp"), connect(t, gw, "iwarp")
	for i, signal := range []syscall.Signal{syscall.SIGKILL, syscall.SIGSTOP} {
		undisturbed(t, func() {
			gw.SignalPlugin("tcp", signal)
			awaitRestarts(t, gw, "tcp", i+1)
		}, tcp, rdma)
		harness.Must(t, connect(t, gw, "tcp").round())

		undisturbed(t, func() {
			gw.SignalPlugin("iwarp", signal)
			awaitRestarts(t, gw, "iwarp", i+1)
		}, tcp)
		awaitCut(t, rdma)
		rdma = connect(t, gw, "iwarp")
	}
	harness.Must(t, rdma.round())
}

func TestAFailedSwapSaysWhyAndGoesUnnoticed(t *testing.T) {
	gw := harness.StartGateway(t, configuration)
	future := filepath.Join(gw.Dir("programs"), "future")
	harness.Must(t, os.WriteFile(future, []byte("#!/bin/sh\necho '1|2|unix|/none|grpc|'\n"), 0o700))
	pid := gw.Transport("iwarp").PID
	undisturbed(t, func() {
		for why, flags := range map[string][]string{
			"no such file":                        {"--binary", future + ".missing"},
			"version 2 of the transport contract": {"--binary", future},
			"SHA-256":                             {"--sha256", strings.Repeat("0", 64)},
			`unknown setting "provider"`:          {"--binary", filepath.Join(gw.Programs, "transport-tcp")},
		} {
			if out, err := gw.Try(append([]string{"swap", "iwarp"}, flags...)...); err == nil || !strings.Contains(out, why) {
				t.Errorf("swap %v: %v\n%s", flags, err, out)
			}
		}
	}, connect(t, gw, "iwarp"))
	if now := gw.Transport("iwarp"); now.PID != pid || now.State != "running" {
		t.Errorf("process %d became %+v", pid, now)
	}
	harness.Must(t, connect(t, gw, "iwarp").round())
}

func TestAKilledGatewayLeavesNoOrphanEvenAFrozenOne(t *testing.T) {
	gw := harness.StartGateway(t, configuration+"limits: {plugin_freeze: 10m}\n")
	connect(t, gw, "iwarp")
	gw.Run("swap", "iwarp")
	gw.SignalPlugin("tcp", syscall.SIGSTOP)
	plugins := harness.Family(gw.PID())[1:]
	if len(plugins) != 3 {
		t.Fatalf("the gateway has the children %v", plugins)
	}
	gw.Kill()
	for _, pid := range plugins {
		harness.Eventually(t, "a transport to follow its gateway", func() bool { return !harness.Alive(pid) })
	}
	gw.Start()
}
