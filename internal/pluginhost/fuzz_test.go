package pluginhost

import (
	"context"
	"encoding/binary"
	"errors"
	"sync"
	"testing"

	"github.com/smbdgw/smbdgw/internal/link"
	"github.com/smbdgw/smbdgw/internal/pluginwire"
	"github.com/smbdgw/smbdgw/internal/shm"
)

// hostile is the program's end of a connection, played by the test.
type hostile struct {
	calls *pluginwire.Socket
	rings pluginwire.Rings
}

func newHostile(t *testing.T, budget *Budget) (*conn, hostile) {
	p := &Process{config: Config{Budget: budget}, conns: map[*conn]struct{}{}}
	p.ctx, p.cancel = context.WithCancelCause(context.Background())
	near, fd, err := pluginwire.SocketPair()
	check(t, err)
	far, err := pluginwire.OpenSocket(fd)
	check(t, err)
	ours, err := pluginwire.CreateRings(near)
	check(t, err)
	theirs, err := pluginwire.ReceiveRings(far)
	check(t, err)
	t.Cleanup(func() {
		pluginwire.CloseAll([]int{int(theirs.PluginBell), int(theirs.MessageBell), int(theirs.CompletionBell)})
		shm.Unmap(theirs.Memory)
	})
	c := newConn(p, near, ours, link.Info{}, link.Limits{MaxSend: 1000, MaxReceive: 1000, MaxReadWrite: 1000}, false)
	go c.run()
	return c, hostile{far, theirs}
}

// FuzzRings has a program write anything at all while transfers are under way.
// The gateway may end the connection, but must stay within its limits, and get
// every loan back.
func FuzzRings(f *testing.F) {
	message := append(binary.LittleEndian.AppendUint32(nil, 5), "hello"...)
	f.Add(message, []byte{0, 1}, []byte{}, pluginwire.Reply{Outcome: pluginwire.Ended, Text: "bye"}.Append(nil))
	f.Add([]byte{255, 255, 255, 127}, []byte{}, []byte{}, []byte{})
	f.Add(message, []byte{1, 1, 9}, []byte{}, []byte{})
	f.Add(message, []byte{}, []byte{}, pluginwire.Reply{Outcome: pluginwire.Done}.Append(nil))
	f.Add(message, []byte{}, []byte{1, 255, 4, 255, 8, 7}, []byte{9})
	f.Fuzz(func(t *testing.T, messages, completions, scribbles, packet []byte) {
		budget := NewBudget(0)
		c, h := newHostile(t, budget)
		var gateway sync.WaitGroup
		gateway.Go(func() {
			if _, fds, err := h.calls.Receive(); err == nil {
				pluginwire.CloseAll(fds)
				_ = h.calls.Send(pluginwire.Reply{Outcome: pluginwire.Done}.Append(nil))
			}
		})
		write, read := borrow(t, c, 100), borrow(t, c, 100)
		check(t, c.WriteThenSend(write, 100, wide, []byte("x"), link.Invalidate{}))
		gateway.Go(func() {
			defer read.Release()
			_ = c.Read(read, 100, wide)
		})
		gateway.Go(func() {
			for {
				got, err := c.Receive(fresh)
				if len(got) > 1000 || err != nil && !errors.Is(err, link.ErrClosed) {
					t.Errorf("received %d bytes, %v", len(got), err)
				}
				if err != nil {
					return
				}
				_ = c.Send(got[:1], link.Invalidate{})
			}
		})

		h.play(messages, completions, scribbles, packet)
		<-c.released
		c.Close()
		gateway.Wait()
		eventually(t, "every loan is back", func() bool { return budget.Stats().Used == 0 })
	})
}

func (h hostile) play(messages, completions, scribbles, packet []byte) {
	h.write(h.rings.Messages, h.rings.MessageBell, messages...)
	h.write(h.rings.Completions, h.rings.CompletionBell, completions...)
	// Each pair fills one of the words that the three rings share.
	for ; len(scribbles) >= 2; scribbles = scribbles[2:] {
		at := int(scribbles[0]) % 12 * shm.HeaderSize / 4
		binary.LittleEndian.PutUint32(h.rings.Memory[at:], uint32(scribbles[1])<<(scribbles[0]/12))
	}
	h.rings.MessageBell.Ring()
	h.rings.CompletionBell.Ring()
	if len(packet) > 0 {
		_ = h.calls.Send(packet)
	}
	h.calls.Close()
}

func TestNonsenseFailsTheProcess(t *testing.T) {
	for cause, play := range map[string]func(hostile){
		"a message of 1001 bytes": func(h hostile) { h.write(h.rings.Messages, h.rings.MessageBell, 0xe9, 3, 0, 0) },
		"a message of 0 bytes":    func(h hostile) { h.write(h.rings.Messages, h.rings.MessageBell, 0, 0, 0, 0) },
		"completion for nothing":  func(h hostile) { h.write(h.rings.Completions, h.rings.CompletionBell, 7) },
		"a reply to nothing":      func(h hostile) { _ = h.calls.Send(pluginwire.Reply{Outcome: pluginwire.Done}.Append(nil)) },
		"malformed reply":         func(h hostile) { _ = h.calls.Send([]byte{1}) },
	} {
		c, h := newHostile(t, NewBudget(0))
		play(h)
		_, err := c.Receive(fresh)
		wantError(t, err, cause)
		wantError(t, c.process.Err(), cause)
		c.Close()
		h.calls.Close()
	}
}

func (hostile) write(ring shm.Ring, bell shm.Bell, bytes ...byte) {
	w := ring.Writer(bell)
	_, _ = w.Write(bytes)
	w.Publish()
}
