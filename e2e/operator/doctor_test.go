package operator_test

import (
	"encoding/json"
	"errors"
	"net"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/smbdgw/smbdgw/internal/control"
	"github.com/smbdgw/smbdgw/internal/harness"
)

// expectFindings runs doctor. Each of want must match a finding, whose check,
// detail and fix need only contain the wanted text; and nothing else may fail.
func expectFindings(t *testing.T, g *harness.Gateway, want ...control.Finding) {
	t.Helper()
	out, err := g.Try("doctor", "--json")
	var report struct {
		OK       bool
		Findings []control.Finding
	}
	if err := json.NewDecoder(strings.NewReader(out)).Decode(&report); err != nil {
		t.Fatalf("%v in\n%s", err, out)
	}
	if exit, _ := errors.AsType[*exec.ExitError](err); report.OK != (err == nil) || err != nil && exit.ExitCode() != 5 {
		t.Errorf("ok is %v, but the exit status is %v", report.OK, err)
	}
	found := map[control.Finding]bool{}
	for _, f := range report.Findings {
		expected := f.Verdict != "fail"
		for _, w := range want {
			if f.Verdict == w.Verdict && f.Subject == w.Subject &&
				strings.Contains(f.Check, w.Check) && strings.Contains(f.Detail, w.Detail) && strings.Contains(f.Fix, w.Fix) {
				found[w], expected = true, true
			}
		}
		if !expected || (f.Fix == "") != (f.Verdict == "ok") {
			t.Errorf("unexpected: %+v", f)
		}
	}
	for _, w := range want {
		if !found[w] {
			t.Errorf("missing: %+v in\n%s", w, out)
		}
	}
	if strings.Contains(out, "-secret") {
		t.Errorf("a password is in\n%s", out)
	}
}

func TestDoctorMovesAFileThroughEachTransport(t *testing.T) {
	t.Parallel()
	g := harness.StartGateway(t, front+`
shares:
  - {name: archive, path: "${dir:archive}", read_only: true}
  - {name: scratch, path: "${dir:scratch}", users: [editor]}
`)
	expectFindings(t, g,
		control.Finding{Verdict: "ok", Subject: "settings", Check: "direct placement"},
		control.Finding{Verdict: "ok", Subject: "tcp", Check: "transfer", Detail: "inline"},
		control.Finding{Verdict: "ok", Subject: "iwarp", Check: "transfer", Detail: "placed by RDMA"},
	)
	if moved := g.Metrics().Sum("smbdgw_data_bytes_total", "transport=iwarp", "placement=rdma"); moved != 2<<20 {
		t.Errorf("the gateway saw %v bytes placed", moved)
	}
	if left, err := os.ReadDir(g.Dir("scratch")); err != nil || len(left) > 0 {
		t.Errorf("left behind: %v (%v)", left, err)
	}
	if out := g.Run("doctor"); !strings.Contains(out, "ok    iwarp: transfer: ") || !strings.Contains(out, "0 failures, 0 warnings") {
		t.Errorf("the report is\n%s", out)
	}
}

func TestDoctorBeforeTheFirstStart(t *testing.T) {
	t.Parallel()
	g := harness.NewGateway(t, `
server: {require_signing: true}
transports:
  tcp: {listen: ["${addr:taken}", "${addr:free}"]}
  iwarp: {listen: ["${addr:iwarp}"], provider: software}
  roce: {listen: ["127.0.0.1:445"], binary: "${dir:empty}/transport-roce"}
users: [{name: render, password: render-secret}]
filers: [{name: attic, address: "${addr:attic}", user: filer, password: filer-secret}]
shares:
  - {name: far, filer: attic, share: data}
`)
	squatter, err := net.Listen("tcp", g.Addr("taken"))
	harness.Must(t, err)
	defer squatter.Close()
	expectFindings(t, g,
		control.Finding{Verdict: "warn", Subject: "gateway", Detail: "not running"},
		control.Finding{Verdict: "warn", Subject: "settings", Detail: "server.require_signing keeps file data inline"},
		control.Finding{Verdict: "fail", Subject: "tcp", Check: g.Addr("taken"), Detail: "in use", Fix: "ss -ltnp"},
		control.Finding{Verdict: "ok", Subject: "tcp", Check: g.Addr("free"), Detail: "free"},
		control.Finding{Verdict: "fail", Subject: "roce", Check: "plugin", Detail: "transport-roce", Fix: "plugin_dir"},
		control.Finding{Verdict: "fail", Subject: "filer attic", Detail: "refused", Fix: "check that the filer runs"},
	)
}

func TestDoctorOnFilers(t *testing.T) {
	t.Parallel()
	filer := harness.StartFiler(t)
	g := harness.StartGateway(t, front+`
filers:
  - `+filer.YAML("nas")+`
  - {name: locked, address: "`+filer.Addr+`", user: filer, password: wrong-secret}
shares:
  - {name: projects, filer: nas, share: data}
  - {name: typo, filer: nas, share: dada}
  - {name: personal, filer: nas, share: data, identity: passthrough}
  - {name: shut, filer: locked, share: data}
`)
	expectFindings(t, g,
		control.Finding{Verdict: "ok", Subject: "filer nas", Check: "login"},
		control.Finding{Verdict: "ok", Subject: "share projects"},
		control.Finding{Verdict: "fail", Subject: "share typo", Check: "dada", Fix: "set share"},
		control.Finding{Verdict: "fail", Subject: "share personal", Detail: "refused the login of render", Fix: "passthrough"},
		control.Finding{Verdict: "fail", Subject: "filer locked", Detail: "refused the login of filer", Fix: "password"},
		control.Finding{Verdict: "ok", Subject: "iwarp", Check: "transfer", Detail: "share projects"},
	)
}
