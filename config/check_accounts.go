package config

import (
	"encoding/hex"
	"slices"
	"strings"
)

func (r *reader) checkUsers(c *Config) {
	seen := names{}
	for i := range c.Users {
		k, user := key("users").item(i), &c.Users[i]
		r.addName(seen, "users", i, user.Name, `\/`)
		if !r.checkCredentials(k, &user.Credentials) {
			r.missing(k.at("password"), "give password, password_file, nt_hash or nt_hash_file")
		}
	}
	if len(c.Users) == 0 && c.Kerberos.Keytab == "" {
		r.warn("users", "nobody can log in", "add a user, or a Kerberos keytab")
	}
}

// checkCredentials reads secret files, and reports whether any form was given.
func (r *reader) checkCredentials(k key, c *Credentials) bool {
	forms := slices.DeleteFunc(slices.Clone(credentialKeys), func(name string) bool {
		return !r.given(k.at(name)) && !r.misspelled[k.at(name)]
	})
	if len(forms) > 1 && r.given(k.at(forms[0])) && r.given(k.at(forms[1])) {
		r.fail(k.at(forms[1]), "given together with "+forms[0], "keep one of the two")
	}
	if c.PasswordFile != "" {
		c.Password = r.readSecretFile(k.at("password_file"), c.PasswordFile)
	}
	hashKey := k.at("nt_hash")
	if c.NTHashFile != "" {
		hashKey = k.at("nt_hash_file")
		c.NTHash = r.readSecretFile(hashKey, c.NTHashFile)
	}
	if !c.NTHash.IsZero() {
		digits := strings.ToLower(strings.TrimSpace(c.NTHash.Reveal()))
		if hash, err := hex.DecodeString(digits); err != nil || len(hash) != 16 {
			r.fail(hashKey, "not an NT hash", "use the 32 digits that `smbdgw passwd` prints")
		}
		c.NTHash = newSecret(digits)
	}
	if len(forms) > 0 && r.given(k.at(forms[0])) && c.Password.IsZero() && c.NTHash.IsZero() {
		r.fail(k.at(forms[0]), "the value is empty", "fill it in")
	}
	return len(forms) > 0
}

// readSecretFile drops the line end that editors add, and nothing else.
func (r *reader) readSecretFile(k key, path string) Secret {
	data, err := r.readFile(path)
	if err != nil {
		r.fail(k, "cannot read "+path+": "+cause(err), "it must be readable by the user that the gateway runs as")
		return Secret{}
	}
	text, _ := decodeText(data)
	text = strings.TrimRight(text, "\n")
	if text == "" || strings.Contains(text, "\n") {
		r.fail(k, "the file does not hold exactly one line", "put the secret in it and nothing else")
		return Secret{}
	}
	return newSecret(text)
}

func (f Filer) usesKerberos() bool { return f.Kerberos || f.Keytab != "" }

func (r *reader) checkFilers(c *Config) {
	seen := names{}
	for i := range c.Filers {
		k, filer := key("filers").item(i), &c.Filers[i]
		filer.setDefaults()
		r.addName(seen, "filers", i, filer.Name, `\/`)
		r.checkFilerAddresses(k, filer)
		r.checkServiceAccount(k, filer)
		if _, ok := c.Transports[filer.Transport]; !ok && filer.Transport != "tcp" {
			suggestion := suggest(filer.Transport, builtInTransports)
			if slices.Contains(builtInTransports, filer.Transport) {
				suggestion = "add `" + filer.Transport + ": {}` there"
			}
			r.fail(k.at("transport"), "not named under transports", suggestion)
		}
	}
}

func (r *reader) checkFilerAddresses(k key, filer *Filer) {
	if len(filer.Addresses) == 0 {
		r.missing(k.at("address"), "give the filer's host name or IP address")
	}
	for i, text := range filer.Addresses {
		at := k.at("address").item(i)
		text = strings.TrimSpace(text)
		if strings.Contains(text, "@") {
			r.origins[at] = origin{source: r.origins[at].source, line: r.origins[at].line} // it may hold a password
			r.fail(at, "holds an account", "give that as user and password")
			continue
		}
		if host, share, ok := splitUNC(text); ok {
			text, r.uncShares[filer.Name] = host, share
		}
		address, err := parseRemote(text, defaultPort(filer.Transport))
		if err != nil {
			r.failWith(at, err)
		}
		filer.Addresses[i] = address
	}
}

func (r *reader) checkServiceAccount(k key, filer *Filer) {
	if domain, user, ok := strings.Cut(filer.User, `\`); ok {
		if filer.Domain != "" && fold(filer.Domain) != fold(domain) {
			r.fail(k.at("domain"), "differs from the domain in user", "keep one of the two")
		}
		filer.Domain, filer.User = domain, user
	}
	filer.Kerberos = filer.usesKerberos()
	r.warnIfAbsent(k.at("keytab"), filer.Keytab)
	hasSecret := r.checkCredentials(k, &filer.Credentials)
	switch {
	case hasSecret && filer.Keytab != "":
		r.fail(k.at("keytab"), "given together with a password or hash", "keep one of the two")
	case filer.Kerberos && !filer.NTHash.IsZero():
		r.fail(k.at("kerberos"), "Kerberos cannot log in with an NT hash", "give password or keytab")
	case filer.User == "" && (hasSecret || filer.Kerberos):
		r.missing(k.at("user"), "name the account that the gateway logs in with")
	case filer.User != "" && !hasSecret && filer.Keytab == "":
		r.missing(k.at("password"), "give password, password_file, nt_hash, nt_hash_file or keytab")
	}
}
