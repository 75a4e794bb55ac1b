package main

import (
	"context"
	"fmt"
	"io/fs"
	"net"
	"net/netip"
	"os"
	"path"
	"strconv"
	"strings"

	"github.com/vishvananda/netlink"

	"github.com/smbdgw/smbdgw/plugins/transport"
)

// hostAddress is an address of this machine.
type hostAddress struct {
	netip.Addr
	link net.Interface
}

func hostAddresses() ([]hostAddress, error) {
	links, err := net.Interfaces()
	if err != nil {
		return nil, err
	}
	// One dump for all: Interface.Addrs would make one for each interface.
	addresses, err := netlink.AddrList(nil, netlink.FAMILY_ALL)
	if err != nil {
		return nil, err
	}
	var all []hostAddress
	for _, link := range links {
		for _, a := range addresses {
			if ip, ok := netip.AddrFromSlice(a.IP); ok && a.LinkIndex == link.Index {
				all = append(all, hostAddress{ip.Unmap(), link})
			}
		}
	}
	return all, nil
}

// servedBy reports whether a socket that is bound to an address serves h.
func (h hostAddress) servedBy(bound netip.Addr) bool {
	if bound.IsUnspecified() {
		return bound.Is4() == h.Is4() && !h.IsLinkLocalUnicast()
	}
	return bound.WithZone("") == h.Addr || bound.Is4() && bound.IsLoopback() && h.Addr == netip.AddrFrom4([4]byte{127, 0, 0, 1})
}

func (h hostAddress) up() bool { return h.link.Flags&net.FlagRunning != 0 }

func (t *tcp) Describe(context.Context) (transport.Description, error) {
	d := transport.Description{Counters: transport.Counters{Rejected: t.rejected.Load()}}
	hosts, err := hostAddresses()
	if err != nil {
		t.log.Debug("cannot list the interfaces", "error", err)
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, l := range t.listeners {
		bound := l.socket.Addr().(*net.TCPAddr).AddrPort()
		bound = netip.AddrPortFrom(bound.Addr().Unmap(), bound.Port())
		d.Listeners = append(d.Listeners, describe(bound, hosts, os.DirFS("/sys/class/net"))...)
	}
	return d, nil
}

// describe returns the listeners that a bound address stands for.
func describe(bound netip.AddrPort, hosts []hostAddress, sysfs fs.FS) []transport.Listener {
	var listeners []transport.Listener
	for _, h := range hosts {
		if !h.servedBy(bound.Addr()) {
			continue
		}
		l := transport.Listener{
			Address: bound, Interface: h.link.Name, InterfaceIndex: h.link.Index,
			Speed: speed(sysfs, h.link.Name), RSS: hasRSS(sysfs, h.link.Name),
		}
		if bound.Addr().IsUnspecified() {
			l.Address = netip.AddrPortFrom(h.Addr, bound.Port())
		}
		if !h.up() {
			l.Problem = fmt.Sprintf("the link %s is down", h.link.Name)
		}
		listeners = append(listeners, l)
	}
	if listeners == nil { // such as an address that has moved to another machine
		return []transport.Listener{{Address: bound}}
	}
	return listeners
}

// lowers returns the links that a VLAN, bond or bridge is built on.
func lowers(sysfs fs.FS, link string) []string {
	entries, _ := fs.ReadDir(sysfs, link)
	var names []string
	for _, entry := range entries {
		if name, ok := strings.CutPrefix(entry.Name(), "lower_"); ok {
			names = append(names, name)
		}
	}
	return names
}

// speed returns bits a second. A link that states none has that of its fastest lower link.
func speed(sysfs fs.FS, link string) (bits uint64) {
	text, _ := fs.ReadFile(sysfs, path.Join(link, "speed"))
	if megabits, err := strconv.ParseInt(strings.TrimSpace(string(text)), 10, 32); err == nil && megabits > 0 {
		return uint64(megabits) * 1e6
	}
	for _, lower := range lowers(sysfs, link) {
		bits = max(bits, speed(sysfs, lower))
	}
	return bits
}

// hasRSS looks at the cards at the bottom: a bond has 16 queues whatever they have.
func hasRSS(sysfs fs.FS, link string) bool {
	below := lowers(sysfs, link)
	for _, lower := range below {
		if hasRSS(sysfs, lower) {
			return true
		}
	}
	_, err := fs.Stat(sysfs, path.Join(link, "queues/rx-1"))
	return below == nil && err == nil
}

func (t *tcp) Diagnose(_ context.Context, addresses []netip.AddrPort) []transport.Check {
	hosts, err := hostAddresses()
	if err != nil {
		return []transport.Check{{Name: "interfaces", Cause: err.Error(), Fix: "allow the gateway AF_NETLINK sockets"}}
	}
	var checks []transport.Check
	for _, address := range addresses {
		check := transport.Check{
			Name: "address " + address.String(), Cause: "no interface has this address",
			Fix: "listen on an address that \"ip address\" shows",
		}
		for _, h := range hosts {
			switch {
			case check.OK || !h.servedBy(address.Addr().Unmap()):
			case h.up():
				check.OK, check.Cause, check.Fix = true, "the link "+h.link.Name+" is up", ""
			default:
				check.Cause = "the link " + h.link.Name + " is down"
				check.Fix = "check its cable, and run \"ip link set " + h.link.Name + " up\""
			}
		}
		checks = append(checks, check)
	}
	return checks
}
