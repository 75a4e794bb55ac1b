package protect

import (
	"crypto/aes"
	"crypto/cipher"
	"crypto/subtle"
)

const blockSize = aes.BlockSize

// cbcMAC is the chain under both CMAC and CCM. Each block waits for the one before it, which is
// why these two run at a fraction of GCM's speed.
type cbcMAC struct{ block cipher.Block }

// absorb chains whole blocks into state.
func (c *cbcMAC) absorb(state *[blockSize]byte, data []byte) {
	for ; len(data) > 0; data = data[blockSize:] {
		subtle.XORBytes(state[:], state[:], data[:blockSize])
		c.block.Encrypt(state[:], state[:])
	}
}

// absorbPadded chains data of any length, filling the last block with zeros.
func (c *cbcMAC) absorbPadded(state *[blockSize]byte, data []byte) {
	whole := len(data) &^ (blockSize - 1)
	c.absorb(state, data[:whole])
	if rest := data[whole:]; len(rest) > 0 {
		subtle.XORBytes(state[:], state[:], rest)
		c.block.Encrypt(state[:], state[:])
	}
}

// cmac is AES-CMAC (RFC 4493).
type cmac struct {
	cbcMAC
	whole, padded [blockSize]byte // the masks of a last block that is full, and one that is not
}

func newCMAC(key []byte) (*cmac, error) {
	block, err := aes.NewCipher(key)
	if err != nil {
		return nil, err
	}
	c := &cmac{cbcMAC: cbcMAC{block}}
	block.Encrypt(c.whole[:], c.whole[:])
	c.whole = double(c.whole)
	c.padded = double(c.whole)
	return c, nil
}

// double multiplies by x in GF(2¹²⁸), in constant time.
func double(in [blockSize]byte) (out [blockSize]byte) {
	carry := 0x87 & -(in[0] >> 7)
	for i := blockSize - 1; i >= 0; i-- {
		out[i], carry = in[i]<<1^carry, in[i]>>7
	}
	return out
}

func (c *cmac) sum(s *scratch, data []byte) {
	state := &s.block
	*state = [blockSize]byte{}
	last := max(len(data)-1, 0) &^ (blockSize - 1)
	c.absorb(state, data[:last])
	mask := &c.whole
	if n := subtle.XORBytes(state[:], state[:], data[last:]); n < blockSize {
		state[n] ^= 0x80
		mask = &c.padded
	}
	c.absorb(state, mask[:])
	copy(s.sum[:], state[:])
}
