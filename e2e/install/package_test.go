package install_test

import (
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/smbdgw/smbdgw/internal/harness"
)

func TestPackages(t *testing.T) {
	harness.Need(t, "make", "dpkg", "systemd-analyze", "setpriv")
	if !harness.PrivateNetwork(t) {
		return
	}
	dist, filer := harness.Dir(t), harness.StartFiler(t)
	inCheckout(t, nil, "make", "package", "DIST="+dist, "VERSION=v1.2.3")

	harness.Run(t, "tar", "-C", dist, "-xf", only(t, dist, "smbdgw_1.2.3_linux_*.tar.gz"))
	if out := harness.Run(t, only(t, dist, "smbdgw_*/bin/smbdgw"), "version"); !strings.Contains(out, "v1.2.3") {
		t.Errorf("the tarball's program says %s", out)
	}

	shieldSystem(t)
	deb := only(t, dist, "smbdgw_1.2.3_*.deb")
	harness.Run(t, "dpkg", "--install", deb)
	if out := harness.Run(t, "systemd-analyze", "verify", "/lib/systemd/system/smbdgw.service"); strings.Contains(out, "smbdgw") {
		t.Errorf("systemd-analyze verify:\n%s", out)
	}

	// The gateway runs as the unit would run it: its own user, and one capability.
	g := harness.NewGateway(t, forwarding("127.0.0.1:445", filer))
	g.Programs = "/usr/bin"
	g.Wrapper = []string{"setpriv", "--reuid=smbdgw", "--regid=smbdgw", "--clear-groups", "--no-new-privs", "--pdeathsig=keep",
		"--bounding-set=-all,+net_bind_service", "--inh-caps=+net_bind_service", "--ambient-caps=+net_bind_service"}
	systemd, err := net.ListenPacket("unixgram", "@smbdgw-notify")
	harness.Must(t, err)
	defer systemd.Close()
	g.Env = []string{"NOTIFY_SOCKET=@smbdgw-notify", "CANARY=1"}
	harness.Run(t, "chown", "-R", "smbdgw", filepath.Dir(g.Config))
	g.Start()

	notice := make([]byte, 4096)
	harness.Must(t, systemd.SetDeadline(time.Now().Add(harness.Patience)))
	if n, _, err := systemd.ReadFrom(notice); err != nil || !strings.Contains(string(notice[:n]), "READY=1") {
		t.Errorf("systemd was told %q (%v)", notice[:n], err)
	}
	client := harness.GoSMB{Addr: "127.0.0.1:445", Share: "data", User: "alice"}
	wantCopy(t, client, filer.Data)
	for _, pid := range harness.Family(g.PID())[1:] {
		env, err := os.ReadFile(fmt.Sprintf("/proc/%d/environ", pid))
		if err != nil || strings.Contains(string(env), "CANARY") || strings.Contains(string(env), "NOTIFY_SOCKET") {
			t.Errorf("plugin %d has the environment %q (%v)", pid, env, err)
		}
	}

	// An upgrade disturbs nobody, and a swap then takes up the new program.
	file, err := client.Mount(t).Create("open during the upgrade")
	harness.Must(t, err)
	harness.Run(t, "dpkg", "--install", deb)
	g.Run("swap", "tcp")
	_, err = file.WriteString("still open")
	harness.Must(t, err)
	g.Stop()

	harness.Run(t, "dpkg", "--purge", "smbdgw")
	if _, err := os.Lstat("/usr/lib/smbdgw"); err == nil {
		t.Error("the programs outlived the package")
	}
}

func only(t *testing.T, dir, pattern string) string {
	t.Helper()
	files, _ := filepath.Glob(filepath.Join(dir, pattern))
	if len(files) != 1 {
		t.Fatalf("%s matches %v", pattern, files)
	}
	return files[0]
}

// shieldSystem keeps what dpkg does inside the test's mount namespace, and
// hides any running systemd from it.
func shieldSystem(t *testing.T) {
	harness.Run(t, "mount", "-t", "tmpfs", "tmpfs", "/run")
	for _, dir := range []string{"/etc", "/usr", "/var", "/lib"} {
		if info, err := os.Lstat(dir); err != nil || !info.IsDir() {
			continue // /lib may be a link into /usr
		}
		harness.Shield(t, dir)
	}
}
