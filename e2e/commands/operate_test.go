package commands_test

import (
	"crypto/sha256"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/smbdgw/smbdgw/config"
	"github.com/smbdgw/smbdgw/internal/harness"
)

func TestDrain(t *testing.T) {
	t.Parallel()
	g := harness.StartGateway(t, plain)
	file := hold(t, g, "ann", "data")
	contains(t, g.Run("drain"), "ann")
	if code, body := g.Get("/readyz"); code != http.StatusServiceUnavailable || body != "draining\n" {
		t.Errorf("/readyz gave %d %s", code, body)
	}
	if code, _ := g.Get("/livez"); code != http.StatusOK {
		t.Errorf("/livez gave %d", code)
	}
	if _, err := login(t, g.Addr("tcp"), "bob", "bob"+secret); err == nil {
		t.Error("a draining gateway took a session")
	}
	harness.Must(t, write(file))
	contains(t, fails(t, 5, at(t, g, "drain", "--wait", "1ms")), "still 1 session")

	g.Run("sessions", "close", sessions(t, g)[0].ID)
	contains(t, g.Run("drain", "--wait", "1m"), "no sessions")
	g.Run("drain", "--cancel")
	g.Run("status", "--check")
	hold(t, g, "bob", "data")
}

func TestSessions(t *testing.T) {
	t.Parallel()
	g := harness.StartGateway(t, plain)
	ann, bob := hold(t, g, "ann", "data"), hold(t, g, "bob", "data")
	list := sessions(t, g)
	if len(list) != 2 {
		t.Fatalf("got %+v", list)
	}
	s := list[0]
	got := fmt.Sprintln(s.User, s.Dialect, s.Channels[0].Transport, s.Opens[0].Share, s.Opens[0].Path, s.PlacedBytes, s.InlineBytes)
	if want := "ann 3.1.1 tcp data ann.txt 0 4\n"; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
	contains(t, g.Run("sessions", "--opens"), "bob.txt", s.Opens[0].ID, "no RDMA transport is listening")
	if got := status(g).Transports[0].Connections; got != 2 {
		t.Errorf("tcp has %d connections, want 2", got)
	}

	g.Run("sessions", "close-open", s.Opens[0].ID)
	if write(ann) == nil {
		t.Error("a closed open is still written")
	}
	harness.Must(t, write(bob))
	g.Run("sessions", "close", list[1].ID)
	if write(bob) == nil {
		t.Error("a closed session still writes")
	}
	contains(t, fails(t, 1, at(t, g, "sessions", "close", list[1].ID)), "there is no session")
	contains(t, fails(t, 1, at(t, g, "sessions", "close-open", "ann.txt")), "is not an ID")
}

func TestSessionOverRDMA(t *testing.T) {
	t.Parallel()
	filer := harness.StartGateway(t, "transports: {iwarp: {listen: ['${addr:iwarp}'], provider: software}}\n"+twoUsers+oneShare)
	g := harness.StartGateway(t, twoUsers+fmt.Sprintf(`transports: {tcp: {listen: ['${addr:tcp}']}, iwarp: {provider: software}}
filers: [{name: nas, address: %q, transport: iwarp}]
shares: [{name: data, filer: nas, identity: passthrough}]`, filer.Addr("iwarp")))
	_, err := hold(t, g, "ann", "data").WriteAt(harness.Random(1<<20, 1), 0)
	harness.Must(t, err)
	s := sessions(t, filer)[0]
	if c := s.Channels[0]; !c.RDMA || c.Provider != "software" || s.PlacedBytes+s.InlineBytes != 1<<20+4 {
		t.Errorf("got %+v", s)
	}
	contains(t, filer.Run("sessions"), "iwarp:software")
}

