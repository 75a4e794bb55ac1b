package smbdirect

import "math"

// credits is the flow control of MS-SMBD 3.1.5.1, 3.1.5.8 and 3.1.5.9.
//
// Every message costs a credit, even one that only grants credits, so two peers
// that both reach zero stay there. Hence the last credit goes only on a message
// that grants one, and a spare receive is kept back for that message.
type credits struct {
	ask   int // what we request
	limit int // the most that the peer gets, apart from the spare

	send   int // granted to us
	peer   int // granted to the peer and, as far as we have seen, not used
	free   int // receives that are posted and not granted
	target int // what the peer requests, within limit

	owed   bool // payload has arrived since the last grant
	answer bool // the peer asked for a response
	probe  bool // we want one
}

// chatterLimit is the target under which an empty message does not earn a
// top-up. There the top-up would earn one in return, and so on for ever.
const chatterLimit = 8

// received accounts for a message of the peer.
func (c *credits) received(h header, hasPayload bool) error {
	if c.peer == 0 {
		return violation("message sent without a credit")
	}
	c.peer--
	c.send = min(c.send+int(h.creditsGranted), math.MaxUint16)
	c.target = min(int(h.creditsRequested), c.limit)
	c.owed = c.owed || hasPayload
	c.answer = c.answer || h.flags&flagResponseRequested != 0
	return nil
}

func (c *credits) canSend() bool {
	return c.send > 1 || c.send == 1 && c.free > 0
}

// topUp is the grant that brings the peer to its target and leaves the spare.
func (c *credits) topUp() int {
	return max(0, min(c.target-c.peer, c.free-1))
}

// wantsEmpty says whether a message is due even though no payload waits.
func (c *credits) wantsEmpty() bool {
	if c.answer || c.probe {
		return true
	}
	low := c.peer <= c.target/2 && (c.owed || c.target >= chatterLimit)
	// When the gateway is behind, buffers come back one by one. Granting them
	// so would double the traffic, unless the peer is waiting.
	worthIt := c.peer == 0 || c.topUp() >= c.target/4
	return c.topUp() > 0 && (c.peer == 0 || low) && worthIt
}

// spend pays for a message and returns its header. canSend must hold.
func (c *credits) spend() header {
	grant := c.topUp()
	if c.send == 1 {
		grant = min(grant+1, c.free)
	}
	c.send--
	c.grant(grant)
	h := header{creditsRequested: uint16(c.ask), creditsGranted: uint16(grant)}
	if c.probe {
		h.flags = flagResponseRequested
	}
	c.answer, c.probe = false, false
	return h
}

func (c *credits) grant(n int) {
	c.free -= n
	c.peer += n
	c.owed = c.owed && n == 0
}
