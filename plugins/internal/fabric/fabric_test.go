package fabric_test

import (
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/smbdgw/smbdgw/plugins/internal/fabric"
	"github.com/smbdgw/smbdgw/plugins/internal/fabric/fabrictest"
)

type gid = fabrictest.GID

const v1, v2 = "IB/RoCE v1", "RoCE v2"

func slot(value, kind, link string) gid { return gid{Value: value, Type: kind, Link: link} }

var (
	roce  = fabric.Selector{Fabric: fabric.RoCE}
	ib    = fabric.Selector{Fabric: fabric.InfiniBand}
	iwarp = fabric.Selector{Fabric: fabric.IWARP}
)

func ipoib(queuePair, guidEnd string) string {
	return "80:00:02:" + queuePair + ":fe:80:00:00:00:00:00:00:00:02:c9:03:00:0a:0b:" + guidEnd
}

// rack has a dual-mode card, a second InfiniBand card, two RoCE cards in a bond,
// rxe and siw on one interface, and an iWARP card that names no interface.
func rack(t *testing.T) *fabrictest.Machine {
	m := fabrictest.New(t)
	add := func(name, hardware string, mtu int, ip string, lower ...string) {
		m.Link(name, hardware, mtu, lower...)
		if ip != "" {
			m.AddAddress(name, ip)
		}
	}
	add("ib0", ipoib("08", "01"), 2044, "198.51.100.1")
	add("ib0.8001", ipoib("09", "01"), 4092, "198.51.100.2")
	add("ib1", ipoib("08", "11"), 65520, "")
	add("ibbond", ipoib("08", "11"), 65520, "198.51.100.3", "ib0", "ib1")
	m.Set("class/net/ibbond/bonding/active_slave", "ib1")
	m.Port("mlx4_0", 1, fabric.InfiniBand, gid{Value: "fec0::2:c903:a:b01"}, gid{Value: "fe80::"})
	m.Port("mlx5_9", 1, fabric.InfiniBand, gid{Value: "fe80::2:c903:a:b11"})

	add("ens1", "02:00:00:00:01:01", 9000, "192.0.2.1")
	m.Set("class/net/ens1/speed", "40000")
	m.Set("class/net/ens1/queues/rx-1/rps_cpus", "0")
	m.AddAddress("ens1", "2001:db8::1")
	m.AddAddress("ens1", "fe80::1%ens1")
	m.AddAddress("ens1", "192.0.2.99")
	add("ens1.7", "02:00:00:00:01:01", 1500, "192.0.2.7", "ens1")
	m.Port("mlx4_0", 2, fabric.RoCE, slot("fe80::1", v1, "ens1"), gid{}, slot("192.0.2.1", v1, "ens1"),
		slot("192.0.2.1", v2, "ens1"), slot("2001:db8::1", v2, "ens1"), slot("192.0.2.7", v2, "ens1.7"))

	add("ens2", "02:00:00:00:02:01", 1500, "")
	add("ens3", "02:00:00:00:02:01", 1500, "")
	add("bond0", "02:00:00:00:02:01", 1500, "192.0.2.20", "ens2", "ens3")
	m.Port("mlx5_0", 1, fabric.RoCE, slot("fe80::2", v2, "ens2"))
	m.Port("mlx5_1", 1, fabric.RoCE, slot("fe80::3", v2, "ens3"), slot("192.0.2.20", v2, "bond0"))

	add("eth0", "52:54:00:12:34:56", 1000, "203.0.113.1")
	m.Port("rxe0", 1, fabric.RoCE, slot("203.0.113.1", v2, "eth0"))
	m.Port("siw0", 1, fabric.IWARP, slot("5254:12:3456::", v1, "eth0"))

	add("ens4", "00:07:43:00:00:01", 9000, "")
	add("ens4.9", "00:07:43:00:00:01", 9000, "", "ens4")
	add("br0", "02:00:00:00:09:09", 9000, "203.0.113.9", "ens4.9")
	m.Port("cxgb4_0", 1, fabric.IWARP, gid{Value: "7:4300:1::"})

	add("eno1", "02:00:00:00:05:01", 1500, "203.0.113.200")
	return m
}

