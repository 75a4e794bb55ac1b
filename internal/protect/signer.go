package protect

import (
	"crypto/aes"
	"crypto/cipher"
	"crypto/hmac"
	"crypto/sha256"
	"crypto/subtle"
	"encoding/binary"
	"fmt"
	"hash"
	"sync"

	"github.com/smbdgw/smbdgw/internal/smb2"
)

// The parts of the SMB2 header that signing touches (MS-SMB2 2.2.1).
const (
	commandAt   = 12
	flagsAt     = 16
	messageIDAt = 24
	signatureAt = 48
	headerSize  = smb2.HeaderSize

	commandCancel = byte(smb2.Cancel)
	flagResponse  = byte(smb2.FlagResponse)
	flagSigned    = byte(smb2.FlagSigned)
)

// A mac leaves the signature of data at the start of s.sum. Only GMAC reads s.nonce.
type mac interface {
	sum(s *scratch, data []byte)
}

// Signer signs and verifies the messages of one channel (MS-SMB2 3.1.4.1, 3.1.5.1).
type Signer struct {
	mac       mac
	nonceSize int // of a payload's signature
	nonces    nonces
}

// NewSigner derives a channel's signing key.
func NewSigner(p Params) (*Signer, error) {
	if len(p.SessionKey) == 0 {
		return nil, errNoKey
	}
	key := p.key(forSigning, 16)
	s := new(Signer)
	var err error
	switch p.Signing {
	case smb2.HMACSHA256:
		s.mac = &hmacSHA256{sync.Pool{New: func() any { return hmac.New(sha256.New, key) }}}
	case smb2.AESCMAC:
		s.mac, err = newCMAC(key)
	case smb2.AESGMAC:
		s.mac, err = newGMAC(key)
		s.nonceSize = gcmNonceSize
		s.nonces.seed()
		// Payloads share the key with messages, whose nonces never have this bit.
		s.nonces.tail[3] |= 0x80
	default:
		err = fmt.Errorf("unknown signing algorithm %#04x", uint16(p.Signing))
	}
	if err != nil {
		return nil, err
	}
	return s, nil
}

// Sign sets the SIGNED flag and the signature of one message, with its compound padding.
//
// GMAC takes its nonce from the message ID, and a nonce used twice gives the key away. So sign
// only one response to a request: never an interim response or a break notification.
func (s *Signer) Sign(message []byte) {
	w := scratches.Get().(*scratch)
	defer scratches.Put(w)
	message[flagsAt] |= flagSigned
	s.sum(w, message)
	copy(message[signatureAt:headerSize], w.sum[:])
}

// Verify reports whether a message bears the right signature. It changes the signature field
// while it runs, and leaves the message as it was.
func (s *Signer) Verify(message []byte) bool {
	if len(message) < headerSize {
		return false
	}
	w := scratches.Get().(*scratch)
	defer scratches.Put(w)
	claimed := [TagSize]byte(message[signatureAt:])
	s.sum(w, message)
	copy(message[signatureAt:], claimed[:])
	return subtle.ConstantTimeCompare(claimed[:], w.sum[:TagSize]) == 1
}

func (s *Signer) sum(w *scratch, message []byte) {
	kind := uint32(message[flagsAt] & flagResponse)
	if binary.LittleEndian.Uint16(message[commandAt:]) == uint16(commandCancel) {
		kind |= 2
	}
	copy(w.nonce[:8], message[messageIDAt:])
	binary.LittleEndian.PutUint32(w.nonce[8:], kind)
	clear(message[signatureAt:headerSize])
	s.mac.sum(w, message)
}

type hmacSHA256 struct{ hashes sync.Pool }

func (m *hmacSHA256) sum(s *scratch, data []byte) {
	h := m.hashes.Get().(hash.Hash)
	h.Reset()
	h.Write(data)
	h.Sum(s.sum[:0])
	m.hashes.Put(h)
}

type gmac struct{ gcm cipher.AEAD }

func newGMAC(key []byte) (gmac, error) {
	block, err := aes.NewCipher(key)
	if err != nil {
		return gmac{}, err
	}
	gcm, err := cipher.NewGCM(block)
	return gmac{gcm}, err
}

func (m gmac) sum(s *scratch, data []byte) { m.gcm.Seal(s.sum[:0], s.nonce[:], nil, data) }
