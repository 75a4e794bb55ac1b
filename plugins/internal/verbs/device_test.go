//go:build verbs && cgo && guest

// These tests need a software RDMA device that they may remove. e2e/lab runs them in its guest.

package verbs_test

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"flag"
	"fmt"
	"log/slog"
	"net/netip"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/smbdgw/smbdgw/plugins/internal/rdma"
	"github.com/smbdgw/smbdgw/plugins/internal/verbs"
)

var (
	driver = flag.String("driver", "rxe", "the driver of the device, which is named after it plus 0")
	link   = flag.String("link", "eth0", "the device's interface")
	ipv4   = flag.String("ipv4", "192.0.2.2", "an address of that interface")
	ipv6   = flag.String("ipv6", "2001:db8::2", "an address that the tests may add to it")
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func run(t *testing.T, command string) {
	t.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	words := strings.Fields(command)
	if out, err := exec.CommandContext(ctx, words[0], words[1:]...).CombinedOutput(); err != nil {
		t.Fatalf("%s: %v: %s", command, err, out)
	}
}

func provider(t *testing.T, admit func(verbs.Path) error) rdma.Provider {
	if admit == nil {
		admit = func(verbs.Path) error { return nil }
	}
	return must(verbs.New(verbs.Options{Log: slog.New(slog.NewTextHandler(t.Output(), nil)), Admit: admit}))
}

func listen(t *testing.T, p rdma.Provider, ip string) rdma.Listener {
	t.Helper()
	l, err := p.Listen(netip.AddrPortFrom(netip.MustParseAddr(ip), 7471))
	check(t, err)
	t.Cleanup(func() { l.Close() })
	return l
}

const (
	depth = 200 // more than one chain
	slot  = 512
)

// side has depth receives posted at the start of its memory.
type side struct {
	rdma.QueuePair
	memory []byte
	region rdma.Region
}

func open(t *testing.T, e rdma.Endpoint) side {
	s := side{QueuePair: must(e.Open(rdma.Depths{Send: depth, Receive: depth})), memory: must(rdma.Map(4 << 20))}
	t.Cleanup(func() { check(t, errors.Join(s.Close(), rdma.Unmap(s.memory))) })
	s.region = must(s.Register(s.memory, rdma.LocalWrite|rdma.ReadSink|rdma.RemoteRead|rdma.RemoteWrite))
	receives := make([]rdma.ReceiveRequest, depth)
	for i := range receives {
		receives[i] = rdma.ReceiveRequest{ID: uint64(i), Local: s.memory[i*slot:][:slot], LocalKey: s.region.LocalKey}
	}
	check(t, s.PostReceive(receives))
	return s
}

func (s side) await(count int) (all []rdma.Completion) {
	for len(all) < count {
		batch := make([]rdma.Completion, count-len(all))
		all = append(all, batch[:must(s.Poll(batch))]...)
	}
	return all
}

func (s side) end() error {
	for {
		if _, err := s.Poll(make([]rdma.Completion, 8)); err != nil {
			return err
		}
	}
}

// connect also checks that each side learns what the other stated.
func connect(t *testing.T, p rdma.Provider, l rdma.Listener) (client, server side) {
	t.Helper()
	offer := rdma.Params{IRD: 16, ORD: 4, PrivateData: []byte("offer")}
	answer := rdma.Params{IRD: 4, ORD: 8, PrivateData: []byte("answer")}
	same := func(got, want rdma.Params) {
		// InfiniBand pads private data.
		if got.IRD != want.IRD || got.ORD != want.ORD || !bytes.HasPrefix(got.PrivateData, want.PrivateData) {
			t.Errorf("the peer stated %v, but %v arrived", want, got)
		}
	}
	route := must(p.Resolve(t.Context(), l.Addr()))
	client = open(t, route)
	connected := make(chan error)
	go func() {
		got, err := route.Connect(t.Context(), offer)
		same(got, answer)
		connected <- err
	}()
	request := must(l.Next())
	same(request.Offer(), offer)
	if local, remote := request.Addrs(); local != l.Addr() || remote.Addr() != local.Addr() || request.Device().Name != *driver+"0" {
		t.Errorf("the request is from %s to %s on %+v", remote, local, request.Device())
	}
	server = open(t, request)
	check(t, errors.Join(request.Accept(t.Context(), answer), <-connected))
	time.Sleep(100 * time.Millisecond) // siw can miss what arrives as it finishes accepting
	return client, server
}

func exchange(t *testing.T, client, server side) {
	t.Helper()
	source := client.memory[1<<20:]
	rand.Read(source)
	sends := make([]rdma.SendRequest, 150) // empty, inline and longer
	for i := range sends {
		sends[i] = rdma.SendRequest{ID: uint64(i), Local: source[i:][:i], LocalKey: client.region.LocalKey, Signaled: i == len(sends)-1}
	}
	check(t, client.PostSend(sends))
	for i, c := range server.await(len(sends)) {
		if c.Op != rdma.OpReceive || c.ID != uint64(i) || !bytes.Equal(server.memory[i*slot:][:c.Length], sends[i].Local) {
			t.Fatalf("message %d arrived as %+v", i, c)
		}
	}
	if c := client.await(1)[0]; c.ID != 149 || c.Op != rdma.OpSend {
		t.Errorf("the sends completed as %+v", c)
	}

	local := server.memory[1<<20:][:1<<20]
	transfer := func(op rdma.Op, offset uint64) {
		check(t, server.PostSend([]rdma.SendRequest{
			{Op: op, Signaled: true, Local: local, LocalKey: server.region.LocalKey, RemoteAddress: client.region.Address + offset, RemoteKey: client.region.RemoteKey},
			{Op: rdma.OpSend},
		}))
		if c := server.await(1)[0]; c.Op != op {
			t.Errorf("%s completed as %+v", op, c)
		}
		client.await(1)
	}
	transfer(rdma.OpRead, 1<<20)
	transfer(rdma.OpWrite, 2<<20)
	if !bytes.Equal(source[:1<<20], source[1<<20:2<<20]) {
		t.Error("RDMA Read and Write did not copy the bytes")
	}
}

func TestTransfers(t *testing.T) {
	run(t, "ip addr replace "+*ipv6+"/64 dev "+*link+" nodad")
	defer run(t, "ip addr del "+*ipv6+"/64 dev "+*link)
	for _, ip := range []string{*ipv4, *ipv6} {
		t.Run(ip, func(t *testing.T) {
			p := provider(t, nil)
			l := listen(t, p, ip)
			client, server := connect(t, p, l)
			check(t, l.Close())
			listen(t, p, ip) // the port is free again, and the connection lives on
			exchange(t, client, server)
			check(t, client.Close())
			if err := server.end(); !errors.Is(err, rdma.ErrDisconnected) {
				t.Errorf("the server's side ended with %v", err)
			}
			if err := client.PostSend([]rdma.SendRequest{{}}); !errors.Is(err, rdma.ErrClosed) {
				t.Errorf("a send after Close gave %v", err)
			}
		})
	}
}

func TestACompletionStandsForTheWorkBeforeIt(t *testing.T) {
	p := provider(t, nil)
	client, server := connect(t, p, listen(t, p, *ipv4))
	remote, local := client.memory[1<<20:], server.memory[1<<20:]
	for _, op := range []rdma.Op{rdma.OpRead, rdma.OpWrite} {
		source, sink := remote, local
		if op == rdma.OpWrite {
			source, sink = local, remote
		}
		rand.Read(source)
		want := bytes.Clone(source)
		check(t, server.PostSend([]rdma.SendRequest{
			{Op: op, Local: local, LocalKey: server.region.LocalKey, RemoteAddress: client.region.Address + 1<<20, RemoteKey: client.region.RemoteKey},
			{Op: rdma.OpSend, Signaled: true},
		}))
		server.await(1)
		// The source is ours again. Its end is what is most likely still under way.
		clear(source[len(source)-4096:])
		client.await(1)
		if !bytes.Equal(sink[len(sink)-4096:], want[len(want)-4096:]) || !bytes.Equal(sink, want) {
			t.Errorf("the Send completed while the %s before it was still under way", op)
		}
	}
}

func TestEachSideSendsInItsOwnTrafficClass(t *testing.T) {
	for _, c := range []struct{ dialler, acceptor, answers uint8 }{{0, 106, 106}, {32, 106, 106}, {32, 0, 32}} {
		t.Run("", func(t *testing.T) {
			var logs [2]bytes.Buffer
			marking := func(class uint8, to *bytes.Buffer) rdma.Provider {
				log := slog.New(slog.NewTextHandler(to, &slog.HandlerOptions{Level: slog.LevelDebug}))
				return must(verbs.New(verbs.Options{Log: log, TrafficClass: class, Admit: func(verbs.Path) error { return nil }}))
			}
			client, server := connect(t, marking(c.dialler, &logs[0]), listen(t, marking(c.acceptor, &logs[1]), *ipv4))
			exchange(t, client, server)
			for i, class := range []uint8{c.dialler, c.answers} {
				// On iWARP the class is the socket's, and the queue pair does not know it.
				if *driver == "rxe" && !strings.Contains(logs[i].String(), fmt.Sprintf("traffic_class=%d ", class)) {
					t.Errorf("%+v: want class %d, got %s", c, class, &logs[i])
				}
			}
		})
	}
}

func TestDataPathAllocatesNothing(t *testing.T) {
	p := provider(t, nil)
	client, server := connect(t, p, listen(t, p, *ipv4))
	send := []rdma.SendRequest{{Signaled: true, Local: client.memory[1<<20:][:64], LocalKey: client.region.LocalKey}}
	receive := []rdma.ReceiveRequest{{Local: server.memory[:slot], LocalKey: server.region.LocalKey}}
	done := make([]rdma.Completion, 1)
	allocations := testing.AllocsPerRun(500, func() {
		check(t, client.PostSend(send))
		must(client.Poll(done))
		must(server.Poll(done))
		check(t, server.PostReceive(receive))
	})
	if allocations != 0 {
		t.Errorf("a message allocates %v times", allocations)
	}
}

func TestRefusals(t *testing.T) {
	p := provider(t, nil)
	dial := func(to netip.AddrPort) error {
		route := must(p.Resolve(t.Context(), to))
		open(t, route)
		_, err := route.Connect(t.Context(), rdma.Params{})
		return err
	}
	l := listen(t, p, *ipv4)
	if _, err := p.Listen(l.Addr()); err == nil || !strings.Contains(err.Error(), "in use") {
		t.Errorf("listening twice gave %v", err)
	}
	go func() {
		request := must(l.Next())
		if err := errors.Join(request.Reject([]byte("no")), request.Close()); err != nil {
			t.Error(err)
		}
		must(l.Next()).Close()
	}()
	for _, to := range []netip.AddrPort{l.Addr(), l.Addr(), netip.AddrPortFrom(l.Addr().Addr(), 7472)} {
		if err := dial(to); !errors.Is(err, rdma.ErrRejected) {
			t.Errorf("dialling %s gave %v", to, err)
		}
	}
	wrong := errors.New("wrong fabric")
	if _, err := provider(t, func(verbs.Path) error { return wrong }).Resolve(t.Context(), l.Addr()); !errors.Is(err, wrong) {
		t.Errorf("a route that was not admitted gave %v", err)
	}
}

func TestDeregisteredMemoryIsOutOfReach(t *testing.T) {
	p := provider(t, nil)
	client, server := connect(t, p, listen(t, p, *ipv4))
	exposed := must(client.Register(client.memory[2<<20:], rdma.RemoteRead))
	check(t, client.Deregister(exposed))
	check(t, server.PostSend([]rdma.SendRequest{{Op: rdma.OpRead, Signaled: true,
		Local: server.memory[1<<20:][:4096], LocalKey: server.region.LocalKey, RemoteAddress: exposed.Address, RemoteKey: exposed.RemoteKey}}))
	if n, err := server.Poll(make([]rdma.Completion, 1)); err == nil {
		t.Errorf("the read gave %d completions", n)
	}
}

func TestConnectionsLeaveNothingBehind(t *testing.T) {
	p := provider(t, nil)
	l := listen(t, p, *ipv4)
	before := len(must(os.ReadDir("/proc/self/fd")))
	for range 5 {
		t.Run("", func(t *testing.T) { connect(t, p, l) })
	}
	if after := len(must(os.ReadDir("/proc/self/fd"))); after != before {
		t.Errorf("%d descriptors became %d", before, after)
	}
}

func TestRemovalWaitsForNobody(t *testing.T) {
	p := provider(t, nil)
	for range 2 {
		l := listen(t, p, *ipv4)
		client, server := connect(t, p, l)
		exchange(t, client, server)
		// Nothing has been closed, or is even being polled.
		started := time.Now()
		run(t, "rdma link delete "+*driver+"0")
		t.Log("removed in", time.Since(started))
		if _, err := l.Next(); !errors.Is(err, verbs.ErrDeviceGone) || client.end() == nil || server.end() == nil {
			t.Errorf("the listener ended with %v", err)
		}
		run(t, "rdma link add "+*driver+"0 type "+*driver+" netdev "+*link)
	}
}
