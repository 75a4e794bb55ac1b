package meta

import (
	"crypto/rand"
	"encoding/hex"
	"errors"
	"io"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

// DepotName is the directory, in a share's root, that holds the large values.
const DepotName = ".smbdgw"

// A Depot holds the values of one share that are too large for an attribute. Its
// directory is made when the first one comes.
type Depot struct {
	Root int // the share's root directory
	// Others, if set, gives the paths of the roots of all shares. Where shares
	// nest, a file's value may have been stored through another.
	Others func() []string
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

func openDepot(root int, path string) (int, error) {
	return unix.Openat(root, path, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
}

// search calls do with one depot's directory after another, until it finds its file.
func (d Depot) search(do func(dir int) error) error {
	try := func(path string) error {
		dir, err := openDepot(d.Root, path)
		if err != nil {
			return err
		}
		defer unix.Close(dir)
		return do(dir)
	}
	if err := try(DepotName); !errors.Is(err, unix.ENOENT) {
		return err
	}
	if d.Others != nil {
		for _, root := range d.Others() {
			if try(filepath.Join(root, DepotName)) == nil {
				return nil
			}
		}
	}
	return ErrFormat
}

func (d Depot) open(t ticket, flags int) (file *os.File, err error) {
	err = d.search(func(dir int) error {
		fd, err := unix.Openat(dir, t.name(), flags|unix.O_NOFOLLOW|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
		if err == nil {
			file = os.NewFile(uintptr(fd), t.name())
		}
		return err
	})
	return file, err
}

// deposit stores content durably: it may replace data that has been flushed.
func (d Depot) deposit(inode uint64, content io.Reader) (ticket, error) {
	t := ticket{inode: inode}
	rand.Read(t.id[:])
	if err := unix.Mkdirat(d.Root, DepotName, 0o700); err != nil && !errors.Is(err, unix.EEXIST) {
		return t, err
	}
	dir, err := openDepot(d.Root, DepotName)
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
	_ = d.search(func(dir int) error { return unix.Unlinkat(dir, t.name(), 0) })
}
