package config

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"reflect"
	"strings"
	"testing"
	"time"

	"go.yaml.in/yaml/v3"
	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/charmap"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/encoding/unicode/utf32"
)

const (
	tcp = "transports: {tcp: {listen: ['127.0.0.1:4445']}}\n"
	nas = "filers: [{name: nas, address: nas.example, user: u, password: p}]\n"
)

var secretFiles = map[string]string{
	"/etc/gw/plain":   "from file \n",
	"/etc/gw/notepad": "\xff\xfea\x00b\x00\r\x00\n\x00",
	"/etc/gw/hash":    "8846F7EAEE8FB117AD06BDD830B7586C\n",
	"/etc/gw/two":     "one\ntwo\n",
}

func load(text string, environ ...string) (*Config, error) {
	r := newReader("/etc/gw/gw.yaml", environ)
	r.readFile = func(path string) ([]byte, error) {
		if text, ok := secretFiles[path]; ok {
			return []byte(text), nil
		}
		return nil, fs.ErrNotExist
	}
	return r.load([]byte(text))
}

func mustLoad(t *testing.T, text string, environ ...string) *Config {
	t.Helper()
	c, err := load(text, environ...)
	if err != nil {
		t.Fatalf("%v\nin:\n%s", err, text)
	}
	return c
}

func same(t *testing.T, got, want *Config) {
	t.Helper()
	got.Warnings, want.Warnings = nil, nil
	if !reflect.DeepEqual(got, want) {
		t.Errorf("got  %+v\nwant %+v", got, want)
	}
}

