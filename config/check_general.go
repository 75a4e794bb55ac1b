package config

import (
	"cmp"
	"encoding/hex"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"unicode/utf8"
)

// missing reports an absent key, unless a misspelling of it was reported.
func (r *reader) missing(k key, suggestion string) {
	if !r.misspelled[k] {
		r.fail(k, "missing", suggestion)
	}
}

// failWith reports the mistake that a parser returned.
func (r *reader) failWith(k key, err error) {
	m, _ := err.(mistake) //nolint:errorlint // the parsers return it bare
	r.fail(k, err.Error(), m.suggestion)
}

// warnIfAbsent only warns, since a file may be checked on another machine.
func (r *reader) warnIfAbsent(k key, path string) {
	if _, err := r.stat(path); path != "" && err != nil {
		r.warn(k, cause(err), "it must be there when the gateway starts")
	}
}

// names finds the items of a list by name, in any letter case.
type names map[string]int

// addName checks the name of item i of a list.
func (r *reader) addName(seen names, list key, i int, name, forbidden string) {
	const longest = 80 // of a share, MS-SRVS 2.2.4.22; ample for the others
	k := list.item(i).at("name")
	first, taken := seen[fold(name)]
	switch {
	case name == "":
		r.missing(k, "give each item a name")
		return
	case taken:
		other := list.item(first).at("name")
		r.fail(k, "the same name as "+quote(r.origins[other].value)+" at "+r.where(other),
			"letter case does not count, so rename or remove one")
		return
	case strings.TrimSpace(name) != name:
		r.fail(k, "starts or ends with a space", "remove the space")
	case strings.ContainsAny(name, forbidden):
		r.fail(k, "holds a character that clients cannot send in such a name", "leave out "+forbidden)
	case utf8.RuneCountInString(name) > longest:
		r.fail(k, "too long", "use at most 80 characters")
	}
	seen[fold(name)] = i
}

func (r *reader) checkGeneral(c *Config) {
	if c.Admin.Listen != "" {
		address, err := parseListen(strings.TrimSpace(c.Admin.Listen), adminPort)
		if err != nil {
			r.failWith("admin.listen", err)
		}
		c.Admin.Listen = address.String()
	}
	if !hostName.MatchString(c.Server.Name) && r.given("server.name") {
		r.fail("server.name", "not a host name", "use letters, digits and hyphens")
	}
	if c.Kerberos.Config != "" && c.Kerberos.Keytab == "" && !slices.ContainsFunc(c.Filers, Filer.usesKerberos) {
		r.missing("kerberos.keytab", "name the keytab that holds the gateway's cifs/ principal")
	}
	r.warnIfAbsent("kerberos.keytab", c.Kerberos.Keytab)
	r.warnIfAbsent("kerberos.config", c.Kerberos.Config)
	r.warnIfAbsent("plugin_dir", c.PluginDir)
	for i := range c.Advertise {
		advertised := &c.Advertise[i]
		advertised.SpeedMbps = cmp.Or(advertised.SpeedMbps, 10_000)
		if k := key("advertise").item(i).at("address"); !advertised.Address.IsValid() {
			r.missing(k, "give the IP address that clients are to connect to")
		} else if advertised.Address.IsUnspecified() {
			r.fail(k, "clients cannot connect to a wildcard", "give one of the gateway's addresses")
		}
	}
}

func (r *reader) checkTransports(c *Config) {
	var onTCP []listener // every listener that takes a TCP port
	if address, err := netip.ParseAddrPort(c.Admin.Listen); err == nil {
		onTCP = append(onTCP, listener{"admin.listen", address})
	}
	listening := false
	for _, name := range sortedKeys(c.Transports) {
		k, t := key("transports").at(name), c.Transports[name]
		dials := name != "tcp" && slices.ContainsFunc(c.Filers, func(f Filer) bool { return f.Transport == name })
		if !r.given(k.at("listen")) && !dials {
			t.Listen = []netip.AddrPort{netip.AddrPortFrom(netip.IPv4Unspecified(), defaultPort(name))}
		}
		r.checkTransport(k, name, c.PluginDir, &t)
		c.Transports[name] = t

		listening = listening || len(t.Listen) > 0
		if name == "tcp" || name == "iwarp" {
			onTCP = r.addListeners(onTCP, k, t.Listen)
		} else {
			r.addListeners(nil, k, t.Listen)
		}
	}
	if !listening && !r.misspelled["transports"] {
		r.fail("transports", "no transport listens", `add one, as in transports: {tcp: {listen: ["0.0.0.0:445"]}}`)
	}
}

func (r *reader) checkTransport(k key, name, pluginDir string, t *Transport) {
	builtIn := slices.Contains(builtInTransports, name)
	if lacking := t.Binary == "" && !r.hasProgram(pluginDir, name); lacking && builtIn {
		r.warn(k, "the program transport-"+name+" is missing", "install it beside smbdgw, or set plugin_dir")
	} else if lacking {
		r.fail(k, "unknown transport", suggest(name, builtInTransports)+" (a transport of your own needs `binary`, or its program in plugin_dir)")
	}
	for setting, owner := range map[string]string{"provider": "iwarp", "version": "roce", "traffic_class": "roce"} {
		if builtIn && name != owner && r.given(k.at(setting)) {
			r.fail(k.at(setting), "only the "+owner+" transport has this setting", "remove it")
		}
		if _, twice := t.Settings[setting]; twice && r.given(k.at(setting)) {
			r.fail(k.at("settings").at(setting), "given twice, also at "+r.where(k.at(setting)), "keep one of the two")
		}
	}
	t.SHA256 = strings.ToLower(strings.TrimSpace(t.SHA256))
	if sum, err := hex.DecodeString(t.SHA256); t.SHA256 != "" && (err != nil || len(sum) != 32) {
		r.fail(k.at("sha256"), "not a SHA-256 sum", "use the 64 digits that sha256sum prints")
	}
	r.warnIfAbsent(k.at("binary"), t.Binary)
}

func (r *reader) hasProgram(pluginDir, name string) bool {
	self, _ := os.Executable()
	_, err := r.stat(filepath.Join(cmp.Or(pluginDir, filepath.Dir(self)), "transport-"+name))
	return err == nil
}

type listener struct {
	key     key
	address netip.AddrPort
}

func (r *reader) addListeners(taken []listener, transport key, addresses []netip.AddrPort) []listener {
	for i, address := range addresses {
		k := transport.at("listen").item(i)
		for _, other := range taken {
			if overlap(address, other.address) {
				r.fail(k, "overlaps "+other.address.String()+" of "+other.key.String(), "use another address or port")
			}
		}
		taken = append(taken, listener{k, address})
	}
	return taken
}

func overlap(a, b netip.AddrPort) bool {
	return a.Port() != 0 && a.Port() == b.Port() && a.Addr().Is4() == b.Addr().Is4() &&
		(a.Addr() == b.Addr() || a.Addr().IsUnspecified() || b.Addr().IsUnspecified())
}
