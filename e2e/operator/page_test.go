package operator_test

import (
	"fmt"
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/smbdgw/smbdgw/internal/harness"
)

func TestStatusPage(t *testing.T) {
	t.Parallel()
	harness.Need(t, "chromium")
	if !harness.PrivateNetwork(t) { // nothing outside can be reached from there
		return
	}
	filer := harness.StartFiler(t)
	g := harness.NewGateway(t, front+`
filers:
  - {name: nas, address: "`+filer.Addr+`", user: filer, password: filer-secret, probe_interval: 500ms}
shares:
  - {name: projects, filer: nas, share: data}
  - {name: scratch, path: "${dir:scratch}"}
`)
	// A copy of the programs lets the test take one away.
	g.Programs = g.Dir("bin")
	harness.Run(t, "cp", "-r", harness.Programs(t)+"/.", g.Programs)
	g.Start()
	page := openBrowser(t, "http://"+g.Addr("admin")+"/")
	page.await("#health", "Healthy")
	page.await("#storage .good", "nas")
	page.await("#clients", "No client")

	loadOverTCP(t, harness.GoSMB{Addr: g.Addr("tcp"), Share: "scratch", User: "editor", Sign: true}, 100_000)
	loadOverRDMA(t, g, "scratch", gently)
	page.await("#clients .inline", "editor at 127.0.0.1")
	page.await("#clients .inline", "signed")
	page.await("#clients .rdma", "by RDMA")
	page.await("#throughput .figure", "% placed by RDMA")
	page.await("#wires .rdma.busy", "")

	const markup = `<img src=x onerror=alert(1)><b>`
	if _, _, err := (harness.GoSMB{Addr: g.Addr("tcp"), User: markup}).Login(); err == nil {
		t.Fatal("an unknown user logged in")
	}
	page.await("#events .bad", markup)
	if made := page.texts("main img, main b"); len(made) > 0 {
		t.Errorf("a client's name became %d elements", len(made))
	}

	program := filepath.Join(g.Programs, "transport-iwarp")
	harness.Must(t, os.Rename(program, program+".away"))
	killed := g.SignalPlugin("iwarp", syscall.SIGKILL)
	page.await("#transport-iwarp.bad", "iwarp")
	page.await("#health.bad", "iwarp is")
	page.await("#events .bad", fmt.Sprint(killed))
	page.await("#transport-tcp.good", "running")
	harness.Must(t, os.Rename(program+".away", program))
	page.await("#transport-iwarp.good", "restart")

	filer.Stop()
	page.await("#health.bad", "nas is down")
	if len(page.complaints) > 0 {
		t.Errorf("the browser complained: %q", page.complaints)
	}
}