func snapshot(t *testing.T, m *fabrictest.Machine) fabric.Snapshot {
	t.Helper()
	s, err := m.Snapshot()
	if err != nil {
		t.Fatal(err)
	}
	return s
}

func TestLocate(t *testing.T) {
	s := snapshot(t, rack(t))
	for _, c := range []struct {
		ip   string
		want fabric.Selector
		at   string
	}{
		{"198.51.100.1", ib, "ib0 mlx4_0/1 GID 0"},
		{"198.51.100.2", ib, "ib0.8001 mlx4_0/1 GID 0"},
		{"198.51.100.3", ib, "ibbond mlx5_9/1 GID 0"},
		{"192.0.2.1", roce, "ens1 mlx4_0/2 GID 3"},
		{"::ffff:192.0.2.1", roce, "ens1 mlx4_0/2 GID 3"},
		{"192.0.2.1", fabric.Selector{Fabric: fabric.RoCE, RoCEVersion: 1}, "ens1 mlx4_0/2 GID 2"},
		{"2001:db8::1", roce, "ens1 mlx4_0/2 GID 4"},
		{"fe80::1%ens1", roce, "ens1 mlx4_0/2 GID 0"},
		{"192.0.2.7", roce, "ens1.7 mlx4_0/2 GID 5"},
		{"192.0.2.20", roce, "bond0 mlx5_1/1 GID 1"},
		{"203.0.113.1", roce, "eth0 rxe0/1 GID 0"},
		{"203.0.113.1", iwarp, "eth0 siw0/1 GID 0"},
		{"203.0.113.9", iwarp, "br0 cxgb4_0/1 GID 0"},
	} {
		a, err := s.Locate(netip.MustParseAddr(c.ip), c.want)
		if got := fmt.Sprintf("%s %s GID %d", a.Interface.Name, a.Port, a.GID.Index); err != nil || got != c.at {
			t.Errorf("%s on %v: got %s, %v; want %s", c.ip, c.want, got, err, c.at)
		}
	}
}

func TestLocateSaysWhyNot(t *testing.T) {
	m := rack(t)
	m.Set("devices/mlx5_9/ports/1/state", "2: INIT")
	m.Set("devices/mlx5_1/ports/1/state", "1: DOWN")
	m.Set("class/net/eth0/flags", "0x1002")
	s := snapshot(t, m)
	for _, c := range []struct {
		ip   string
		want fabric.Selector
		kind error
		says string
	}{
		{"198.51.100.1", roce, fabric.ErrWrongFabric, "transport-ib"},
		{"192.0.2.1", ib, fabric.ErrWrongFabric, "transport-roce"},
		{"192.0.2.7", iwarp, fabric.ErrWrongFabric, "transport-roce"},
		{"203.0.113.9", roce, fabric.ErrWrongFabric, "transport-iwarp"},
		{"203.0.113.200", roce, fabric.ErrNoDevice, "type rxe netdev eno1"},
		{"203.0.113.201", roce, fabric.ErrNoAddress, "203.0.113.201"},
		{"192.0.2.99", roce, fabric.ErrNoGID, "mlx4_0/2"},
		{"192.0.2.7", fabric.Selector{Fabric: fabric.RoCE, RoCEVersion: 1}, fabric.ErrNoGID, "RoCE v1"},
		{"198.51.100.3", ib, fabric.ErrDown, "opensm"},
		{"192.0.2.20", roce, fabric.ErrDown, "cable"},
		{"203.0.113.1", iwarp, fabric.ErrDown, "ip link set eth0 up"},
	} {
		_, err := s.Locate(netip.MustParseAddr(c.ip), c.want)
		if !errors.Is(err, c.kind) || !strings.Contains(err.Error(), c.says) {
			t.Errorf("%s on %v: got %v; want %q, saying %q", c.ip, c.want, err, c.kind, c.says)
		}
	}
}

