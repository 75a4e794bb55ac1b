package local

import (
	"testing"

	bt "github.com/smbdgw/smbdgw/backends/internal/backendtest"
	"github.com/smbdgw/smbdgw/internal/fscc"
	"github.com/smbdgw/smbdgw/internal/ntstatus"
	"github.com/smbdgw/smbdgw/internal/secdesc"
	"github.com/smbdgw/smbdgw/internal/smb2"
	"github.com/smbdgw/smbdgw/internal/wire"
)

// FuzzBuffers hands the same bytes to every call that decodes any, on a file, a
// directory and a stream. No answer may outgrow its buffer or lack a status.
func FuzzBuffers(f *testing.F) {
	add := func(kind fscc.InfoType, class fscc.Class, data []byte) {
		for _, room := range []uint16{0, 24, 110, 4096} {
			f.Add(uint8(kind), uint8(class), room, data)
		}
	}
	add(fscc.InfoFile, fscc.FileRename, fscc.Rename{Target: `dir\new`}.Append(nil))
	add(fscc.InfoFile, fscc.FileLink, fscc.Rename{Target: `..\private\secret`, Replace: true}.Append(nil))
	add(fscc.InfoFile, fscc.FileFullEA, []byte("\x00\x00\x00\x00\x00\x01\x01\x00N\x00v"))
	add(fscc.InfoFile, fscc.FileEndOfFile, wire.Writer(nil).U64(1<<40).U64(1<<41))
	add(fscc.InfoFile, fscc.FileStream, wire.Writer(nil).U64(1).U64(3))
	add(fscc.InfoFile, fscc.FileIDBothDirectory, []byte("*"))
	add(fscc.InfoVolume, fscc.VolumeInfo, nil)
	add(fscc.InfoSecurity, fscc.Class(fscc.DACLSecurity), (&secdesc.Descriptor{DACL: secdesc.NewACL()}).Append(nil))
	f.Fuzz(func(t *testing.T, kind, class uint8, size uint16, data []byte) {
		dir, _ := withNeighbour(t)
		c, room, all := attach(t, dir), uint32(size), bt.Access(fscc.FileAll)
		check := func(out []byte, err error) {
			t.Helper()
			if len(out) > int(room) || ntstatus.Of(err) == ntstatus.UnexpectedIOError {
				t.Fatalf("%d bytes for a buffer of %d, error %v", len(out), room, err)
			}
		}
		c.Put("other:stream", "data")
		for _, open := range []*bt.File{c.Open("file", all), c.Directory("dir", all), c.Open("other:stream", all)} {
			kind, class := fscc.InfoType(kind), fscc.Class(class)
			check(nil, open.Set(c.Call, smb2.Change{Type: kind, Class: class, Parts: fscc.SecurityParts(class), Data: data}))
			check(open.Query(c.Call, smb2.Query{Type: kind, Class: class, MaxOutput: room, Additional: uint32(class), Flags: room, Input: data}))
			check(open.List(c.Call, smb2.Listing{Class: class, MaxOutput: room, Pattern: string(data)}))
			for _, code := range []fscc.ControlCode{fscc.SetSparse, fscc.SetZeroData, fscc.QueryAllocatedRanges, fscc.SetCompression, fscc.GetObjectID} {
				check(open.Control(c.Call, smb2.Control{Code: code, Input: data, MaxOutput: room}))
			}
		}
	})
}
