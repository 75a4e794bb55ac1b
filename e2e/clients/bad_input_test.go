package clients_test

import (
	"encoding/binary"
	"errors"
	"io"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/hirochachacha/go-smb2"

	"github.com/smbdgw/smbdgw/internal/harness"
)

const (
	accessDenied   = 0xC0000022
	logonFailure   = 0xC000006D
	badNetworkName = 0xC00000CC
)

func hasStatus(err error, status uint32) bool {
	response, ok := errors.AsType[*smb2.ResponseError](err)
	return ok && response.Code == status
}

func TestMalformedMessageEndsOnlyItsConnection(t *testing.T) {
	t.Parallel()
	s := localSite(t)
	file, err := harness.GoSMB{Addr: s.Addr("tcp"), Share: "open", User: "alice"}.Mount(t).Create("witness")
	harness.Must(t, err)

	frame := func(message string) string {
		return string(binary.BigEndian.AppendUint32(nil, uint32(len(message)))) + message
	}
	header := func(command, next byte) string {
		h := make([]byte, 64)
		copy(h, "\xfeSMB\x40")
		h[12], h[20] = command, next
		return string(h)
	}
	cases := map[string]string{
		"another protocol":           "GET / HTTP/1.1\r\nHost: gateway\r\n\r\n",
		"an MPA request":             "MPA ID Req Frame\x10\x02\x00\x04\x00\x20\x00\x00",
		"a wrong signature":          frame("\xaa" + header(0, 0)[1:]),
		"half a header":              frame(header(0, 0)[:32]),
		"a length of 16 MiB":         "\x00\xff\xff\xff" + header(0, 0),
		"a compound past its end":    frame(header(0, 248) + strings.Repeat("\x00", 40)),
		"a READ before NEGOTIATE":    frame(header(8, 0) + "\x31" + strings.Repeat("\x00", 48)),
		"sealed without any session": frame("\xfdSMB" + strings.Repeat("\x01", 200)),
	}
	for name, message := range cases {
		conn, err := net.Dial("tcp", s.Addr("tcp"))
		harness.Must(t, err)
		// The deadline is short of limits.login_time, which would end any connection.
		harness.Must(t, conn.SetDeadline(time.Now().Add(25*time.Second)))
		_, err = io.WriteString(conn, message)
		harness.Must(t, err)
		if _, err := io.Copy(io.Discard, conn); errors.Is(err, os.ErrDeadlineExceeded) {
			t.Errorf("%s: the connection stays open", name)
		}
		conn.Close()
		if _, err := file.WriteString("."); err != nil {
			t.Fatalf("%s: another client's write failed: %v", name, err)
		}
	}
	wantFile(t, filepath.Join(s.files, "witness"), []byte(strings.Repeat(".", len(cases))))
}

func TestBadLogins(t *testing.T) {
	t.Parallel()
	s := localSite(t)
	addr := s.Addr("tcp")
	for name, c := range map[string]struct {
		client harness.GoSMB
		want   uint32
	}{
		"a wrong password": {harness.GoSMB{Addr: addr, Share: "open", User: "alice", Password: "guess"}, logonFailure},
		"an unknown user":  {harness.GoSMB{Addr: addr, Share: "open", User: "nobody"}, logonFailure},
		"an unknown share": {harness.GoSMB{Addr: addr, Share: "nothing", User: "alice"}, badNetworkName},
	} {
		if _, _, err := c.client.Connect(); !hasStatus(err, c.want) {
			t.Errorf("%s: got %v, want status %#x", name, err, c.want)
		}
	}
	t.Run("smbclient", func(t *testing.T) {
		client := harness.SMBClient{Addr: addr, Share: "open", User: "alice", Password: "guess"}
		if out, err := client.Try(t, "ls"); err == nil || !strings.Contains(out, "NT_STATUS_LOGON_FAILURE") {
			t.Errorf("got %v:\n%s", err, out)
		}
	})
	if log := s.Log(); strings.Contains(log, "guess") || strings.Contains(log, "alice-secret") {
		t.Errorf("a password is in the log:\n%s", log)
	}
}

func TestFilerThatIsDown(t *testing.T) {
	t.Parallel()
	filerAddr := harness.FreeAddr(t)
	g := harness.StartGateway(t, front+`
filers:
  - {name: attic, address: "`+filerAddr+`", user: filer, password: filer-secret, hold: 1s}
shares:
  - {name: far, filer: attic, share: data}
  - {name: near, path: "${dir:near}"}
`)
	write := func(name string) error {
		share, hangUp, err := harness.GoSMB{Addr: g.Addr("tcp"), Share: name, User: "alice"}.Connect()
		if err != nil {
			return err
		}
		defer hangUp()
		return share.WriteFile("note", []byte(name), 0o644)
	}
	if err := write("far"); !errors.As(err, new(*smb2.ResponseError)) {
		t.Errorf("got %v, want an error status", err)
	}
	g.AwaitLog(t, "attic", "refused")
	harness.Must(t, write("near"))
	wantFile(t, filepath.Join(g.Dir("near"), "note"), []byte("near"))

	t.Run("and then starts", func(t *testing.T) {
		filer := harness.StartFilerWith(t, harness.FilerOptions{Addr: filerAddr})
		harness.Eventually(t, "the share to work", func() bool { return write("far") == nil })
		wantFile(t, filepath.Join(filer.Data, "note"), []byte("far"))
	})
}
