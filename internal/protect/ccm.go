package protect

import (
	"crypto/cipher"
	"crypto/subtle"
	"encoding/binary"
)

const (
	ccmNonceSize = 11
	gcmNonceSize = 12

	// The flags that open CCM's blocks (RFC 3610 2.2, 2.3), for a 16-byte tag and a 4-byte length.
	ccmCounterFlags = 4 - 1
	ccmMACFlags     = (TagSize-2)/2<<3 | ccmCounterFlags
	ccmHasHeader    = 0x40
)

// ccm is AES-CCM as SMB uses it. Unlike pion's, which the tests hold it against, it works in
// place and allocates nothing.
type ccm struct {
	*cbcMAC
	gcm cipher.AEAD // under the same key; see crypt
}

func (c *ccm) seal(s *scratch, tag, nonce, data, header []byte) {
	c.sum(s, nonce, data, header)
	copy(tag, s.sum[:TagSize])
	c.crypt(s, nonce, data)
}

func (c *ccm) open(s *scratch, tag, nonce, data, header []byte) bool {
	c.crypt(s, nonce, data)
	c.sum(s, nonce, data, header)
	if subtle.ConstantTimeCompare(tag, s.sum[:TagSize]) != 1 {
		clear(data)
		return false
	}
	return true
}

// sum leaves the tag of a plaintext in s.sum. The header is empty or longer than a block.
func (c *ccm) sum(s *scratch, nonce, data, header []byte) {
	state, lead := (*[blockSize]byte)(s.sum[:]), s.block[:]
	*state = [blockSize]byte{}
	lead[0] = ccmMACFlags
	if len(header) > 0 {
		lead[0] |= ccmHasHeader
	}
	copy(lead[1:], nonce)
	binary.BigEndian.PutUint32(lead[1+ccmNonceSize:], uint32(len(data)))
	c.absorb(state, lead)
	if len(header) > 0 {
		binary.BigEndian.PutUint16(lead, uint16(len(header)))
		n := copy(lead[2:], header)
		c.absorb(state, lead)
		c.absorbPadded(state, header[n:])
	}
	c.absorbPadded(state, data)
	subtle.XORBytes(state[:], state[:], c.keystream(s, nonce, 0))
}

// crypt applies the key stream. CCM's counter blocks are here 12 fixed bytes and a 32-bit count,
// as GCM's are, but start from 1 where GCM's start from 2. So GCM does all but the first block,
// and its tag is dropped. That is as fast as cipher.NewCTR, which allocates for each message.
func (c *ccm) crypt(s *scratch, nonce, data []byte) {
	rest := data[subtle.XORBytes(data, data, c.keystream(s, nonce, 1)):]
	s.block[0] = ccmCounterFlags
	copy(s.block[1:], nonce)
	c.gcm.Seal(rest[:0], s.block[:gcmNonceSize], rest, nil)
	clear(data[len(data):][:TagSize])
}

func (c *ccm) keystream(s *scratch, nonce []byte, count uint32) []byte {
	s.block[0] = ccmCounterFlags
	copy(s.block[1:], nonce)
	binary.BigEndian.PutUint32(s.block[1+ccmNonceSize:], count)
	c.block.Encrypt(s.block[:], s.block[:])
	return s.block[:]
}
