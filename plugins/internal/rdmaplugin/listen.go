package rdmaplugin

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/netip"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/smbdgw/smbdgw/plugins/internal/fabric"
	"github.com/smbdgw/smbdgw/plugins/internal/rdma"
	"github.com/smbdgw/smbdgw/plugins/internal/smbdirect"
	"github.com/smbdgw/smbdgw/plugins/internal/verbs"
	"github.com/smbdgw/smbdgw/plugins/transport"
)

// How often a wish is compared with the machine. No one event tells of all that
// matters: an address gets its GID, and a port its subnet manager, some time later.
const (
	lookWhileWaiting = time.Second
	lookWhileServing = 3 * time.Second
)

// wish is one address of the configuration, which may be a wildcard.
type wish struct {
	t        *Transport
	address  netip.AddrPort // once bound, with the port that was picked for 0
	accept   transport.Acceptor
	bindings map[netip.Addr]*binding
	seen     fabric.Snapshot // what the bindings were made for
	timer    *time.Timer
	closed   bool
}

// binding is one of the addresses that a wish stands for.
type binding struct {
	carrier  carrier
	listener rdma.Listener // nil while there is a problem
	report   transport.Listener
}

// Listen implements transport.Transport.
func (t *Transport) Listen(_ context.Context, address netip.AddrPort, accept transport.Acceptor) (io.Closer, error) {
	if err := t.usable(); err != nil {
		return nil, err
	}
	machine, err := t.host.Snapshot()
	if err != nil {
		return nil, err
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	w := &wish{t: t, address: address, accept: accept, bindings: make(map[netip.Addr]*binding)}
	if err := w.reconcile(machine); err != nil {
		w.unbindAll()
		return nil, err
	}
	w.timer = time.AfterFunc(w.interval(), w.look)
	t.wishes = append(t.wishes, w)
	return w, nil
}

func (w *wish) Close() error {
	w.t.mu.Lock()
	defer w.t.mu.Unlock()
	w.closed = true
	w.timer.Stop()
	w.unbindAll()
	w.t.wishes = slices.DeleteFunc(w.t.wishes, func(other *wish) bool { return other == w })
	return nil
}

func (w *wish) look() {
	w.t.mu.Lock()
	defer w.t.mu.Unlock()
	if w.closed {
		return
	}
	if w.waiting() || !w.seen.Current() {
		if machine, err := w.t.host.Snapshot(); err != nil {
			w.t.log.Warn("cannot look for new addresses", "error", err)
		} else {
			_ = w.reconcile(machine) // logged and reported; only Listen has somebody to tell
		}
	}
	w.timer.Reset(w.interval())
}

func (w *wish) waiting() bool {
	for _, b := range w.bindings {
		if b.listener == nil {
			return true
		}
	}
	return false
}

func (w *wish) interval() time.Duration {
	if w.waiting() {
		return lookWhileWaiting
	}
	return lookWhileServing
}

// reconcile binds what should be bound, and nothing else. It returns the
// problems that will not pass by themselves.
func (w *wish) reconcile(machine fabric.Snapshot) error {
	w.seen = machine
	var lasting []error
	wildcard := w.address.Addr().IsUnspecified()
	wanted := make(map[netip.Addr]bool)
	for _, ip := range machine.Expand(w.address.Addr()) {
		c, at, err := w.t.choose(machine, ip)
		if wildcard && (errors.Is(err, fabric.ErrNoDevice) || errors.Is(err, fabric.ErrWrongFabric)) {
			continue
		}
		wanted[ip] = true
		if err = w.update(machine, ip, c, at, err); err != nil && !passes(err) {
			lasting = append(lasting, err)
		}
	}
	if len(wanted) == 0 {
		ip := w.address.Addr()
		wanted[ip] = true
		_ = w.update(machine, ip, carrier{provider: Verbs}, fabric.Attachment{}, w.t.nothingToBind(machine, ip)) // that passes
	}
	for ip, b := range w.bindings {
		if !wanted[ip] {
			if b.listener != nil {
				w.t.log.Info("no longer listening: the address has left the fabric", "address", b.report.Address)
			}
			b.unbind()
			delete(w.bindings, ip)
		}
	}
	return errors.Join(lasting...)
}

func (t *Transport) nothingToBind(machine fabric.Snapshot, wildcard netip.Addr) *fabric.Problem {
	if devices := machine.CheckDevices(t.Selector.Fabric); !devices.OK {
		return &fabric.Problem{Kind: fabric.ErrNoDevice, Cause: devices.Cause, Fix: devices.Fix}
	}
	return &fabric.Problem{Kind: fabric.ErrNoAddress,
		Cause: fmt.Sprintf("no %s port has an address that %s covers", t.Selector.Fabric.Title(), wildcard),
		Fix:   "give the port's interface an IP address"}
}

// passes reports whether a device or an address that turns up would cure err.
func passes(err error) bool {
	if _, ok := errors.AsType[*fabric.Problem](err); ok {
		return !errors.Is(err, fabric.ErrWrongFabric)
	}
	return slices.ContainsFunc([]error{unix.EADDRNOTAVAIL, unix.ENODEV, unix.ENOENT, verbs.ErrDeviceGone},
		func(kind error) bool { return errors.Is(err, kind) })
}

// update brings one address into line with what choose said about it.
func (w *wish) update(machine fabric.Snapshot, ip netip.Addr, c carrier, at fabric.Attachment, problem error) error {
	b := w.bindings[ip]
	if b == nil {
		b = new(binding)
		w.bindings[ip] = b
	}
	if problem != nil || b.carrier != c {
		b.unbind()
	}
	b.carrier = c
	if problem == nil && b.listener == nil {
		problem = w.bind(b, ip, at)
	}
	link, _ := machine.InterfaceOf(ip)
	report := transport.Listener{
		Address: netip.AddrPortFrom(ip, w.address.Port()), Provider: c.provider,
		Interface: link.Name, InterfaceIndex: link.Index, Speed: link.Speed, RSS: link.RSS, RDMA: true,
	}
	if c.provider == Verbs {
		report.Device = at.Port.Device
		if report.Speed == 0 {
			report.Speed = at.Port.Rate
		}
	}
	if problem != nil {
		report.Problem = problem.Error()
		if report.Problem != b.report.Problem {
			w.t.log.Warn("not listening", "address", report.Address, "reason", report.Problem)
		}
	}
	b.report = report
	return problem
}

func (w *wish) bind(b *binding, ip netip.Addr, at fabric.Attachment) error {
	listener, err := w.t.provider(b.carrier).Listen(netip.AddrPortFrom(ip, w.address.Port()))
	if err != nil {
		if errors.Is(err, unix.EACCES) {
			err = fmt.Errorf("%w (a port below 1024 needs CAP_NET_BIND_SERVICE, and verbs needs access to /dev/infiniband)", err)
		}
		return err
	}
	b.listener = listener
	w.address = netip.AddrPortFrom(w.address.Addr(), listener.Addr().Port())
	log := w.t.log.With("address", listener.Addr(), "provider", b.carrier.provider)
	switch {
	case b.carrier.provider == Verbs:
		log.Info("listening", "port", b.carrier.port, "interface", at.Interface.Name, "gid_index", at.GID.Index)
	case at.Port.Device != "":
		log.Warn("listening in software although the address has a device", "port", at.Port.String(), "reason", w.t.noVerbs, "fix", verbs.BuildAdvice)
	default:
		log.Info("listening")
	}
	go w.serve(b, listener)
	return nil
}

func (w *wish) serve(b *binding, listener rdma.Listener) {
	err := smbdirect.Serve(listener, w.t.direct, w.accept.AcceptDirect)
	w.t.mu.Lock()
	defer w.t.mu.Unlock()
	if b.listener != listener {
		return // it was unbound on purpose
	}
	b.unbind()
	b.report.Problem = err.Error()
	w.t.log.Warn("stopped listening", "address", b.report.Address, "reason", err)
	w.timer.Reset(lookWhileWaiting)
}

func (b *binding) unbind() {
	if b.listener != nil {
		b.listener.Close()
		b.listener = nil
	}
}

func (w *wish) unbindAll() {
	for _, b := range w.bindings {
		b.unbind()
	}
}
