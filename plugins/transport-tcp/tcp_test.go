package main

import (
	"errors"
	"io"
	"log/slog"
	"net"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/smbdgw/smbdgw/plugins/transport"
	"github.com/smbdgw/smbdgw/plugins/transport/transporttest"
)

func TestMain(m *testing.M)        { transporttest.Main(m, main) }
func TestConformance(t *testing.T) { transporttest.Run(t, transporttest.Subject{}) }

// greeter greets each client, once it may.
type greeter struct{ may chan struct{} }

func (greeter) AcceptDirect(transport.Conn) { panic("not a socket") }

func (g greeter) AcceptSocket(conn *net.TCPConn) {
	<-g.may
	_, _ = conn.Write([]byte("hello"))
	conn.Close()
}

func listen(t *testing.T, settings transport.Settings, g greeter) (*listener, string) {
	tr, err := open(settings, slog.New(slog.DiscardHandler))
	if err != nil {
		t.Fatal(err)
	}
	closer, err := tr.Listen(t.Context(), netip.MustParseAddrPort("127.0.0.1:0"), g)
	if err != nil {
		t.Fatal(err)
	}
	l := closer.(*listener)
	return l, l.socket.Addr().String()
}

func dial(t *testing.T, from, to string) net.Conn {
	conn, err := (&net.Dialer{LocalAddr: &net.TCPAddr{IP: net.ParseIP(from)}}).Dial("tcp", to)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { conn.Close() })
	return conn
}

func TestAllow(t *testing.T) {
	g := greeter{make(chan struct{})}
	close(g.may)
	l, address := listen(t, transport.Settings{"allow": "127.0.0.2, 127.0.1.0/24"}, g)
	defer l.Close()
	for from, want := range map[string]string{"127.0.0.1": "", "127.0.0.2": "hello", "127.0.1.9": "hello"} {
		if got, _ := io.ReadAll(dial(t, from, address)); string(got) != want {
			t.Errorf("%s got %q", from, got)
		}
	}
	if d, _ := l.Describe(t.Context()); d.Counters.Rejected != 1 {
		t.Errorf("%d were counted as rejected", d.Counters.Rejected)
	}
	for _, bad := range []string{"", "nas", "127.0.0.1,", "127.0.0.0/33"} {
		if _, err := open(transport.Settings{"allow": bad}, nil); err == nil || !strings.Contains(err.Error(), "allow") {
			t.Errorf("allow: %q gave %v", bad, err)
		}
	}
}

func TestClosingHandsOverTheBacklog(t *testing.T) {
	g := greeter{make(chan struct{})}
	l, address := listen(t, nil, g)
	var clients []net.Conn
	for range 50 {
		clients = append(clients, dial(t, "127.0.0.1", address))
	}
	close(g.may)
	closeErr := l.Close()
	for _, c := range clients {
		if got, err := io.ReadAll(c); string(got) != "hello" || closeErr != nil {
			t.Fatalf("got %q, %v", got, errors.Join(err, closeErr))
		}
	}
}

func TestAWildcardIsDescribedByItsInterfaces(t *testing.T) {
	sysfs := fstest.MapFS{
		"eth0/speed": {Data: []byte("25000\n")}, "eth0/queues/rx-1/x": {},
		"eth1/speed": {Data: []byte("1000\n")}, "eth1/queues/rx-0/x": {},
		"bond0/speed": {Data: []byte("2000\n")}, "bond0/queues/rx-1/x": {}, "bond0/lower_eth1": {},
		"br0/speed": {Data: []byte("-1\n")}, "br0/lower_eth0.7": {}, "eth0.7/lower_eth0": {},
	}
	host := func(address, name string, index int, flags net.Flags) hostAddress {
		return hostAddress{netip.MustParseAddr(address), net.Interface{Name: name, Index: index, Flags: flags}}
	}
	hosts := []hostAddress{
		host("192.0.2.1", "br0", 5, net.FlagRunning), host("169.254.0.1", "br0", 5, net.FlagRunning),
		host("2001:db8::1", "br0", 5, net.FlagRunning), host("198.51.100.1", "bond0", 6, 0),
	}
	want := []transport.Listener{
		{Address: netip.MustParseAddrPort("192.0.2.1:445"), Interface: "br0", InterfaceIndex: 5, Speed: 25e9, RSS: true},
		{Address: netip.MustParseAddrPort("198.51.100.1:445"), Interface: "bond0", InterfaceIndex: 6, Speed: 2e9, Problem: "the link bond0 is down"},
	}
	if got := describe(netip.MustParseAddrPort("0.0.0.0:445"), hosts, sysfs); !slices.Equal(got, want) {
		t.Errorf("got %+v", got)
	}
}

func TestDiagnoseFindsAForeignAddress(t *testing.T) {
	checks := new(tcp).Diagnose(t.Context(), []netip.AddrPort{
		netip.MustParseAddrPort("127.0.0.2:445"), netip.MustParseAddrPort("203.0.113.77:445"),
	})
	if len(checks) != 2 || !checks[0].OK || checks[1].OK || checks[1].Fix == "" {
		t.Errorf("got %+v", checks)
	}
}
