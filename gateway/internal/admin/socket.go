// Package admin is how operators see and steer a running gateway. It has two
// doors: a read-only HTTP listener that anyone who reaches it may use, and a
// Unix socket, for the gateway's user and root, which alone can change state.
package admin

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/smbdgw/smbdgw/internal/control"
)

// ListenSocket opens the admin socket, replacing one that a killed gateway left.
// Closing the listener removes the socket.
func ListenSocket(ctx context.Context, path string) (net.Listener, error) {
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return nil, err
	}
	if err := removeStale(ctx, path); err != nil {
		return nil, err
	}
	// Linux gives the file the mode of the unbound socket, so there is no
	// moment at which another user could connect.
	private := net.ListenConfig{Control: func(_, _ string, c syscall.RawConn) (err error) {
		return errors.Join(c.Control(func(fd uintptr) { err = unix.Fchmod(int(fd), 0o600) }), err)
	}}
	l, err := control.WithShortName(path, func(name string) (net.Listener, error) {
		return private.Listen(ctx, "unix", name)
	})
	if err != nil {
		return nil, err
	}
	l.(*net.UnixListener).SetUnlinkOnClose(false) // the short name has expired by then
	return socketListener{l, path}, nil
}

func removeStale(ctx context.Context, path string) error {
	info, err := os.Lstat(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	if info.Mode().Type() != fs.ModeSocket {
		return errors.New("a file that is not a socket is in the way")
	}
	conn, err := control.Dial(ctx, path)
	if err == nil {
		defer conn.Close()
		return fmt.Errorf("another gateway (pid %d) is using it", peer(conn).Pid)
	}
	if !errors.Is(err, syscall.ECONNREFUSED) {
		return err
	}
	return os.Remove(path)
}

type socketListener struct {
	net.Listener
	path string
}

func (l socketListener) Close() error {
	// In this order, so that it cannot remove the socket of a successor.
	return errors.Join(os.Remove(l.path), l.Listener.Close())
}

// peer returns the process at the other end, with a pid of 0 if it is unknown.
func peer(conn net.Conn) unix.Ucred {
	found := unix.Ucred{Uid: ^uint32(0)}
	if raw, err := conn.(syscall.Conn).SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) {
			if cred, err := unix.GetsockoptUcred(int(fd), unix.SOL_SOCKET, unix.SO_PEERCRED); err == nil {
				found = *cred
			}
		})
	}
	return found
}
