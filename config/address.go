package config

import (
	"net"
	"net/netip"
	"regexp"
	"strconv"
	"strings"
)

func parseIP(text string) (netip.Addr, error) {
	ip, err := netip.ParseAddr(strings.Trim(text, "[]"))
	if err != nil {
		return ip, mistake{"not an IP address", "write it like 192.0.2.2 or 2001:db8::2"}
	}
	return ip.Unmap(), nil
}

func parseSubnet(text string) (netip.Prefix, error) {
	if ip, err := parseIP(text); err == nil {
		return netip.PrefixFrom(ip, ip.BitLen()), nil
	}
	subnet, err := netip.ParsePrefix(text)
	if err != nil {
		return subnet, mistake{"not a subnet", "write it like 192.0.2.0/24"}
	}
	return subnet.Masked(), nil
}

// splitAddress takes host, host:port, :port, an IPv6 address with or without
// brackets, or a port alone.
func splitAddress(text string, fallback uint16) (host string, port uint16, err error) {
	if ip, err := parseIP(text); err == nil {
		return ip.String(), fallback, nil
	}
	if !strings.Contains(text, ":") {
		if _, err := strconv.Atoi(text); err != nil {
			return text, fallback, nil
		}
		text = ":" + text
	}
	host, digits, err := net.SplitHostPort(text)
	if err != nil {
		return "", 0, mistake{"not an address", "write host, host:port or [IPv6]:port"}
	}
	n, err := strconv.ParseUint(digits, 10, 16)
	if err != nil {
		return "", 0, mistake{"the port is not valid", "use a number up to 65535"}
	}
	return host, uint16(n), nil
}

func parseListen(text string, fallback uint16) (netip.AddrPort, error) {
	host, port, err := splitAddress(text, fallback)
	if err != nil {
		return netip.AddrPort{}, err
	}
	switch strings.ToLower(host) {
	case "", "*":
		host = "0.0.0.0"
	case "localhost":
		host = "127.0.0.1"
	}
	ip, err := parseIP(host)
	if err != nil || text == "" {
		return netip.AddrPort{}, mistake{"not an IP address", "write an address of this machine, or 0.0.0.0 for all of them"}
	}
	return netip.AddrPortFrom(ip, port), nil
}

var (
	hostName  = regexp.MustCompile(`^[\pL\pM\d_][\pL\pM\d_.-]*$`)
	onlyDigit = regexp.MustCompile(`^[\d.]+$`)
)

// parseRemote returns host:port for a machine that is to be dialled.
func parseRemote(text string, fallback uint16) (string, error) {
	host, port, err := splitAddress(text, fallback)
	if err != nil {
		return "", err
	}
	if _, err := parseIP(host); err != nil && (!hostName.MatchString(host) || onlyDigit.MatchString(host)) {
		return "", mistake{"neither a host name nor an IP address", "write it like nas.example or 192.0.2.9:445"}
	}
	if port == 0 {
		return "", mistake{"port 0 cannot be dialled", "leave the port out for the usual one"}
	}
	return net.JoinHostPort(host, strconv.Itoa(int(port))), nil
}

var uncStart = regexp.MustCompile(`(?i)^(\\\\|//|smb://|cifs://)`)

// splitUNC takes \\host\share, //host/share and smb://host/share apart.
func splitUNC(text string) (host, share string, ok bool) {
	start := uncStart.FindString(text)
	if start == "" {
		return "", "", false
	}
	host, share, _ = strings.Cut(strings.Trim(strings.ReplaceAll(text[len(start):], `\`, "/"), "/"), "/")
	return host, strings.Trim(share, "/"), true
}
