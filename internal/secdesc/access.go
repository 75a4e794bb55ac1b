package secdesc

import "slices"

// What the generic rights mean for a file (MS-SMB2 2.2.13.1.1).
const (
	FileAll     = 0x001f01ff
	FileRead    = 0x00120089
	FileWrite   = 0x00120116
	FileExecute = 0x001200a0
)

const (
	readControl = 0x00020000
	writeDAC    = 0x00040000
	genericBits = 0xf0000000
)

// MapGeneric replaces the generic rights in mask by the file rights that they stand for.
func MapGeneric(mask uint32) uint32 {
	for i, rights := range [...]uint32{FileAll, FileExecute, FileWrite, FileRead} {
		if mask&(1<<(28+i)) != 0 {
			mask |= rights
		}
	}
	return mask &^ genericBits
}

// A Token says who is asking.
type Token struct {
	User   SID
	Group  SID   // the primary group, which new files get
	Groups []SID // the other groups
}

// Has reports whether sid is the token's user or one of its groups.
func (t *Token) Has(sid SID) bool {
	return sid != "" && (sid == t.User || sid == t.Group || slices.Contains(t.Groups, sid))
}

// Rights returns all the rights that d gives to t (MS-DTYP 2.5.3.2). For each
// right, the first entry that names it decides.
func (d *Descriptor) Rights(t *Token) uint32 {
	if d.DACL == nil {
		return FileAll
	}
	owner := t.Has(d.Owner)
	var allowed, denied uint32
	if owner && !slices.ContainsFunc(d.DACL.Entries, limitsOwner) {
		allowed = readControl | writeDAC
	}
	for _, e := range d.DACL.Entries {
		applies := t.Has(e.SID) || owner && e.SID == OwnerRights
		switch {
		case !applies || e.Flags&InheritOnly != 0:
		case e.Type == Allow:
			allowed |= e.Mask &^ denied
		case e.Type == Deny:
			denied |= e.Mask
		}
	}
	return allowed & FileAll
}

// limitsOwner reports whether e replaces the rights that an owner otherwise always has.
func limitsOwner(e ACE) bool { return e.SID == OwnerRights && e.Flags&InheritOnly == 0 }
