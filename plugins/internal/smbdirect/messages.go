package smbdirect

import (
	"encoding/binary"
	"errors"
	"fmt"
)

// ErrProtocol is wrapped by the error that ends a connection whose peer broke MS-SMBD.
var ErrProtocol = errors.New("SMB Direct protocol error")

func violation(format string, args ...any) error {
	return fmt.Errorf("%w: %s", ErrProtocol, fmt.Sprintf(format, args...))
}

const (
	version = 0x0100

	requestSize  = 20
	responseSize = 32
	headerSize   = 20
	dataOffset   = 24 // the header, padded to a multiple of 8

	flagResponseRequested = 0x0001

	statusNotSupported          = 0xC00000BB
	statusInsufficientResources = 0xC000009A
)

var le = binary.LittleEndian

// terms are the fields that both negotiate messages have.
type terms struct {
	creditsRequested                         uint16
	preferredSend, maxReceive, maxFragmented uint32
}

func (t terms) appendSizes(b []byte) []byte {
	b = le.AppendUint32(b, t.preferredSend)
	b = le.AppendUint32(b, t.maxReceive)
	return le.AppendUint32(b, t.maxFragmented)
}

func parseTerms(credits, sizes []byte) terms {
	return terms{le.Uint16(credits), le.Uint32(sizes), le.Uint32(sizes[4:]), le.Uint32(sizes[8:])}
}

// request is the Negotiate Request, MS-SMBD 2.2.1.
type request struct {
	minVersion, maxVersion uint16
	terms
}

func (r request) append(b []byte) []byte {
	for _, field := range [...]uint16{r.minVersion, r.maxVersion, 0, r.creditsRequested} {
		b = le.AppendUint16(b, field)
	}
	return r.appendSizes(b)
}

func parseRequest(b []byte) (request, error) {
	if len(b) < requestSize {
		return request{}, violation("negotiate request of %d bytes", len(b))
	}
	return request{le.Uint16(b), le.Uint16(b[2:]), parseTerms(b[6:], b[8:])}, nil
}

// response is the Negotiate Response, MS-SMBD 2.2.2.
type response struct {
	negotiated, creditsGranted uint16
	status, maxReadWrite       uint32
	terms
}

func (r response) append(b []byte) []byte {
	for _, field := range [...]uint16{version, version, r.negotiated, 0, r.creditsRequested, r.creditsGranted} {
		b = le.AppendUint16(b, field)
	}
	b = le.AppendUint32(b, r.status)
	b = le.AppendUint32(b, r.maxReadWrite)
	return r.appendSizes(b)
}

func parseResponse(b []byte) (response, error) {
	if len(b) < responseSize {
		return response{}, violation("negotiate response of %d bytes", len(b))
	}
	return response{
		negotiated:     le.Uint16(b[4:]),
		creditsGranted: le.Uint16(b[10:]),
		status:         le.Uint32(b[12:]),
		maxReadWrite:   le.Uint32(b[16:]),
		terms:          parseTerms(b[8:], b[20:]),
	}, nil
}

// header starts a Data Transfer message, MS-SMBD 2.2.3.
type header struct {
	creditsRequested, creditsGranted, flags uint16
	remaining                               uint32 // bytes of the same message in later fragments
}

// append adds the header of a message with length bytes of payload, which follow at once.
func (h header) append(b []byte, length int) []byte {
	for _, field := range [...]uint16{h.creditsRequested, h.creditsGranted, h.flags, 0} {
		b = le.AppendUint16(b, field)
	}
	b = le.AppendUint32(b, h.remaining)
	if length == 0 {
		return le.AppendUint64(b, 0)
	}
	b = le.AppendUint32(b, dataOffset)
	b = le.AppendUint32(b, uint32(length))
	return le.AppendUint32(b, 0)
}

// parseData applies the checks of MS-SMBD 3.1.5.8 that need no state.
func parseData(b []byte) (h header, payload []byte, err error) {
	if len(b) < headerSize {
		return h, nil, violation("message of %d bytes", len(b))
	}
	h = header{le.Uint16(b), le.Uint16(b[2:]), le.Uint16(b[4:]), le.Uint32(b[8:])}
	offset, length := uint64(le.Uint32(b[12:])), uint64(le.Uint32(b[16:]))
	switch {
	case h.creditsRequested == 0:
		return h, nil, violation("CreditsRequested is 0")
	case offset%8 != 0, length > 0 && offset < headerSize:
		return h, nil, violation("DataOffset %d is unaligned or inside the header", offset)
	case offset+length > uint64(len(b)):
		return h, nil, violation("%d bytes at offset %d of a message of %d", length, offset, len(b))
	case length+uint64(h.remaining) > maxFragmentedSize:
		return h, nil, violation("message of %d bytes exceeds MaxFragmentedSize %d", length+uint64(h.remaining), maxFragmentedSize)
	}
	return h, b[offset : offset+length], nil
}
