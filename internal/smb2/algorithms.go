package smb2

import "fmt"

// Dialect is a revision of the protocol. Later ones compare greater.
type Dialect uint16

// The dialects. DialectWildcard answers an SMB1 negotiate and asks for a second one.
const (
	Dialect202      Dialect = 0x0202
	Dialect210      Dialect = 0x0210
	DialectWildcard Dialect = 0x02FF
	Dialect300      Dialect = 0x0300
	Dialect302      Dialect = 0x0302
	Dialect311      Dialect = 0x0311
)

func (d Dialect) String() string {
	if d&0xF == 0 {
		return fmt.Sprintf("%d.%d", d>>8, d>>4&0xF)
	}
	return fmt.Sprintf("%d.%d.%d", d>>8, d>>4&0xF, uint16(d&0xF))
}

// DefaultSigning is the algorithm in force when none was negotiated (3.1.4.1).
func (d Dialect) DefaultSigning() SigningAlgorithm {
	if d >= Dialect300 {
		return AESCMAC
	}
	return HMACSHA256
}

// Cipher is a sealing algorithm; zero is none.
type Cipher uint16

// The ciphers (2.2.3.1.2).
const (
	AES128CCM Cipher = 1 + iota
	AES128GCM
	AES256CCM
	AES256GCM
)

func (c Cipher) String() string {
	return nameOf(uint16(c), "none", "AES-128-CCM", "AES-128-GCM", "AES-256-CCM", "AES-256-GCM")
}

// SigningAlgorithm is a message authentication code.
type SigningAlgorithm uint16

// The signing algorithms (2.2.3.1.7).
const (
	HMACSHA256 SigningAlgorithm = iota
	AESCMAC
	AESGMAC
)

func (a SigningAlgorithm) String() string {
	return nameOf(uint16(a), "HMAC-SHA256", "AES-128-CMAC", "AES-128-GMAC")
}

// HashAlgorithm is a preauthentication hash.
type HashAlgorithm uint16

// SHA512 is the only preauthentication hash.
const SHA512 HashAlgorithm = 1

// Transform is a protection for directly placed data.
type Transform uint16

// The RDMA transforms (2.2.3.1.6).
const (
	TransformNone Transform = iota
	TransformEncryption
	TransformSigning
)

func nameOf(value uint16, names ...string) string {
	if int(value) < len(names) {
		return names[value]
	}
	return fmt.Sprintf("0x%04X", value)
}
