package local

import (
	"strings"

	"github.com/smbdgw/smbdgw/backends/internal/local/names"
	"github.com/smbdgw/smbdgw/internal/fscc"
	"github.com/smbdgw/smbdgw/internal/ntstatus"
	"github.com/smbdgw/smbdgw/internal/smb2"
	"github.com/smbdgw/smbdgw/internal/vfs"
	"github.com/smbdgw/smbdgw/internal/wire"
)

// fileClasses has a row for each file class that can be queried (MS-FSA 2.1.5.12).
// A buffer below least is refused, and one that is merely too short is filled.
var fileClasses = map[fscc.Class]struct {
	least  uint32
	needs  fscc.Access
	encode func(*view, wire.Writer) wire.Writer
}{
	fscc.FileBasic:          {40, fscc.ReadAttributes, (*view).basic},
	fscc.FileStandard:       {24, 0, (*view).standard},
	fscc.FileInternal:       {8, 0, func(v *view, w wire.Writer) wire.Writer { return w.U64(v.id.Inode) }},
	fscc.FileEA:             {4, 0, func(v *view, w wire.Writer) wire.Writer { return w.U32(uint32(v.info.record.EASize)) }},
	fscc.FileAccess:         {4, 0, func(v *view, w wire.Writer) wire.Writer { return w.U32(uint32(v.access)) }},
	fscc.FileName:           {8, 0, func(v *view, w wire.Writer) wire.Writer { return counted(w, `\`+v.name()) }},
	fscc.FilePosition:       {8, 0, func(v *view, w wire.Writer) wire.Writer { return w.U64(v.position.Load()) }},
	fscc.FileMode:           {4, 0, func(v *view, w wire.Writer) wire.Writer { return w.U32(v.mode.Load()) }},
	fscc.FileAlignment:      {4, 0, func(_ *view, w wire.Writer) wire.Writer { return w.U32(0) }},
	fscc.FileAllInfo:        {104, fscc.ReadAttributes, (*view).all},
	fscc.FileAlternateName:  {8, 0, (*view).shortName},
	fscc.FileStream:         {32, 0, (*view).streams},
	fscc.FileCompression:    {16, 0, func(v *view, w wire.Writer) wire.Writer { return w.U64(min(v.Size, v.AllocationSize)).Zeros(8) }},
	fscc.FileNetworkOpen:    {56, fscc.ReadAttributes, func(v *view, w wire.Writer) wire.Writer { return v.Stat.Append(w).U32(0) }},
	fscc.FileAttributeTag:   {8, fscc.ReadAttributes, func(v *view, w wire.Writer) wire.Writer { return w.U32(uint32(v.Attributes)).U32(0) }},
	fscc.FileNormalizedName: {8, 0, func(v *view, w wire.Writer) wire.Writer { return counted(w, v.name()) }},
	fscc.FileID:             {24, 0, func(v *view, w wire.Writer) wire.Writer { return w.U64(v.id.Device).U64(v.id.Inode).U64(0) }},
}

func (f *file) Query(_ vfs.Call, q smb2.Query) (out []byte, err error) {
	f.enter()
	defer f.leave()
	switch {
	case q.Type == fscc.InfoFile && q.Class == fscc.FileFullEA:
		out, err = f.queryEAs(q)
	case q.Type == fscc.InfoFile:
		out, err = f.queryFile(q)
	case q.Type == fscc.InfoVolume:
		out, err = f.queryVolume(q)
	case q.Type == fscc.InfoSecurity:
		out, err = f.querySecurity(q)
	default:
		err = ntstatus.NotSupported
	}
	return out, status(err)
}

func (f *file) queryFile(q smb2.Query) ([]byte, error) {
	row, known := fileClasses[q.Class]
	switch {
	case !known:
		return nil, ntstatus.InvalidInfoClass
	case q.MaxOutput < row.least:
		return nil, ntstatus.InfoLengthMismatch
	case f.access&row.needs != row.needs:
		return nil, ntstatus.AccessDenied
	}
	v := &view{file: f}
	if v.info, v.Stat, v.err = f.stat(); v.err != nil {
		return nil, v.err
	}
	out := row.encode(v, make([]byte, 0, 160))
	if v.err != nil {
		return nil, v.err
	}
	return fit(out, q.MaxOutput)
}

// fit cuts an answer down to the client's buffer.
func fit(out []byte, room uint32) ([]byte, error) {
	if len(out) > int(room) {
		return out[:room], ntstatus.BufferOverflow
	}
	return out, nil
}

// counted appends text after its length.
func counted(w wire.Writer, text string) wire.Writer {
	return w.U32(uint32(wire.TextSize(text))).Text(text)
}

// A view is an open file at one moment, to be encoded (MS-FSCC 2.4).
type view struct {
	*file
	fscc.Stat
	info info
	err  error
}

func appendTimes(w wire.Writer, s *fscc.Stat) wire.Writer {
	return w.U64(uint64(s.Created)).U64(uint64(s.Accessed)).U64(uint64(s.Written)).U64(uint64(s.Changed))
}

func (v *view) basic(w wire.Writer) wire.Writer {
	return appendTimes(w, &v.Stat).U32(uint32(v.Attributes)).U32(0)
}

func (v *view) standard(w wire.Writer) wire.Writer {
	links, pending := v.info.Nlink, v.open.DeletePending()
	if v.info.isDir() {
		links = min(links, 1)
	}
	if pending && links > 0 {
		links--
	}
	return w.U64(v.AllocationSize).U64(v.Size).U32(links).Bool(pending).Bool(v.directory).U16(0)
}

func (v *view) all(w wire.Writer) wire.Writer {
	w = v.standard(v.basic(w)).U64(v.id.Inode).U32(uint32(v.info.record.EASize)).U32(uint32(v.access))
	w = counted(w.U64(v.position.Load()).U32(v.mode.Load()).U32(0), `\`+v.name())
	return w.Zeros(max(0, 104-len(w)))
}

// name returns the open's path in the share, with its stream.
func (v *view) name() string {
	key, stream := v.open.Name()
	path, _ := v.root.path(key)
	if path = strings.ReplaceAll(path, "/", `\`); stream != "" {
		return path + ":" + stream
	}
	return path
}

func (v *view) shortName(w wire.Writer) wire.Writer {
	key, _ := v.open.Name()
	path, _ := v.root.path(key)
	if path == "" {
		v.err = ntstatus.ObjectNameNotFound
	}
	_, name := names.Split(path)
	return counted(w, names.Short(name))
}

func (v *view) streams(wire.Writer) (w wire.Writer) {
	w, v.err = v.listStreams(&v.info)
	return w
}
