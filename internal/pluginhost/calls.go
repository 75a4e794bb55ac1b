package pluginhost

import (
	"errors"
	"fmt"
	"sync"

	"github.com/smbdgw/smbdgw/internal/link"
	"github.com/smbdgw/smbdgw/internal/pluginwire"
)

// maxCalls is how many calls may be under way on one connection.
const maxCalls = 16

// errShort marks a failure that may pass once others have given memory back.
var errShort = errors.New("the transport is short of resources")

// caller makes the slow calls of a connection. Replies come in order.
type caller struct {
	socket  *pluginwire.Socket
	idle    chan chan pluginwire.Reply // a place for a reply, or nil if not made yet
	waiting chan chan pluginwire.Reply

	mu     sync.Mutex // keeps waiting in the order of the packets
	packet []byte
}

func (k *caller) init(socket *pluginwire.Socket) {
	k.socket = socket
	k.idle = make(chan chan pluginwire.Reply, maxCalls)
	k.waiting = make(chan chan pluginwire.Reply, maxCalls)
	for range maxCalls {
		k.idle <- nil
	}
}

// call has no deadline of its own: the heartbeat notices one that is stuck.
func (c *conn) call(call pluginwire.Call, fds ...int) (pluginwire.Descriptor, error) {
	k := &c.calls
	var place chan pluginwire.Reply
	select {
	case place = <-k.idle:
	case <-c.ctx.Done():
		return pluginwire.Descriptor{}, c.err()
	}
	if place == nil {
		place = make(chan pluginwire.Reply, 1)
	}
	k.mu.Lock()
	k.waiting <- place
	k.packet = call.Append(k.packet[:0])
	err := k.socket.Send(k.packet, fds...)
	k.mu.Unlock()
	if err != nil {
		c.end(err)
	}
	select {
	case reply := <-place:
		k.idle <- place
		switch reply.Outcome {
		case pluginwire.Done:
			return reply.Remote, nil
		case pluginwire.Short:
			return reply.Remote, fmt.Errorf("%w: %s", errShort, reply.Text)
		default:
			return reply.Remote, errors.New(reply.Text)
		}
	case <-c.ctx.Done():
		return pluginwire.Descriptor{}, c.err()
	}
}

// readReplies returns when the program lets go of the connection.
func (c *conn) readReplies() error {
	for {
		packet, fds, err := c.calls.socket.Receive()
		pluginwire.CloseAll(fds)
		if err != nil {
			return fmt.Errorf("transport %s dropped it", c.info.Transport)
		}
		reply, err := pluginwire.ParseReply(packet)
		switch {
		case err != nil:
			return c.corrupt(err)
		case reply.Outcome == pluginwire.Nonsense:
			return c.corrupt(errors.New(reply.Text))
		case reply.Outcome == pluginwire.Ended && reply.Text == "":
			c.end(nil)
		case reply.Outcome == pluginwire.Ended:
			c.end(errors.New(reply.Text))
		case len(c.calls.waiting) == 0:
			return c.corrupt(errors.New("a reply to nothing"))
		default:
			<-c.calls.waiting <- reply
		}
	}
}

func (c *conn) register(step uint8, fd int) error {
	_, err := c.call(pluginwire.Call{Verb: pluginwire.Register, Local: pluginwire.Extent{Step: step}}, fd)
	return err
}

func (c *conn) deregister(step uint8) {
	if _, err := c.call(pluginwire.Call{Verb: pluginwire.Deregister, Local: pluginwire.Extent{Step: step}}); err != nil {
		c.end(fmt.Errorf("deregister memory: %w", err))
	}
}

func (c *conn) Expose(b link.Buffer, access link.Access) (link.Descriptor, error) {
	size := len(b.Bytes())
	l, err := c.own(b, size)
	if err != nil {
		return link.Descriptor{}, err
	}
	if !c.arena.class.dialled {
		return link.Descriptor{}, errors.New("only a dialled connection exposes memory")
	}
	d, err := c.call(pluginwire.Call{Verb: pluginwire.Expose, Access: uint8(access), Local: l.extent(size)})
	if err != nil {
		return link.Descriptor{}, fmt.Errorf("expose a buffer: %w", err)
	}
	c.placed.Add(uint64(size))
	return link.Descriptor(d), nil
}

func (c *conn) Revoke(d link.Descriptor) error {
	if _, err := c.call(pluginwire.Call{Verb: pluginwire.Revoke, Remote: pluginwire.Descriptor(d)}); err != nil {
		c.end(fmt.Errorf("revoke a buffer: %w", err))
		return c.err()
	}
	return nil
}
