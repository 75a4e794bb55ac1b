package protect

import (
	"crypto/aes"
	"crypto/cipher"
	"crypto/subtle"
	"sync"
)

const blockSize = aes.BlockSize

// cbcMAC is the chain under both CMAC and CCM. Each block waits for the one before it, which is
// why these two run at a fraction of GCM's speed.
type cbcMAC struct {
	block  cipher.Block
	fast   func(state *[blockSize]byte, data []byte) // nil if this processor has none
	chains sync.Pool                                 // of *chain
}

// A chain is the standard library's CBC, which is about a quarter faster than a loop here, and
// room for the ciphertext that nobody wants.
type chain struct {
	mode restartable
	out  [2048]byte
}

func newCBCMAC(block cipher.Block, key []byte) *cbcMAC {
	c := &cbcMAC{block: block, fast: fastChain(key)}
	c.chains.New = func() any {
		return &chain{mode: cipher.NewCBCEncrypter(block, make([]byte, blockSize)).(restartable)}
	}
	return c
}

// restartable is what crypto/tls, too, expects of a CBC mode.
type restartable interface {
	cipher.BlockMode
	SetIV(iv []byte)
}

// absorb chains whole blocks into state.
func (c *cbcMAC) absorb(state *[blockSize]byte, data []byte) {
	if c.fast != nil {
		c.fast(state, data)
		return
	}
	chain := c.chains.Get().(*chain)
	chain.mode.SetIV(state[:])
	for len(data) > 0 {
		n := min(len(data), len(chain.out))
		chain.mode.CryptBlocks(chain.out[:n], data[:n])
		*state, data = [blockSize]byte(chain.out[n-blockSize:]), data[n:]
	}
	c.chains.Put(chain)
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
	*cbcMAC
	whole, padded [blockSize]byte // the masks of a last block that is full, and one that is not
}

func newCMAC(key []byte) (*cmac, error) {
	block, err := aes.NewCipher(key)
	if err != nil {
		return nil, err
	}
	c := &cmac{cbcMAC: newCBCMAC(block, key)}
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
