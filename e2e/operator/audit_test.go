package operator_test

import (
	"encoding/json"
	"slices"
	"strings"
	"testing"

	"github.com/smbdgw/smbdgw/internal/harness"
)

func TestAuditLog(t *testing.T) {
	t.Parallel()
	g := harness.StartGateway(t, front+`
audit_log: "${dir:log}/audit.log"
shares:
  - {name: scratch, path: "${dir:scratch}"}
  - {name: private, path: "${dir:private}", users: [render]}
`)
	const forged = "eve\n{\"action\":\"admin\"}\x1b[2J"
	if _, _, err := (harness.GoSMB{Addr: g.Addr("tcp"), User: forged, Password: "guess"}).Login(); err == nil {
		t.Error("an unknown user logged in")
	}
	if _, _, err := (harness.GoSMB{Addr: g.Addr("tcp"), Share: "private", User: "editor"}).Connect(); err == nil {
		t.Error("a share admitted a user who is not on its list")
	}
	share := harness.GoSMB{Addr: g.Addr("tcp"), Share: "scratch", User: "editor"}.Mount(t)
	harness.Must(t, share.WriteFile("draft", nil, 0o644))
	harness.Must(t, share.Rename("draft", "final"))
	harness.Must(t, share.Remove("final"))
	g.Run("reload")
	g.Run("swap", "iwarp")
	g.Stop()

	type record struct {
		Action, User, Share, Path, Target, Command string
		OK                                         bool
	}
	text := readFile(t, g.Dir("log"), "audit.log")
	var got []record
	for line := range strings.Lines(text) {
		var r record
		harness.Must(t, json.Unmarshal([]byte(line), &r))
		if r.Action == "admin" {
			r.User = "" // whoever runs the test
		}
		got = append(got, r)
	}
	want := []record{
		{Action: "login", User: forged},
		{Action: "login", User: "editor", OK: true},
		{Action: "denied", User: "editor", Share: "private"},
		{Action: "login", User: "editor", OK: true},
		{Action: "rename", User: "editor", Share: "scratch", Path: "draft", Target: "final", OK: true},
		{Action: "delete", User: "editor", Share: "scratch", Path: "final", OK: true},
		{Action: "admin", Command: "reload", OK: true},
		{Action: "admin", Command: "swap", Target: "iwarp", OK: true},
	}
	if !slices.Equal(got, want) {
		t.Errorf("the audit log holds\n%s\nwant %+v", text, want)
	}
	for _, leak := range []string{"-secret", "guess", "\x1b", "\n{\"action\":\"admin\"}"} {
		if strings.Contains(text+g.Log(), leak) {
			t.Errorf("a log holds %q", leak)
		}
	}
}
