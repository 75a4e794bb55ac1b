package meta

import (
	"crypto/rand"
	"encoding/hex"
	"errors"
	"io"
	"os"

	"golang.org/x/sys/unix"
)

// DepotName is the directory, in a share's root, that holds the large values.
const DepotName = ".smbdgw"

// A Depot holds the values of one share that are too large for an attribute. Its
// directory is made when the first one comes.
type Depot struct {
	Root int // the share's root directory
}

// A ticket leads from an attribute to a file in the depot.
type ticket struct {
	id [16]byte
	// inode is the file that the value belongs to. A copy made with cp -a has
	// the same ticket: it may read the depot's file, but not change or remove it.
	inode uint64
}

const ticketSize = 24

func (t ticket) name() string { return hex.EncodeToString(t.id[:]) }

func (d Depot) directory() (int, error) {
	return unix.Openat(d.Root, DepotName, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
}

func (d Depot) open(t ticket, flags int) (*os.File, error) {
	fd, err := unix.Openat2(d.Root, DepotName+"/"+t.name(), &unix.OpenHow{
		Flags:   uint64(flags | unix.O_CLOEXEC | unix.O_NONBLOCK),
		Resolve: unix.RESOLVE_BENEATH | unix.RESOLVE_NO_SYMLINKS,
	})
	if errors.Is(err, unix.ENOENT) {
		return nil, ErrFormat
	}
	if err != nil {
		return nil, err
	}
	return os.NewFile(uintptr(fd), t.name()), nil
}

// deposit stores content durably: it may replace data that has been flushed.
func (d Depot) deposit(inode uint64, content io.Reader) (ticket, error) {
	t := ticket{inode: inode}
	rand.Read(t.id[:])
	if err := unix.Mkdirat(d.Root, DepotName, 0o700); err != nil && !errors.Is(err, unix.EEXIST) {
		return t, err
	}
	dir, err := d.directory()
	if err != nil {
		return t, err
	}
	defer unix.Close(dir)
	fd, err := unix.Openat(dir, t.name(), unix.O_WRONLY|unix.O_CREAT|unix.O_EXCL|unix.O_CLOEXEC, 0o600)
	if err != nil {
		return t, err
	}
	file := os.NewFile(uintptr(fd), t.name())
	_, err = io.Copy(file, content)
	if err = errors.Join(err, file.Sync(), file.Close(), unix.Fsync(dir)); err != nil {
		d.discard(t)
	}
	return t, err
}

// discard removes a file of the depot. A failure only wastes its space.
func (d Depot) discard(t ticket) {
	if dir, err := d.directory(); err == nil {
		_ = unix.Unlinkat(dir, t.name(), 0)
		unix.Close(dir)
	}
}
