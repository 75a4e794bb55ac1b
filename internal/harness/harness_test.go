package harness_test

import (
	"bytes"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/smbdgw/smbdgw/internal/harness"
)

func TestFilerBehindRelay(t *testing.T) {
	t.Parallel()
	filer := harness.StartFilerWith(t, harness.FilerOptions{Users: []string{"alice"}})
	relay := harness.StartRelay(t, filer.Addr)
	relay.SetDelay(time.Millisecond)
	client := harness.SMBClient{Addr: relay.Addr, Share: harness.FilerShare, User: "alice", Protection: "encrypt"}

	want, source := harness.Random(1<<20+1, 1), filepath.Join(t.TempDir(), "source")
	if err := os.WriteFile(source, want, 0o600); err != nil {
		t.Fatal(err)
	}
	client.Run(t, "put "+source+" copy")
	if got, err := os.ReadFile(filepath.Join(filer.Data, "copy")); !bytes.Equal(got, want) {
		t.Fatalf("the filer has %d other bytes (%v)", len(got), err)
	}

	relay.SetDown(true)
	if out, err := client.Try(t, "ls"); err == nil {
		t.Fatalf("a relay that is down served:\n%s", out)
	}
	relay.SetDown(false)
	filer.Restart()
	if out := client.Run(t, "ls"); !strings.Contains(out, "copy") {
		t.Fatalf("the restarted filer lists:\n%s", out)
	}
}

func TestPrivateNetwork(t *testing.T) {
	t.Parallel()
	if !harness.PrivateNetwork(t) {
		return
	}
	links, err := net.Interfaces()
	if err != nil {
		t.Fatal(err)
	}
	for _, link := range links {
		if up := link.Flags&net.FlagUp != 0; up != (link.Name == "lo") {
			t.Errorf("%s: up is %v", link.Name, up)
		}
	}
}

func TestMetricsSum(t *testing.T) {
	m := harness.ParseMetrics(t, "# HELP a x\na{k=\"1\",kk=\"2\"} 1\na{k=\"2\",kk=\"2\"} 2e1\nab 400\n")
	if all, one := m.Sum("a"), m.Sum("a", "k=2"); all != 21 || one != 20 {
		t.Errorf("got %v and %v, want 21 and 20", all, one)
	}
}
