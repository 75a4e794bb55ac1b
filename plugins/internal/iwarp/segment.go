package iwarp

// opcode is the kind of an RDMAP message (RFC 5040 section 4.1).
type opcode uint8

const (
	opWrite opcode = iota
	opReadRequest
	opReadResponse
	opSend
	opSendInvalidate
	opSendSolicited
	opSendSolicitedInvalidate
	opTerminate
)

func (o opcode) tagged() bool      { return o == opWrite || o == opReadResponse }
func (o opcode) invalidates() bool { return o == opSendInvalidate || o == opSendSolicitedInvalidate }

// The untagged queues.
const (
	queueSend = iota
	queueReadRequest
	queueTerminate
	queues
)

func (o opcode) queue() uint32 {
	switch o {
	case opReadRequest:
		return queueReadRequest
	case opTerminate:
		return queueTerminate
	}
	return queueSend
}

// Sizes. A header's includes the MPA length that precedes it.
const (
	lengthSize      = 2
	taggedSize      = lengthSize + 14
	untaggedSize    = lengthSize + 18
	readRequestSize = 28
	crcSize         = 4
	maxFrameSize    = 1 << 16
)

// The two control bytes.
const (
	controlTagged = 0x80
	controlLast   = 0x40
	ddpVersion    = 0x01
	rdmapVersion  = 0x40
)

// segment is the header of a DDP segment (RFC 5041 section 4).
type segment struct {
	op     opcode
	last   bool
	stag   uint32 // to place at, or to invalidate
	offset uint64 // the tagged offset, or the message offset
	msn    uint32 // if untagged
	length int    // of the payload
}

func headerSize(tagged bool) int {
	if tagged {
		return taggedSize
	}
	return untaggedSize
}

// padding brings a frame of that many bytes to a multiple of four.
func padding(size int) int { return -size & 3 }

func (s segment) append(b []byte) []byte {
	tagged := s.op.tagged()
	b = be.AppendUint16(b, uint16(headerSize(tagged)-lengthSize+s.length))
	b = append(b, bit[uint8](tagged, controlTagged)|bit[uint8](s.last, controlLast)|ddpVersion, rdmapVersion|byte(s.op))
	b = be.AppendUint32(b, s.stag)
	if tagged {
		return be.AppendUint64(b, s.offset)
	}
	b = be.AppendUint32(b, s.op.queue())
	b = be.AppendUint32(b, s.msn)
	return be.AppendUint32(b, uint32(s.offset))
}

// parseSegment reads a whole header, whose length field covers it. The payload
// length is right even if there is a fault.
func parseSegment(b []byte) (segment, *fault) {
	tagged := b[2]&controlTagged != 0
	s := segment{
		op:     opcode(b[3] & 0x0F),
		last:   b[2]&controlLast != 0,
		stag:   be.Uint32(b[4:]),
		length: lengthSize + int(be.Uint16(b)) - len(b),
	}
	switch {
	case b[2]&0x03 != ddpVersion && tagged:
		return s, faultTaggedVersion
	case b[2]&0x03 != ddpVersion:
		return s, faultUntaggedVersion
	case b[3]&0xC0 != rdmapVersion:
		return s, faultRDMAPVersion
	case s.op > opTerminate || s.op.tagged() != tagged:
		return s, faultOpcode
	case tagged:
		s.offset = be.Uint64(b[8:])
	case be.Uint32(b[8:]) != s.op.queue():
		return s, faultQueue
	default:
		s.msn, s.offset = be.Uint32(b[12:]), uint64(be.Uint32(b[16:]))
	}
	return s, nil
}

// readRequest is the payload of a Read Request (RFC 5040 section 4.4).
type readRequest struct {
	sinkSTag     uint32
	sinkOffset   uint64
	size         uint32
	sourceSTag   uint32
	sourceOffset uint64
}

func (r readRequest) append(b []byte) []byte {
	b = be.AppendUint64(be.AppendUint32(b, r.sinkSTag), r.sinkOffset)
	b = be.AppendUint32(b, r.size)
	return be.AppendUint64(be.AppendUint32(b, r.sourceSTag), r.sourceOffset)
}

func parseReadRequest(b []byte) readRequest {
	return readRequest{be.Uint32(b), be.Uint64(b[4:]), be.Uint32(b[12:]), be.Uint32(b[16:]), be.Uint64(b[20:])}
}
