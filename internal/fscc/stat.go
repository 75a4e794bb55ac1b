package fscc

import (
	"time"

	"github.com/smbdgw/smbdgw/internal/wire"
)

// Attributes are the DOS attributes of a file (MS-FSCC 2.6).
type Attributes uint32

// The file attributes.
const (
	AttrReadOnly          Attributes = 0x0001
	AttrHidden            Attributes = 0x0002
	AttrSystem            Attributes = 0x0004
	AttrDirectory         Attributes = 0x0010
	AttrArchive           Attributes = 0x0020
	AttrNormal            Attributes = 0x0080
	AttrTemporary         Attributes = 0x0100
	AttrSparse            Attributes = 0x0200
	AttrReparsePoint      Attributes = 0x0400
	AttrCompressed        Attributes = 0x0800
	AttrOffline           Attributes = 0x1000
	AttrNotContentIndexed Attributes = 0x2000
	AttrEncrypted         Attributes = 0x4000
)

// Time counts 100 ns since 1601 (FILETIME).
type Time int64

const (
	ticksPerSecond   = 10_000_000
	secondsUntil1970 = 11_644_473_600
)

// TimeOf converts a Go time.
func TimeOf(t time.Time) Time {
	return Time((t.Unix()+secondsUntil1970)*ticksPerSecond + int64(t.Nanosecond()/100))
}

// Go converts to a Go time.
func (t Time) Go() time.Time {
	return time.Unix(int64(t)/ticksPerSecond-secondsUntil1970, int64(t)%ticksPerSecond*100)
}

// Stat is what CREATE and CLOSE tell of a file.
type Stat struct {
	Created, Accessed, Written, Changed Time
	AllocationSize, Size                uint64
	Attributes                          Attributes
}

// Append writes the 52 bytes that CREATE, CLOSE and FileNetworkOpenInformation share.
func (s *Stat) Append(w wire.Writer) wire.Writer {
	return w.U64(uint64(s.Created)).U64(uint64(s.Accessed)).U64(uint64(s.Written)).U64(uint64(s.Changed)).
		U64(s.AllocationSize).U64(s.Size).U32(uint32(s.Attributes))
}

// ReadStat is the inverse of Append.
func ReadStat(r *wire.Reader) Stat {
	return Stat{
		Created: Time(r.U64()), Accessed: Time(r.U64()), Written: Time(r.U64()), Changed: Time(r.U64()),
		AllocationSize: r.U64(), Size: r.U64(), Attributes: Attributes(r.U32()),
	}
}
