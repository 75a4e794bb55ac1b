package harness

import (
	"cmp"
	"net"
	"slices"
	"testing"
)

// SMBClient runs Samba's smbclient.
type SMBClient struct {
	Addr, Share string
	User        string
	Password    string   // Password(User) if empty
	Dialect     string   // such as SMB2_02 or SMB3_11; the best if empty
	Protection  string   // off, sign or encrypt; smbclient's default if empty
	Args        []string // more flags
}

// Flags returns the share and the flags that Samba's client programs have in
// common, so it serves smbcacls and smbtorture too.
func (c SMBClient) Flags() []string {
	host, port, _ := net.SplitHostPort(c.Addr)
	flags := []string{
		"//" + host + "/" + c.Share, "--configfile=/dev/null", "--option=smb ports=" + port,
		"--use-kerberos=off", "--user=" + c.User + "%" + cmp.Or(c.Password, Password(c.User)),
	}
	if c.Dialect != "" {
		flags = append(flags, "--option=client min protocol="+c.Dialect, "--option=client max protocol="+c.Dialect)
	}
	if c.Protection != "" {
		flags = append(flags, "--client-protection="+c.Protection)
	}
	return append(flags, c.Args...)
}

func (c SMBClient) args(t testing.TB, commands string) []string {
	t.Helper()
	Need(t, "smbclient")
	_, port, _ := net.SplitHostPort(c.Addr)
	return slices.Concat(c.Flags(), []string{"--port=" + port, "--timeout=90", "--command=" + commands})
}

// Try runs commands, which semicolons separate, and returns their output.
func (c SMBClient) Try(t testing.TB, commands string) (string, error) {
	t.Helper()
	return Try("smbclient", c.args(t, commands)...)
}

// Run is Try for commands that must succeed. smbclient reports only the last
// command's failure, and not every command's, so check the effects as well.
func (c SMBClient) Run(t testing.TB, commands string) string {
	t.Helper()
	return Run(t, "smbclient", c.args(t, commands)...)
}
