package doctor

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/smbdgw/smbdgw/backends"
	"github.com/smbdgw/smbdgw/config"
	"github.com/smbdgw/smbdgw/internal/auth"
)

func (e *exam) checkKerberos(ctx context.Context) {
	if e.Config.Kerberos.Keytab == "" {
		return
	}
	var hosts []string
	for _, filer := range e.Config.Filers {
		if slices.ContainsFunc(e.Config.Shares, func(s config.Share) bool { return s.Filer == filer.Name && passthrough(s) }) {
			for _, address := range filer.Addresses {
				host, _, _ := net.SplitHostPort(address)
				hosts = append(hosts, host)
			}
		}
	}
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	for _, f := range auth.Diagnose(ctx, e.Logins, hosts) {
		switch c := e.check("kerberos", f.Check); {
		case f.Failed:
			c.fail(f.Detail, f.Fix)
		case f.Fix != "":
			c.warn(f.Detail, f.Fix)
		default:
			c.ok(f.Detail)
		}
	}
}

func (e *exam) checkFilers(ctx context.Context) {
	for _, filer := range e.Config.Filers {
		serviceWorks := filer.User != "" && e.checkLogins(ctx, filer)
		for _, share := range e.Config.Shares {
			if share.Filer != filer.Name {
				continue
			}
			c := e.check("share "+share.Name, `\\`+filer.Name+`\`+share.Share)
			if !passthrough(share) {
				if serviceWorks {
					e.tryFiler(ctx, c, filer, "", share.Share)
				}
			} else if user, ok := e.firstUser(share); ok {
				// One user stands for all: a login for each could lock accounts out.
				e.tryFiler(ctx, c, filer, user, share.Share)
			}
		}
	}
}

// checkLogins tries each of a filer's addresses, and reports whether any works.
func (e *exam) checkLogins(ctx context.Context, filer config.Filer) (works bool) {
	for _, address := range filer.Addresses {
		one := filer
		one.Addresses = []string{address}
		works = e.tryFiler(ctx, e.check("filer "+filer.Name, "login at "+address), one, "", "") || works
	}
	return works
}

func (e *exam) tryFiler(ctx context.Context, c check, filer config.Filer, user, share string) bool {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	err := e.CheckFiler(ctx, filer, e.credential(user), share)
	secret := "correct user, domain and password of this entry under filers, then run: smbdgw reload"
	if user == "" {
		user = filer.User
	} else {
		secret = "with identity: passthrough, the user's password here must be the one that the filer has"
	}
	switch {
	case err == nil:
		c.ok("accepts " + user)
	case errors.Is(err, backends.ErrLogon):
		c.fail(fmt.Sprintf("the filer refused the login of %s: %v", user, err), secret)
	case errors.Is(err, backends.ErrNoShare):
		c.fail(err.Error(), "set share to a name that the filer has, and that "+user+" may use")
	default:
		c.fail(err.Error(), "check that the filer runs, and that "+strings.Join(filer.Addresses, " or ")+" can be reached from here")
	}
	return err == nil
}

func (e *exam) checkDirectories() {
	for _, share := range e.Config.Shares {
		if share.Path == "" {
			continue
		}
		c, need := e.check("share "+share.Name, share.Path), uint32(unix.R_OK|unix.W_OK|unix.X_OK)
		if share.ReadOnly {
			need &^= unix.W_OK
		}
		var fs unix.Statfs_t
		if info, err := os.Stat(share.Path); err != nil {
			c.fail(err.Error(), "create the directory, or correct path")
		} else if !info.IsDir() {
			c.fail("not a directory", "correct path")
		} else if err := unix.Access(share.Path, need); err != nil {
			c.fail(fmt.Sprintf("%v for uid %d", err, os.Getuid()), "give the gateway's user access to it, or set read_only")
		} else if !share.ReadOnly && unix.Statfs(share.Path, &fs) == nil && fs.Blocks > 0 && fs.Bavail == 0 {
			c.fail("its disk is full", "free some space")
		} else {
			c.ok(fmt.Sprintf("usable by uid %d", os.Getuid()))
		}
	}
}

// firstUser returns a configured user whom a share admits.
func (e *exam) firstUser(share config.Share) (string, bool) {
	for _, user := range e.Config.Users {
		if len(share.Users) == 0 || slices.Contains(share.Users, user.Name) {
			return user.Name, true
		}
	}
	return "", false
}

// credential returns that of a configured user, or nil.
func (e *exam) credential(name string) auth.Credential {
	for _, user := range e.Logins.Users {
		if user.Name == name {
			return auth.NTLMCredential(user.Name, user.Domain, user.NTHash)
		}
	}
	return nil
}

func passthrough(share config.Share) bool { return share.Identity == "passthrough" }
