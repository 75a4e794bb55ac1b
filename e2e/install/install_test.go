// Package install_test tries each way in which users get the programs.
package install_test

import (
	"bytes"
	"debug/elf"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/smbdgw/smbdgw/internal/harness"
)

var programs = []string{"smbdgw", "transport-ib", "transport-iwarp", "transport-roce", "transport-tcp"}

// inCheckout runs a build command. It has no time limit, since a cold build takes minutes.
func inCheckout(t *testing.T, env []string, name string, args ...string) {
	t.Helper()
	cmd := exec.Command(name, args...)
	cmd.Dir, cmd.Env = harness.Root(t), append(append(os.Environ(), "GOGC=400"), env...) // it speeds up the compiler
	if out, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("%s: %v\n%s", cmd, err, out)
	}
}

func wantStatic(t *testing.T, dir string, machine elf.Machine) {
	t.Helper()
	for _, name := range programs {
		program, err := elf.Open(filepath.Join(dir, name))
		harness.Must(t, err)
		if libraries, _ := program.ImportedLibraries(); len(libraries) > 0 || machine != elf.EM_NONE && program.Machine != machine {
			t.Errorf("%s is for %v and needs %v", name, program.Machine, libraries)
		}
		program.Close()
	}
}

func forwarding(listen string, filer *harness.Filer) string {
	return `
transports:
  tcp: {listen: ["` + listen + `"]}
  iwarp: {listen: ["${addr:iwarp}"], provider: software}
users: [{name: alice, password: alice-secret}]
filers: [` + filer.YAML("nas") + `]
shares: [{name: data, filer: nas, share: data}]
`
}

// wantCopy writes a file to a share, and looks for it in the directory behind.
func wantCopy(t *testing.T, client harness.GoSMB, dir string) {
	t.Helper()
	want := harness.Random(3<<20+1, 2)
	harness.Must(t, client.Mount(t).WriteFile("copy", want, 0o644))
	if got, err := os.ReadFile(filepath.Join(dir, "copy")); err != nil || !bytes.Equal(got, want) {
		t.Errorf("%s has %d bytes that are not those sent (%v)", dir, len(got), err)
	}
}

func TestGoInstallWithoutCgo(t *testing.T) {
	filer := harness.StartFiler(t)
	g := harness.NewGateway(t, forwarding("${addr:tcp}", filer))
	g.Programs = harness.Dir(t)
	inCheckout(t, []string{"CGO_ENABLED=0", "GOBIN=" + g.Programs}, "go", "install", "./cmd/...", "./plugins/...")
	wantStatic(t, g.Programs, elf.EM_NONE)
	g.Start()
	wantCopy(t, harness.GoSMB{Addr: g.Addr("tcp"), Share: "data", User: "alice"}, filer.Data)
}

func TestCrossBuildForARM64(t *testing.T) {
	dir := t.TempDir()
	inCheckout(t, []string{"CGO_ENABLED=0", "GOARCH=arm64"}, "go", "build", "-ldflags=-w", "-o", dir+"/", "./cmd/...", "./plugins/...")
	wantStatic(t, dir, elf.EM_AARCH64)
}

func TestMakeRun(t *testing.T) {
	harness.Need(t, "make", "smbclient")
	if !harness.PrivateNetwork(t) { // its ports are fixed
		return
	}
	dir := harness.Dir(t)
	settings := []string{"BIN=" + dir + "/bin", "DIR=" + dir + "/my files"}
	inCheckout(t, nil, "make", append(settings, "build")...)
	cmd := exec.Command("make", append(settings, "run")...)
	cmd.Dir = harness.Root(t)
	run := harness.Start(t, cmd)
	run.AwaitLog(t, "Ctrl-C")

	password := regexp.MustCompile(`password: (\S+)`).FindStringSubmatch(run.Log())
	if password == nil {
		t.Fatal("it prints no password")
	}
	wantCopy(t, harness.GoSMB{Addr: "127.0.0.1:4445", Share: "share", User: "demo", Password: password[1]}, dir+"/my files")
	for printed, want := range map[string]string{" bench ": "iwarp", " smbclient ": "copy", " sessions ": "demo"} {
		command := strings.TrimSpace(run.AwaitLog(t, printed, "  "))
		if out := harness.Run(t, "sh", "-c", "echo ls | "+command); !strings.Contains(out, want) {
			t.Errorf("%s printed\n%s", command, out)
		}
	}

	family := harness.Family(run.PID())
	harness.Must(t, syscall.Kill(-run.PID(), syscall.SIGINT))
	for _, pid := range family {
		harness.Eventually(t, "Ctrl-C to end every process", func() bool { return !harness.Alive(pid) })
	}
}