func TestPorts(t *testing.T) {
	m := rack(t)
	m.Set("devices/rxe0/ports/1/rate", "2.5 Gb/sec (1X SDR)")
	m.Port("usnic_0", 1, fabric.RoCE)
	m.Set("devices/usnic_0/node_type", "6: usNIC UDP")
	var got []string
	s := snapshot(t, m)
	for _, p := range s.Ports {
		got = append(got, fmt.Sprint(p, " ", p.Fabric, " ", p.Rate/1e6, " ", s.MTU(p), " ", len(p.GIDs)))
	}
	want := []string{
		"cxgb4_0/1 iwarp 100000 9000 1", "mlx4_0/1 ib 100000 4096 1", "mlx4_0/2 roce 100000 4096 5",
		"mlx5_0/1 roce 100000 1024 1", "mlx5_1/1 roce 100000 1024 2", "mlx5_9/1 ib 100000 4096 1",
		"rxe0/1 roce 2500 512 1", "siw0/1 iwarp 100000 1000 1",
	}
	if !slices.Equal(got, want) {
		t.Errorf("got  %q\nwant %q", got, want)
	}
}

func TestCounters(t *testing.T) {
	m := rack(t)
	m.Set("devices/rxe0/ports/1/hw_counters/sent_pkts", "7")
	m.Set("devices/rxe0/ports/1/hw_counters/lifespan", "10")
	m.Set("devices/mlx4_0/ports/2/counters/port_rcv_data", "9")
	for port, want := range map[*fabric.Port]map[string]uint64{
		{Device: "rxe0", Number: 1}:   {"sent_pkts": 7},
		{Device: "mlx4_0", Number: 2}: {"port_rcv_data": 9},
		{Device: "siw0", Number: 1}:   {},
	} {
		if got := m.Counters(*port); !maps.Equal(got, want) {
			t.Errorf("%s: got %v, want %v", port, got, want)
		}
	}
}

func TestVLANInheritsSpeedAndQueues(t *testing.T) {
	link, _ := snapshot(t, rack(t)).InterfaceOf(netip.MustParseAddr("192.0.2.7"))
	if link.Name != "ens1.7" || link.Speed != 40e9 || !link.RSS || link.MTU != 1500 {
		t.Errorf("got %+v", link)
	}
}

func TestExpand(t *testing.T) {
	m := fabrictest.New(t)
	for _, ip := range []string{"192.0.2.1", "2001:db8::1", "fe80::1%eth0"} {
		m.AddAddress("eth0", ip)
	}
	for ip, want := range map[string]string{"0.0.0.0": "[192.0.2.1]", "::": "[192.0.2.1 2001:db8::1]", "192.0.2.5": "[192.0.2.5]"} {
		if got := fmt.Sprint(snapshot(t, m).Expand(netip.MustParseAddr(ip))); got != want {
			t.Errorf("%s: got %s, want %s", ip, got, want)
		}
	}
}

func TestChecksNameCauseAndFix(t *testing.T) {
	m := rack(t)
	expect := func(ip string, want ...string) {
		t.Helper()
		var failed []string
		for _, check := range snapshot(t, m).CheckAddress(netip.MustParseAddr(ip), roce) {
			if !check.OK {
				failed = append(failed, check.Name+": "+check.Cause+": "+check.Fix)
			}
		}
		if !slices.EqualFunc(failed, want, strings.Contains) {
			t.Errorf("%s: got %q, want %q", ip, failed, want)
		}
	}
	node := func(name string) {
		t.Helper()
		dir := filepath.Join(m.Dev, "infiniband")
		if err := errors.Join(os.MkdirAll(dir, 0o755), os.WriteFile(filepath.Join(dir, name), nil, 0o600)); err != nil {
			t.Fatal(err)
		}
	}
	expect("198.51.100.1", "transport-ib")
	expect("203.0.113.1", "raise the MTU of eth0", "modprobe ib_uverbs")
	m.Set("class/infiniband_verbs/uverbs0/ibdev", "mlx4_0")
	node("uverbs0")
	expect("192.0.2.1", "modprobe rdma_ucm")
	node("rdma_cm")
	expect("192.0.2.1")
	m.Set("devices/mlx4_0/ports/2/state", "1: DOWN")
	expect("192.0.2.1", "port mlx4_0/2 is DOWN: check the cable")

	m.RemoveDevice("siw0")
	m.RemoveDevice("cxgb4_0")
	if check := snapshot(t, m).CheckDevices(fabric.IWARP); check.OK || !strings.Contains(check.Cause, "rxe0/1 is for transport-roce") {
		t.Errorf("got %+v", check)
	}
}
