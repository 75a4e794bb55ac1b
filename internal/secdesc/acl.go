package secdesc

import "github.com/smbdgw/smbdgw/internal/fscc"

// ACEType says what an entry does (MS-DTYP 2.4.4.1).
type ACEType uint8

// The types whose body is a mask and a SID. All others are kept as they came.
const (
	Allow ACEType = iota
	Deny
	Audit
	Alarm
)

// ACEFlags govern the inheritance of an entry.
type ACEFlags uint8

// The inheritance flags.
const (
	ObjectInherit ACEFlags = 1 << iota
	ContainerInherit
	NoPropagate
	InheritOnly
	Inherited
)

// An ACE is one entry of an access control list.
type ACE struct {
	Type  ACEType
	Flags ACEFlags
	Mask  fscc.Access
	SID   SID
	// Opaque is the rest of an entry whose type this package does not know.
	Opaque string
}

// An ACL is an ordered list of entries (MS-DTYP 2.4.5). A nil *ACL allows
// everything, and an empty one nothing.
type ACL struct {
	Revision uint8
	Entries  []ACE
}

const (
	aclHeaderSize = 8
	aceHeaderSize = 8 // type, flags, size and mask
	maxACLSize    = 1<<16 - 1
)

// NewACL returns a list of the usual revision.
func NewACL(entries ...ACE) *ACL { return &ACL{Revision: 2, Entries: entries} }

func parseACL(b []byte) (*ACL, error) {
	if len(b) < aclHeaderSize || b[0] < 2 || b[0] > 4 {
		return nil, malformed("bad ACL header")
	}
	size, count := int(le.Uint16(b[2:])), int(le.Uint16(b[4:]))
	if size < aclHeaderSize || size > len(b) {
		return nil, malformed("bad ACL size")
	}
	acl := &ACL{Revision: b[0]}
	b = b[aclHeaderSize:size]
	for range count {
		if len(b) < aceHeaderSize {
			return nil, malformed("ACL has fewer entries than it says")
		}
		size := int(le.Uint16(b[2:]))
		if size < aceHeaderSize || size > len(b) {
			return nil, malformed("bad ACE size")
		}
		ace, err := parseACE(b[:size])
		if err != nil {
			return nil, err
		}
		acl.Entries = append(acl.Entries, ace)
		b = b[size:]
	}
	return acl, nil
}

func parseACE(b []byte) (ace ACE, err error) {
	ace = ACE{Type: ACEType(b[0]), Flags: ACEFlags(b[1]), Mask: fscc.Access(le.Uint32(b[4:]))}
	if ace.Type > Alarm {
		ace.Opaque = string(b[aceHeaderSize:])
		return ace, nil
	}
	ace.SID, err = parseSID(b[aceHeaderSize:])
	return ace, err
}

func (e ACE) size() int { return aceHeaderSize + len(e.SID) + len(e.Opaque) }

func (a *ACL) size() int {
	size := aclHeaderSize
	for _, e := range a.Entries {
		size += e.size()
	}
	return size
}

func (a *ACL) append(b []byte) []byte {
	b = append(b, a.Revision, 0)
	b = le.AppendUint16(b, uint16(a.size()))
	b = le.AppendUint32(b, uint32(len(a.Entries))) // the count, and two reserved bytes
	for _, e := range a.Entries {
		b = append(b, byte(e.Type), byte(e.Flags))
		b = le.AppendUint16(b, uint16(e.size()))
		b = le.AppendUint32(b, uint32(e.Mask))
		b = append(append(b, e.SID...), e.Opaque...)
	}
	return b
}