func TestSwap(t *testing.T) {
	t.Parallel()
	g := harness.StartGateway(t, plain)
	file := hold(t, g, "ann", "data")
	first := g.Transport("tcp").PID

	program, err := os.ReadFile(filepath.Join(harness.Programs(t), "transport-tcp"))
	harness.Must(t, err)
	relative := at(t, g, "swap", "tcp", "--binary", "./next", "--drain", "1s", "--sha256", fmt.Sprintf("%x", sha256.Sum256(program)))
	harness.Must(t, os.Symlink(filepath.Join(harness.Programs(t), "transport-tcp"), relative.Dir+"/next"))

	contains(t, fails(t, 1, at(t, g, "swap", "roce")), "roce")
	contains(t, fails(t, 1, at(t, g, "swap", "tcp", "--binary", "absent")), "absent")
	contains(t, fails(t, 1, at(t, g, "swap", "tcp", "--sha256", strings.Repeat("0", 64))), "SHA-256")
	if now := g.Transport("tcp").PID; now != first {
		t.Errorf("failed swaps replaced pid %d with %d", first, now)
	}

	out, err := relative.CombinedOutput()
	harness.Must(t, err)
	if now := g.Transport("tcp").PID; now == first || !strings.Contains(string(out), fmt.Sprint("now pid ", now)) {
		t.Errorf("pid %d became %d: %s", first, now, out)
	}
	harness.Must(t, write(file))
	hold(t, g, "bob", "data")
}

func TestInitListsTheFilersShares(t *testing.T) {
	t.Parallel()
	filer := harness.StartGateway(t, overTCP+twoUsers+"shares: [{name: files, path: '${dir:a}'}, {name: '1.10 Проект #2', path: '${dir:b}'}]")
	file := harness.Dir(t) + "/new/gw.yaml"
	initWith := func(password string) *exec.Cmd {
		cmd := command(t, "init", "--config", file, "--filer", filer.Addr("tcp"), "--filer-user", "bob", "--dir", harness.Dir(t))
		cmd.Stdin = strings.NewReader(password + "\n")
		return cmd
	}
	contains(t, fails(t, 1, initWith("wrong"+secret)), "cannot list the shares")
	out, err := initWith("bob" + secret).CombinedOutput()
	if err != nil {
		t.Fatalf("%v: %s", err, out)
	}
	contains(t, fails(t, 1, initWith("bob"+secret)), "exists")
	if info, err := os.Stat(file); err != nil || info.Mode().Perm() != 0o600 {
		t.Errorf("the file is %v, %v", info, err)
	}

	c, err := config.Load(file)
	harness.Must(t, err)
	addr := harness.FreeAddr(t)
	serve := command(t, "serve", "--config", file)
	serve.Env = append(serve.Env, "SMBDGW_ADMIN_LISTEN=", "SMBDGW_TRANSPORTS_TCP_LISTEN="+addr)
	for name := range c.Transports {
		if name != "tcp" {
			serve.Env = append(serve.Env, "SMBDGW_TRANSPORTS_"+strings.ToUpper(name)+"_LISTEN=")
		}
	}
	harness.Start(t, serve).AwaitLog(t, "msg=ready")
	for _, share := range []string{"local-files", "files", "1.10 Проект #2"} {
		harness.Must(t, mount(t, addr, c.Users[0].Name, c.Users[0].Password.Reveal(), share).WriteFile("f", nil, 0o644))
	}
	_, err = os.Stat(filer.Dir("b") + "/f")
	harness.Must(t, err)
}

func TestHashFromPasswdLogsIn(t *testing.T) {
	t.Parallel()
	passwd := command(t, "passwd")
	passwd.Stdin = strings.NewReader("pässwörd 😀\r\n")
	hash, err := passwd.Output()
	harness.Must(t, err)
	g := harness.NewGateway(t, overTCP+oneShare+"users: [{name: zoe, nt_hash_file: '${dir:secrets}/zoe'}]")
	harness.Must(t, os.WriteFile(g.Dir("secrets")+"/zoe", hash, 0o600))
	g.Start()
	mount(t, g.Addr("tcp"), "zoe", "pässwörd 😀", "data")
}
