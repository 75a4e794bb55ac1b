package iwarp

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"

	"github.com/smbdgw/smbdgw/plugins/internal/rdma"
)

var be = binary.BigEndian

const (
	requestKey = "MPA ID Req Frame"
	replyKey   = "MPA ID Rep Frame"

	maxPrivateData = 512 // with the 4 bytes of an enhanced frame
	depthMask      = 0x3FFF
)

// The flags of a start-up frame.
const (
	flagMarkers  = 0x80
	flagCRC      = 0x40
	flagReject   = 0x20
	flagEnhanced = 0x10
)

// rtr is a set of the messages that can tell a responder that the initiator is
// ready to receive (RFC 6581 section 9.2).
type rtr uint8

const (
	rtrWrite rtr = 1 << iota
	rtrRead
	rtrSend
)

// preferred picks one, in the order of siw.
func (r rtr) preferred() rtr { return r & -r }

// startup is an MPA request or reply (RFC 5044 section 7.1).
type startup struct {
	flags, revision uint8
	rdma.Params     // the depths are 0 unless it is enhanced
	peerToPeer      bool
	rtr             rtr
}

func (s startup) has(flag uint8) bool { return s.flags&flag != 0 }

func bit[T uint8 | uint16 | rtr](set bool, value T) T {
	if set {
		return value
	}
	return 0
}

func (s startup) marshal(key string) []byte {
	var private []byte
	if s.has(flagEnhanced) {
		private = be.AppendUint16(private, uint16(s.IRD)|bit[uint16](s.peerToPeer, 0x8000)|bit[uint16](s.rtr&rtrSend != 0, 0x4000))
		private = be.AppendUint16(private, uint16(s.ORD)|bit[uint16](s.rtr&rtrWrite != 0, 0x8000)|bit[uint16](s.rtr&rtrRead != 0, 0x4000))
	}
	private = append(private, s.PrivateData...)
	frame := be.AppendUint16(append([]byte(key), s.flags, s.revision), uint16(len(private)))
	return append(frame, private...)
}

// readStartup reads one frame and not a byte more.
func readStartup(r io.Reader, key string) (startup, error) {
	var head [20]byte
	if _, err := io.ReadFull(r, head[:]); err != nil {
		return startup{}, err
	}
	if string(head[:16]) != key {
		return startup{}, fmt.Errorf("the peer does not speak iWARP: it sent %q, not %q", head[:16], key)
	}
	s, length := startup{flags: head[16], revision: head[17]}, be.Uint16(head[18:])
	if s.revision < 2 { // the bit is reserved there
		s.flags &^= flagEnhanced
	}
	if length > maxPrivateData || s.has(flagEnhanced) && length < 4 {
		return s, fmt.Errorf("MPA private data of %d bytes", length)
	}
	private := make([]byte, length)
	if _, err := io.ReadFull(r, private); err != nil {
		return s, err
	}
	if s.has(flagEnhanced) {
		ird, ord := be.Uint16(private), be.Uint16(private[2:])
		s.IRD, s.ORD, s.peerToPeer = int(ird&depthMask), int(ord&depthMask), ird&0x8000 != 0
		s.rtr = bit(ird&0x4000 != 0, rtrSend) | bit(ord&0x8000 != 0, rtrWrite) | bit(ord&0x4000 != 0, rtrRead)
		private = private[4:]
	}
	s.PrivateData = private
	return s, nil
}

// unsupported says what in the peer's frame we cannot work with, if anything.
func (s startup) unsupported() error {
	switch {
	case s.revision != 1 && s.revision != 2:
		return fmt.Errorf("the peer speaks MPA revision %d, not 1 or 2", s.revision)
	case s.has(flagMarkers):
		return errors.New("the peer requires MPA markers, which software iWARP does not send")
	}
	return nil
}

// reply starts the answer to a request, in the request's own revision.
func (s startup) reply(params rdma.Params) startup {
	reply := startup{flags: s.flags & (flagEnhanced | flagCRC), revision: min(max(s.revision, 1), 2), Params: params}
	if s.peerToPeer {
		// With nothing in common, the responder names what it would take.
		reply.peerToPeer, reply.rtr = true, max(s.rtr.preferred(), rtrWrite)
	}
	return reply
}

func checkPrivateData(data []byte) error {
	if len(data) > maxPrivateData-4 {
		return fmt.Errorf("private data of %d bytes exceeds %d", len(data), maxPrivateData-4)
	}
	return nil
}
