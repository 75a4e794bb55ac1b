// Package smb2 is the wire format of MS-SMB2, in both directions. It knows
// nothing of sessions.
//
// Every body has two methods. Append adds the body to a slice that ends with
// its header. Decode takes the whole message, header included, because offsets
// count from there; the byte slices that it fills point into that message.
package smb2

import (
	"encoding/binary"
	"fmt"

	"github.com/smbdgw/smbdgw/internal/ntstatus"
	"github.com/smbdgw/smbdgw/internal/wire"
)

// HeaderSize is the length of every SMB2 header.
const HeaderSize = 64

// CreditSize is the payload that one credit pays for (3.1.5.2).
const CreditSize = 64 << 10

const protocolID = 0x424D53FE // "\xFESMB"

// ErrMalformed is what every decoder returns for bytes that break the format.
var ErrMalformed = fmt.Errorf("malformed SMB2 message: %w", ntstatus.InvalidParameter)

// Body is the part of a message behind its header.
type Body interface {
	Append(b []byte) []byte
	Decode(message []byte) error
}

// MessageID numbers the requests of a connection.
type MessageID uint64

// AsyncID names a request that has had an interim response.
type AsyncID uint64

// SessionID names a session.
type SessionID uint64

// TreeID names a tree connect within its session.
type TreeID uint32

// GUID is sixteen bytes in wire order.
type GUID [16]byte

// FileID names an open.
type FileID struct{ Persistent, Volatile uint64 }

// RelatedFile stands, in a related compound, for the open of the request before.
var RelatedFile = FileID{^uint64(0), ^uint64(0)}

// Unsolicited is the MessageID of a break notification.
const Unsolicited = ^MessageID(0)

// Flags are the header's flags.
type Flags uint32

// The header's flags (2.2.1).
const (
	FlagResponse Flags = 0x00000001
	FlagAsync    Flags = 0x00000002
	FlagRelated  Flags = 0x00000004
	FlagSigned   Flags = 0x00000008
	FlagPriority Flags = 0x00000070
	FlagDFS      Flags = 0x10000000
	FlagReplay   Flags = 0x20000000
)

// Header is the SMB2 header (2.2.1), less the signature, which is made and
// checked on the encoded bytes.
type Header struct {
	CreditCharge    uint16
	Status          ntstatus.Status // responses only
	ChannelSequence uint16          // requests only
	Command         Command
	Credits         uint16 // asked for, or granted
	Flags           Flags
	NextCommand     uint32
	MessageID       MessageID
	AsyncID         AsyncID // with FlagAsync
	ProcessID       uint32  // without FlagAsync
	TreeID          TreeID  // without FlagAsync
	SessionID       SessionID
}

// Append encodes the header with an empty signature.
func (h *Header) Append(b []byte) []byte {
	status, middle := uint32(h.ChannelSequence), uint64(h.TreeID)<<32|uint64(h.ProcessID)
	if h.Flags&FlagResponse != 0 {
		status = uint32(h.Status)
	}
	if h.Flags&FlagAsync != 0 {
		middle = uint64(h.AsyncID)
	}
	return wire.Writer(b).U32(protocolID).U16(HeaderSize).U16(h.CreditCharge).U32(status).
		U16(uint16(h.Command)).U16(h.Credits).U32(uint32(h.Flags)).U32(h.NextCommand).
		U64(uint64(h.MessageID)).U64(middle).U64(uint64(h.SessionID)).U64(0).U64(0)
}

// Decode reads the header at the start of message.
func (h *Header) Decode(message []byte) error {
	r := wire.NewReader(message)
	if len(message) < HeaderSize || r.U32() != protocolID || r.U16() != HeaderSize {
		return ErrMalformed
	}
	*h = Header{CreditCharge: r.U16()}
	status := r.U32()
	h.Command, h.Credits, h.Flags, h.NextCommand = Command(r.U16()), r.U16(), Flags(r.U32()), r.U32()
	h.MessageID = MessageID(r.U64())
	if h.Flags&FlagResponse != 0 {
		h.Status = ntstatus.Status(status)
	} else {
		h.ChannelSequence = uint16(status)
	}
	if h.Flags&FlagAsync != 0 {
		h.AsyncID = AsyncID(r.U64())
	} else {
		h.ProcessID, h.TreeID = r.U32(), TreeID(r.U32())
	}
	h.SessionID = SessionID(r.U64())
	return nil
}

// Cut decodes the first header of a compound, and parts its message, with any
// padding, from the rest.
func (h *Header) Cut(compound []byte) (message, rest []byte, err error) {
	if err := h.Decode(compound); err != nil {
		return nil, nil, err
	}
	next := uint64(h.NextCommand)
	if next == 0 {
		return compound, nil, nil
	}
	if next%8 != 0 || next < HeaderSize || next+HeaderSize > uint64(len(compound)) {
		return nil, nil, ErrMalformed
	}
	return compound[:next], compound[next:], nil
}

// Chain pads the message that starts at b[start] and points it at the one that
// will be appended next.
func Chain(b []byte, start int) []byte {
	w := wire.Writer(b).Pad(start, 8)
	w.SetU32(start+20, uint32(len(w)-start))
	return w
}

// EchoSignature marks a response as signed, with the signature of its request.
func EchoSignature(response, request []byte) {
	response[16] |= byte(FlagSigned)
	copy(response[48:HeaderSize], request[48:])
}

// Charge is the number of credits that a payload of this size costs.
func Charge(size int) uint16 { return uint16((max(size, 1)-1)/CreditSize + 1) }

// StructureSize is the first field of a message's body, or zero if it has none.
func StructureSize(message []byte) uint16 {
	if len(message) < HeaderSize+2 {
		return 0
	}
	return binary.LittleEndian.Uint16(message[HeaderSize:])
}

// body starts a cursor behind the StructureSize, which must be size.
func body(message []byte, size uint16) wire.Reader {
	r := wire.NewReader(message)
	r.Skip(HeaderSize)
	if r.U16() != size {
		r.Fail()
	}
	return r
}

func finish(r *wire.Reader) error {
	if r.Failed() {
		return ErrMalformed
	}
	return nil
}

func readFileID(r *wire.Reader) FileID { return FileID{r.U64(), r.U64()} }

func (id FileID) append(w wire.Writer) wire.Writer { return w.U64(id.Persistent).U64(id.Volatile) }

// tail appends a body's variable part. An odd StructureSize counts its first
// byte, so it is never empty.
func tail(w wire.Writer, data []byte) []byte {
	if len(data) == 0 {
		return w.U8(0)
	}
	return w.Bytes(data)
}

// offsetOf is the offset to state for a field: zero if it is empty.
func offsetOf(field []byte, offset int) uint32 {
	if len(field) == 0 {
		return 0
	}
	return uint32(offset)
}
