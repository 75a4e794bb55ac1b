package config

import (
	"cmp"
	"net"
	"slices"
	"strings"
)

func (r *reader) checkShares(c *Config) {
	users := names{}
	for i, user := range c.Users {
		users[fold(user.Name)] = i
	}
	seen := names{}
	for i := range c.Shares {
		k, share := key("shares").item(i), &c.Shares[i]
		r.addName(seen, "shares", i, share.Name, `\/:*?"<>|`)
		if fold(share.Name) == "IPC$" {
			r.fail(k.at("name"), "the gateway provides this share itself", "choose another name")
		}
		switch forwarded := share.Filer != "" || share.Share != ""; {
		case share.Path != "" && forwarded:
			r.fail(k.at("path"), "a share is a directory or on a filer, not both", "remove path, or filer and share")
		case share.Path != "":
			r.checkLocalShare(k, share)
		case forwarded:
			r.checkForwardedShare(k, c, share)
		case !r.failed[k.at("filer")] && !r.failed[k.at("share")] && !r.misspelled[k.at("filer")]:
			r.missing(k.at("path"), "give path for a directory, or filer for a forwarded share")
		}
		r.checkShareUsers(k.at("users"), c, users, share)
	}
	if len(c.Shares) == 0 {
		r.warn("shares", "nothing is shared", "add a share")
	}
}

func (r *reader) checkLocalShare(k key, share *Share) {
	if _, _, ok := splitUNC(share.Path); ok && !strings.HasPrefix(share.Path, "/") {
		r.fail(k.at("path"), "path is for a directory of this machine", "give this as share, and list its server under filers")
		return
	}
	if share.Identity == "passthrough" {
		r.fail(k.at("identity"), "a directory is always reached as the gateway's own user", "remove it")
	}
	share.Path = r.absolutePath(share.Path)
	if info, err := r.stat(share.Path); err == nil && !info.IsDir() {
		r.fail(k.at("path"), "not a directory", "name the directory to share")
	}
	r.warnIfAbsent(k.at("path"), share.Path)
}

func (r *reader) checkForwardedShare(k key, c *Config, share *Share) {
	share.Identity = cmp.Or(share.Identity, "service")
	filer := r.filerOf(k, c, share)
	if filer == nil {
		return
	}
	share.Filer = filer.Name
	share.Share = cmp.Or(strings.Trim(share.Share, `\/`), r.uncShares[filer.Name], share.Name)
	if strings.ContainsAny(share.Share, `\/`) && share.Share != share.Name {
		r.fail(k.at("share"), "names a directory inside a share", "forward the whole share, or share that directory on the filer")
	}
	if share.Identity == "service" && filer.User == "" {
		index := slices.IndexFunc(c.Filers, func(f Filer) bool { return f.Name == filer.Name })
		r.missing(key("filers").item(index).at("user"),
			"share "+quote(share.Name)+" needs a service account here, or `identity: passthrough`")
	}
}

// filerOf finds a share's filer. Either of the keys filer and share may be
// spelled \\nas\share; it leaves the bare name in share.Share.
func (r *reader) filerOf(k key, c *Config, share *Share) *Filer {
	var filer *Filer
	host, remote, shareIsUNC := splitUNC(share.Share)
	if shareIsUNC {
		share.Share = remote
	}
	switch other, remote, filerIsUNC := splitUNC(share.Filer); {
	case filerIsUNC:
		if remote != "" && share.Share != "" && fold(remote) != fold(share.Share) {
			r.fail(k.at("share"), "differs from the share in filer", "keep one of the two")
		}
		share.Share = cmp.Or(share.Share, remote)
		filer = r.findFiler(k.at("filer"), c, other)
	case share.Filer != "":
		filer = r.findFiler(k.at("filer"), c, share.Filer)
	case shareIsUNC:
		return r.findFiler(k.at("share"), c, host)
	default:
		r.missing(k.at("filer"), "name the filer that has this share")
	}
	if filer != nil && shareIsUNC && fold(filer.Name) != fold(host) && !filer.isAt(host) {
		r.fail(k.at("share"), "names another server than filer "+quote(filer.Name), "give only the share's name")
	}
	return filer
}

// findFiler finds a filer by its name, or else by its host.
func (r *reader) findFiler(k key, c *Config, name string) *Filer {
	var known []string
	var byHost []*Filer
	for i := range c.Filers {
		filer := &c.Filers[i]
		if fold(filer.Name) == fold(name) {
			return filer
		}
		if known = append(known, filer.Name); filer.isAt(name) {
			byHost = append(byHost, filer)
		}
	}
	switch {
	case len(byHost) == 1:
		return byHost[0]
	case len(byHost) > 1:
		r.fail(k, "could be filer "+quote(byHost[0].Name)+" or "+quote(byHost[1].Name), "give the filer's name")
	case len(known) == 0:
		r.fail(k, "no such filer", "add it under filers")
	default:
		r.fail(k, "no such filer", suggest(name, known))
	}
	return nil
}

// isAt reports whether host is one of the filer's addresses, or its first label.
func (f Filer) isAt(host string) bool {
	return slices.ContainsFunc(f.Addresses, func(address string) bool {
		full, _, _ := net.SplitHostPort(address)
		short, _, _ := strings.Cut(full, ".")
		return slices.Contains([]string{fold(address), fold(full), fold(short)}, fold(host))
	})
}

func (r *reader) checkShareUsers(k key, c *Config, users names, share *Share) {
	if r.given(k) && len(share.Users) == 0 {
		r.fail(k, "an empty list could mean everybody or nobody", "remove the key to admit every user")
	}
	for i, name := range share.Users {
		if index, ok := users[fold(name)]; ok {
			share.Users[i] = c.Users[index].Name
			continue
		}
		inDomain := strings.ContainsAny(name, `@\`) || strings.HasPrefix(fold(name), "S-1-")
		switch {
		case inDomain && c.Kerberos.Keytab == "":
			r.fail(k.item(i), "a domain user or group, but Kerberos is off", "set kerberos.keytab")
		case !inDomain:
			known := make([]string, len(c.Users))
			for j, user := range c.Users {
				known[j] = user.Name
			}
			suggestion := "add the user under users"
			if len(known) > 0 {
				suggestion = suggest(name, known)
			}
			r.fail(k.item(i), "no such user", suggestion)
		}
	}
}
