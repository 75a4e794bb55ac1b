package protect

import (
	"crypto/aes"
	"crypto/cipher"
	"encoding/binary"
	"errors"
	"fmt"

	"github.com/smbdgw/smbdgw/internal/smb2"
)

const (
	// TransformHeaderSize is the room that a sealed frame needs before its plaintext.
	TransformHeaderSize = 52
	// TagSize is the size of a signature, and the spare capacity that sealing and opening
	// overwrite past the end of a buffer. A buffer that lacks it costs a copy.
	TagSize = 16
)

// The transform header (MS-SMB2 2.2.41). Everything from the nonce on is authenticated.
const (
	transformID = "\xfdSMB"
	tagAt       = 4
	nonceAt     = 20
	sizeAt      = 36
	sealFlagsAt = 42
	sessionAt   = 44

	flagEncrypted = 1
)

// Why a frame did not open. The connection must end on either (MS-SMB2 3.3.5.2.1.1).
var (
	ErrMalformed = errors.New("malformed transform header")
	ErrTampered  = errors.New("sealed data failed authentication")
)

// An aead works in place with a detached tag, and may overwrite TagSize bytes past data.
type aead interface {
	seal(s *scratch, tag, nonce, data, header []byte)
	open(s *scratch, tag, nonce, data, header []byte) bool
}

// Sealer encrypts what one end of a session sends and decrypts what it receives
// (MS-SMB2 3.1.4.3).
type Sealer struct {
	out, in   aead
	nonceSize int
	nonces    nonces
}

// NewSealer derives a session's two cipher keys.
func NewSealer(p Params) (*Sealer, error) {
	if len(p.SessionKey) == 0 {
		return nil, errNoKey
	}
	if p.Dialect < smb2.Dialect300 {
		return nil, errors.New("sealing needs SMB 3")
	}
	keySize, nonceSize := 16, gcmNonceSize
	switch p.Cipher {
	case smb2.AES128GCM:
	case smb2.AES256GCM:
		keySize = 32
	case smb2.AES128CCM:
		nonceSize = ccmNonceSize
	case smb2.AES256CCM:
		keySize, nonceSize = 32, ccmNonceSize
	default:
		return nil, fmt.Errorf("no cipher with ID %#04x", uint16(p.Cipher))
	}
	requests, err := newAEAD(p.key(forRequests, keySize), nonceSize)
	if err != nil {
		return nil, err
	}
	replies, err := newAEAD(p.key(forReplies, keySize), nonceSize)
	if err != nil {
		return nil, err
	}
	s := &Sealer{out: requests, in: replies, nonceSize: nonceSize}
	if p.Server {
		s.out, s.in = replies, requests
	}
	s.nonces.seed()
	return s, nil
}

func newAEAD(key []byte, nonceSize int) (aead, error) {
	block, err := aes.NewCipher(key)
	if err != nil {
		return nil, err
	}
	mode, err := cipher.NewGCM(block)
	if err != nil {
		return nil, err
	}
	if nonceSize == ccmNonceSize {
		return &ccm{newCBCMAC(block, key), mode}, nil
	}
	return gcm{mode}, nil
}

// Seal encrypts a frame in place. The frame is [TransformHeaderSize] bytes of room and then the
// plaintext, with [TagSize] bytes of spare capacity.
func (s *Sealer) Seal(frame []byte, sessionID uint64) {
	header, data := frame[:TransformHeaderSize], frame[TransformHeaderSize:]
	clear(header)
	copy(header, transformID)
	nonce := header[nonceAt:][:s.nonceSize]
	s.nonces.next(nonce)
	binary.LittleEndian.PutUint32(header[sizeAt:], uint32(len(data)))
	binary.LittleEndian.PutUint16(header[sealFlagsAt:], flagEncrypted)
	binary.LittleEndian.PutUint64(header[sessionAt:], sessionID)

	w := scratches.Get().(*scratch)
	defer scratches.Put(w)
	s.seal(w, header[tagAt:nonceAt], nonce, data, header[nonceAt:])
}

// Open decrypts a frame in place and returns the part that holds the plaintext. The frame needs
// [TagSize] bytes of spare capacity. After an error its contents are lost.
func (s *Sealer) Open(frame []byte) (plaintext []byte, err error) {
	if _, ok := SealedSession(frame); !ok {
		return nil, ErrMalformed
	}
	header, data := frame[:TransformHeaderSize], frame[TransformHeaderSize:]
	w := scratches.Get().(*scratch)
	defer scratches.Put(w)
	if !s.open(w, header[tagAt:nonceAt], header[nonceAt:][:s.nonceSize], data, header[nonceAt:]) {
		return nil, ErrTampered
	}
	return data, nil
}

// SealedSession returns the session that a frame names, if it starts with a well-formed
// transform header that accounts for all of it. Nothing is authenticated yet.
func SealedSession(frame []byte) (sessionID uint64, ok bool) {
	if len(frame) <= TransformHeaderSize || string(frame[:tagAt]) != transformID ||
		binary.LittleEndian.Uint16(frame[sealFlagsAt:]) != flagEncrypted ||
		int64(binary.LittleEndian.Uint32(frame[sizeAt:])) != int64(len(frame)-TransformHeaderSize) {
		return 0, false
	}
	return binary.LittleEndian.Uint64(frame[sessionAt:]), true
}

func (s *Sealer) seal(w *scratch, tag, nonce, data, header []byte) {
	work, copied := withSpare(data)
	s.out.seal(w, tag, nonce, work, header)
	if copied {
		copy(data, work)
	}
}

func (s *Sealer) open(w *scratch, tag, nonce, data, header []byte) bool {
	work, copied := withSpare(data)
	ok := s.in.open(w, tag, nonce, work, header)
	if copied {
		copy(data, work)
	}
	return ok
}

// withSpare returns data, or a copy if there is no room for a tag behind it.
func withSpare(data []byte) (work []byte, copied bool) {
	if cap(data)-len(data) >= TagSize {
		return data, false
	}
	return append(make([]byte, 0, len(data)+TagSize), data...), true
}

type gcm struct{ mode cipher.AEAD }

func (g gcm) seal(_ *scratch, tag, nonce, data, header []byte) {
	copy(tag, g.mode.Seal(data[:0], nonce, data, header)[len(data):])
}

func (g gcm) open(_ *scratch, tag, nonce, data, header []byte) bool {
	_, err := g.mode.Open(data[:0], nonce, append(data, tag...), header)
	return err == nil
}
