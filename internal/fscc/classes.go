package fscc

import "github.com/smbdgw/smbdgw/internal/wire"

// InfoType says which family an information class belongs to.
type InfoType uint8

// The information types (MS-SMB2 2.2.37).
const (
	InfoFile InfoType = 1 + iota
	InfoVolume
	InfoSecurity
	InfoQuota
)

// Class is an information class. Its meaning depends on the InfoType.
type Class uint8

// The file and directory classes (MS-FSCC 2.4).
const (
	FileDirectory       Class = 1
	FileFullDirectory   Class = 2
	FileBothDirectory   Class = 3
	FileBasic           Class = 4
	FileStandard        Class = 5
	FileInternal        Class = 6
	FileEA              Class = 7
	FileAccess          Class = 8
	FileName            Class = 9
	FileRename          Class = 10
	FileLink            Class = 11
	FileNames           Class = 12
	FileDisposition     Class = 13
	FilePosition        Class = 14
	FileFullEA          Class = 15
	FileMode            Class = 16
	FileAlignment       Class = 17
	FileAllInfo         Class = 18
	FileAllocation      Class = 19
	FileEndOfFile       Class = 20
	FileAlternateName   Class = 21
	FileStream          Class = 22
	FilePipe            Class = 23
	FilePipeLocal       Class = 24
	FilePipeRemote      Class = 25
	FileCompression     Class = 28
	FileNetworkOpen     Class = 34
	FileAttributeTag    Class = 35
	FileIDBothDirectory Class = 37
	FileIDFullDirectory Class = 38
	FileValidDataLength Class = 39
	FileShortName       Class = 40
	FileNormalizedName  Class = 48
	FileID              Class = 59
	FileIDExtdDirectory Class = 60
	FileDispositionEx   Class = 64
	FileRenameEx        Class = 65
)

// The volume classes (MS-FSCC 2.5).
const (
	VolumeInfo       Class = 1
	VolumeSize       Class = 3
	VolumeDevice     Class = 4
	VolumeAttribute  Class = 5
	VolumeControl    Class = 6
	VolumeFullSize   Class = 7
	VolumeObjectID   Class = 8
	VolumeSectorSize Class = 11
)

// Rename is the body of FileRename and FileLink (MS-FSCC 2.4.42.2).
type Rename struct {
	Replace bool
	Root    uint64 // always zero on a network
	Target  string
}

// Append encodes the structure, which is never shorter than 24 bytes.
func (n Rename) Append(b []byte) []byte {
	size := wire.TextSize(n.Target)
	return wire.Writer(b).Bool(n.Replace).Zeros(7).U64(n.Root).U32(uint32(size)).Text(n.Target).Zeros(max(0, 4-size))
}

// DecodeRename reports false if b is malformed.
func DecodeRename(b []byte) (Rename, bool) {
	r := wire.NewReader(b)
	n := Rename{Replace: r.U64()&0xFF != 0, Root: r.U64()}
	n.Target = r.Text(20, r.U32())
	return n, !r.Failed()
}
