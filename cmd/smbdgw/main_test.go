package main

import (
	"errors"
	"os"
	"strings"
	"testing"

	"github.com/spf13/cobra"
)

func TestCommandsWithoutAGateway(t *testing.T) {
	t.Chdir(t.TempDir())
	for name, text := range map[string]string{
		"good.yaml": "state_dir: state\ntransports: {tcp: {}}\nusers: [{name: '007', password: hunter2}]\nshares: [{name: d, path: .}]",
		"away.yaml": "transports: {tcp: {}}\nshares: [{name: d, path: absent}]",
		"bad.yaml":  "state_dir: state\ntransports: {tcp: {listen: [x]}}\nusers: [{name: a, nt_hash: hunter2}]",
	} {
		if err := os.WriteFile(name, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	for _, c := range []struct {
		args, stdin string
		code        int
		want        string
	}{
		{"validate --config good.yaml", "", 0, "is valid: 1 transport, 1 user, 0 filers, 1 share"},
		{"--config away.yaml validate", "", 0, `warning: away.yaml:2: shares[0].path: "absent": no such file`},
		{"validate --strict --config away.yaml", "", exitConfig, "transport-tcp is missing"},
		{"validate --config bad.yaml", "", exitConfig, "all of them\nbad.yaml:3: users[0].nt_hash: not an NT hash"},
		{"validate --json --config bad.yaml", "", exitConfig, `"key": "transports.tcp.listen[0]"`},
		{"validate --config absent.yaml", "", exitConfig, "smbdgw init"},
		{"config dump --config good.yaml", "", 0, "- name: \"007\"\n    password: (hidden)"},
		{"config dump --json --config good.yaml", "", 0, `"transfer_size": "1MiB"`},
		{"status --config bad.yaml", "", exitUnreachable, "state/admin.sock: it is not running"},
		{"passwd", "Password\n", 0, "a4f49c406510bdcab6824ee7c30fd852\n"}, // MS-NLMP 4.2.2.1.2
		{"passwd", "\n", exitFailed, "empty"},
		{"passwd hunter2", "", exitUsage, "takes no argument"},
		{"serve --dir absent", "", exitFailed, "absent"},
		{"serve --dir . --config good.yaml", "", exitUsage, "smbdgw serve --help"},
		{"swap", "", exitUsage, "smbdgw swap --help"},
		{"swap tcp --drain -1s", "", exitUsage, "negative"},
		{"status --verbose", "", exitUsage, "unknown flag"},
		{"sesions", "", exitUsage, "sessions"},
		{"config", "", exitUsage, "config dump"},
		{"version --json", "", 0, `"plugin_contract": 1`},
		{"completion bash", "", 0, "__start_smbdgw"},
	} {
		var out strings.Builder
		code := run(t.Context(), strings.Fields(c.args), strings.NewReader(c.stdin), &out, &out)
		if got := out.String(); code != c.code || !strings.Contains(got, c.want) || strings.Contains(got, "hunter2") {
			t.Errorf("smbdgw %s: exit code %d, want %d and %q in:\n%s", c.args, code, c.code, c.want, got)
		}
	}
}

func TestEveryCommandIsDocumented(t *testing.T) {
	manual, err := os.ReadFile("../../docs/commands.md")
	if err != nil {
		t.Fatal(err)
	}
	var check func(*cobra.Command)
	check = func(cmd *cobra.Command) {
		if cmd.Example == "" || !strings.Contains(string(manual), "`"+cmd.CommandPath()) {
			t.Errorf("%s lacks an example, or a line in docs/commands.md", cmd.CommandPath())
		}
		for _, child := range cmd.Commands() {
			check(child)
		}
	}
	check(rootCommand())
}

func TestClientsTextStaysText(t *testing.T) {
	var out strings.Builder
	printTable(&out, "A\tB", [][]any{{"dir\\é \x1b[2J\n\t\u202e", ""}})
	if want := `dir\é \x1b[2J\n\t\u202e  -`; !strings.Contains(out.String(), want) {
		t.Errorf("got %q, want %s", out.String(), want)
	}
	if got, want := shellWord("it's $x"), `'it'\''s $x'`; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

func TestInitNamesTheFabricsThatWereFound(t *testing.T) {
	d := draft{Installed: true, TCPPort: 445, User: "007", Password: `a"b\c #d`}
	d.Devices = map[string][]string{"ib": {"mlx5_0", "mlx5_0", "mlx5_1"}}
	d.Errors = map[string]error{"iwarp": errors.New("it is\nmissing")}
	text, c, err := d.render()
	if err != nil {
		t.Fatalf("%v\n%s", err, text)
	}
	if len(c.Transports) != 2 || len(c.Transports["ib"].Listen) != 1 || c.Users[0].Password.Reveal() != d.Password ||
		!strings.Contains(string(text), "# InfiniBand: mlx5_0, mlx5_1\n") {
		t.Errorf("got %+v from:\n%s", c, text)
	}
}