func TestExample(t *testing.T) {
	c, err := Load("smbdgw.example.yaml")
	if err != nil {
		t.Fatal(err)
	}
	got := fmt.Sprintln(c.Transports["iwarp"].Listen, c.Filers[0].Addresses, c.Users[0].Password.Reveal(), c.Shares[0].Share)
	if want := "[0.0.0.0:5445] [nas.example:445] change-me projects\n"; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

func TestDefaults(t *testing.T) {
	c := mustLoad(t, "transports:\n  tcp:\n  iwarp:\n  roce:\n"+
		"filers: [{name: nas, address: nas, transport: roce, user: u, password: p}]\n"+
		"shares: [{name: data, filer: nas}, {name: here, path: files}]", "XDG_STATE_HOME=/state")
	got := fmt.Sprintln(c.Transports["tcp"].Listen, c.Transports["iwarp"].Listen, c.Transports["roce"].Listen,
		c.Shares[0].Share, c.Shares[0].Identity, c.Shares[1].Path, c.Limits.TransferSize, c.Filers[0].Hold)
	if want := "[0.0.0.0:445] [0.0.0.0:5445] [] data service /etc/gw/files 1MiB 25s\n"; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
	if !strings.HasPrefix(c.StateDir, "/state/smbdgw/") || c.Admin.Socket != c.StateDir+"/admin.sock" {
		t.Errorf("state in %s, socket %s", c.StateDir, c.Admin.Socket)
	}
	if other := newReader("/etc/gw/other.yaml", []string{"XDG_STATE_HOME=/state"}).defaultStateDir(); other == c.StateDir {
		t.Errorf("two files share the state directory %s", other)
	}
}

func TestEncodingsAndLineEnds(t *testing.T) {
	const clean = tcp + "users:\n  - name: Zoë\n    password: pässword€\n"
	for name, to := range map[string]encoding.Encoding{
		"utf-8 with mark":  unicode.UTF8BOM,
		"utf-16le":         unicode.UTF16(unicode.LittleEndian, unicode.UseBOM),
		"utf-16be":         unicode.UTF16(unicode.BigEndian, unicode.UseBOM),
		"utf-16le no mark": unicode.UTF16(unicode.LittleEndian, unicode.IgnoreBOM),
		"utf-16be no mark": unicode.UTF16(unicode.BigEndian, unicode.IgnoreBOM),
		"utf-32le":         utf32.UTF32(utf32.LittleEndian, utf32.UseBOM),
		"utf-32be":         utf32.UTF32(utf32.BigEndian, utf32.UseBOM),
		"windows-1252":     charmap.Windows1252,
	} {
		for _, end := range []string{"\n", "\r\n", "\r", "\r\r\n", " \t\n\t\n"} {
			t.Run(fmt.Sprintf("%s %q", name, end), func(t *testing.T) {
				saved, err := to.NewEncoder().String(strings.ReplaceAll(clean, "\n", end))
				if err != nil {
					t.Fatal(err)
				}
				same(t, mustLoad(t, saved), mustLoad(t, clean))
			})
		}
	}
}

func TestTextStaysAsTyped(t *testing.T) {
	for _, text := range strings.Fields(`0123 1e3 0x1F 1.10 no True null ~ 2024-01-02 12:30 1_000 .inf a#b $HOME ${x} пароль 密码 a\nb`) {
		c := mustLoad(t, fmt.Sprintf("%susers:\n- name: u\n  password: %s\nshares:\n- path: /x\n  name: s\n  comment: %[2]s\n", tcp, text))
		if got := c.Users[0].Password.Reveal(); got != text || c.Shares[0].Comment != text {
			t.Errorf("%s was read as %s and %s", text, got, c.Shares[0].Comment)
		}
	}
	c := mustLoad(t, tcp+"users: [{name: 007, password: p}, {name: a.b, password: p}]\nshares: [{name: 1.10, path: /x, users: [007, A.B]}]")
	if got := fmt.Sprintln(c.Shares[0].Name, c.Shares[0].Users); got != "1.10 [007 a.b]\n" {
		t.Errorf("got %s", got)
	}
}

func TestSecretsThatYAMLAlters(t *testing.T) {
	c := mustLoad(t, tcp+"users:\n- name: a\n  password: |\n    p #1\n- name: b\n  password: p #1\n- name: c\n  password: p # remark\n- name: d\n  password: “p”")
	if got := c.Users[0].Password.Reveal(); got != "p #1" {
		t.Errorf("a block was read as %q", got)
	}
	if got := c.Warnings.Error(); strings.Count(got, "is a comment") != 1 || !strings.Contains(got, ":7: users[1].password") ||
		!strings.Contains(got, "users[3].password: its curly quotes") {
		t.Errorf("warnings: %s", got)
	}
}

func TestSpellingsMeanTheSame(t *testing.T) {
	for _, group := range [][]string{
		{
			tcp + nas + "shares: [{name: d, filer: nas, share: projects}]",
			tcp + nas + "shares: [{name: d, filer: NAS, share: projects}]",
			tcp + nas + `shares: [{name: d, share: \\nas\projects}]`,
			tcp + nas + `shares: [{name: d, filer: nas, share: '\\NAS.example\projects\'}]`,
			tcp + nas + `shares: [{name: d, share: "\\\\nas\\projects"}]`,
			tcp + nas + "shares: [{name: d, filer: //nas/projects}]",
			tcp + nas + "shares: [{name: d, share: 'smb://nas.example/projects/'}]",
			tcp + `filers: [{name: nas, address: \\nas.example\projects, user: u, password: p}]` + "\nshares: [{name: d, filer: nas}]",
			tcp + "filers: [{name: nas, addresses: ['nas.example:445'], user: u, password: p}]\nshares: [{name: d, filer: nas, share: projects}]",
		},
		{
			tcp + "users:\n- {name: é, password: p}\n- {name: ü, password: p}",
			tcp + "users:\n- {name: é, password: p}\n- {name: \xfc, password: p}",
		},
		{
			tcp,
			"Transports: {TCP: {Listen: 'localhost:4445'}}",
			"---\ntransports:\n\u00a0\u00a0tcp:\u00a0{listen: '127.0.0.1:4445'}\n...\n",
			"```yaml\ntransports:\n\ttcp:\n\t\tlisten: １２７.0.0.1:4445\n```\n",
			tcp + "users:\nadmin:\nlimits: ~\n\x1a",
		},
		{
			tcp + "server: {require_signing: true, shutdown_timeout: 90s}\nlimits: {transfer_size: 512KiB, connections: 1000}",
			tcp + "server: {require-signing: Yes, shutdown_timeout: 1 min 30 seconds}\nlimits: {transferSize: 0.5 mib, connections: '1,000'}",
			tcp + "server: {require_signing: on, shutdown_timeout: 1.5m}\nlimits: {transfer_size: 524288, connections: 01000}",
		},
		{
			tcp + "filers: [{name: a, address: '::1', user: u, domain: CORP, password: p}, {name: b, address: '::1', user: u, domain: CORP, password: p}]",
			tcp + `filers: [&a {name: a, address: '[::1]:445', user: CORP\u, password: p}, {<<: *a, name: b}]`,
		},
	} {
		for _, text := range group[1:] {
			same(t, mustLoad(t, text), mustLoad(t, group[0]))
		}
	}
}

func TestSecretFiles(t *testing.T) {
	c := mustLoad(t, tcp+"users: [{name: a, password_file: plain}, {name: b, password_file: notepad}, {name: c, nt_hash_file: hash}]")
	got := []string{c.Users[0].Password.Reveal(), c.Users[1].Password.Reveal(), c.Users[2].NTHash.Reveal()}
	if want := []string{"from file ", "ab", "8846f7eaee8fb117ad06bdd830b7586c"}; !reflect.DeepEqual(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestEnvironment(t *testing.T) {
	c := mustLoad(t, tcp+nas+"users: [{name: a.b, password_file: gone}, {name: c, password: kept}]",
		"SMBDGW_LOG_LEVEL=DEBUG", "SMBDGW_USERS_A_B_PASSWORD=007", "SMBDGW_FILERS_0_HOLD=3s",
		"SMBDGW_TRANSPORTS_IWARP_LISTEN=127.0.0.1, [::1]:7", "SMBDGW_STATE_DIR=/s", "SMBDGW_LOG_LEVL=x")
	got := fmt.Sprintln(c.Log.Level, c.Users[0].Password.Reveal(), c.Users[1].Password.Reveal(), c.Transports["iwarp"].Listen, c.Admin.Socket)
	if want := "debug 007 kept [127.0.0.1:5445 [::1]:7] /s/admin.sock\n"; got != want || c.Filers[0].Hold != 3*time.Second {
		t.Errorf("got %s and %v, want %s", got, c.Filers[0].Hold, want)
	}
	if !strings.Contains(c.Warnings.Error(), "did you mean SMBDGW_LOG_LEVEL?") {
		t.Errorf("warnings: %v", c.Warnings)
	}
	for variable, want := range map[string]string{
		"SMBDGW_LIMITS_CONNECTIONS=many": `SMBDGW_LIMITS_CONNECTIONS: limits.connections: "many": not a whole number`,
		"SMBDGW_USERS_A_B_PASSWORD=x":    "could mean users[0].password or users[1].password",
	} {
		_, err := load(tcp+"users: [{name: a.b, password: p}, {name: a-b, password: p}]", variable)
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %s", variable, err, want)
		}
	}
}

func TestSecretsStayHidden(t *testing.T) {
	c := mustLoad(t, tcp+"users: [{name: a, password: hunter2}]")
	var out bytes.Buffer
	private := struct{ user User }{c.Users[0]}
	for _, verb := range []string{"%v", "%+v", "%#v", "%s", "%q", "%d"} {
		fmt.Fprintf(&out, verb+verb, c, private)
	}
	slog.New(slog.NewTextHandler(&out, nil)).Info("", "config", c, "secret", c.Users[0].Password)
	slog.New(slog.NewJSONHandler(&out, nil)).Info("", "config", c)
	if err := errors.Join(json.NewEncoder(&out).Encode(c), yaml.NewEncoder(&out).Encode(c)); err != nil {
		t.Fatal(err)
	}
	if strings.Contains(out.String(), "hunter2") || !strings.Contains(out.String(), "password: (hidden)") {
		t.Error(out.String())
	}
}

func TestAdminSocketOfAFaultyFile(t *testing.T) {
	file := t.TempDir() + "/gw.yaml"
	if err := os.WriteFile(file, []byte("state_dir: /s\nusers: [{password_file: /gone}]\nnonsense: 1"), 0o600); err != nil {
		t.Fatal(err)
	}
	if socket, err := AdminSocket(file); socket != "/s/admin.sock" || err != nil {
		t.Errorf("got %q, %v", socket, err)
	}
}

// FuzzLoad checks that any input gives problems or a configuration, and that a
// dump of the latter reads back the same.
func FuzzLoad(f *testing.F) {
	example, err := os.ReadFile("smbdgw.example.yaml")
	if err != nil {
		f.Fatal(err)
	}
	f.Add(string(example))
	for _, c := range problemCases {
		f.Add(c.text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		c, err := load(text)
		if err != nil {
			if problems, _ := errors.AsType[Problems](err); len(problems) == 0 {
				t.Fatalf("an error without problems: %v", err)
			}
			return
		}
		dumped, err := yaml.Marshal(c)
		if err != nil {
			t.Fatal(err)
		}
		const anySecret = "0123456789abcdef0123456789abcdef"
		again, err := yaml.Marshal(mustLoad(t, strings.ReplaceAll(string(dumped), ": "+hidden, ": "+anySecret)))
		if err != nil || !bytes.Equal(again, dumped) && !strings.Contains(text, hidden) {
			t.Fatalf("%v\n%s\nreads back as\n%s", err, dumped, again)
		}
	})
}
