package gateway

import (
	"encoding/hex"
	"fmt"

	"github.com/smbdgw/smbdgw/config"
	"github.com/smbdgw/smbdgw/internal/auth"
)

// accounts are the service accounts, by filer.
type accounts map[string]auth.Credential

func newAccounts(c *config.Config) (accounts, error) {
	a := accounts{}
	for _, filer := range c.Filers {
		switch {
		case filer.Kerberos:
			credential, err := auth.KerberosCredential(auth.KerberosAccount{
				User: filer.User, Realm: filer.Domain, Password: filer.Password.Reveal(),
				Keytab: filer.Keytab, Krb5Config: c.Kerberos.Config,
			})
			if err != nil {
				return nil, fmt.Errorf("filer %q: %w", filer.Name, err)
			}
			a[filer.Name] = credential
		case filer.User != "":
			a[filer.Name] = auth.NTLMCredential(filer.User, filer.Domain, ntHash(filer.Credentials))
		}
	}
	return a, nil
}

func (a accounts) service(filer string) (auth.Credential, error) {
	if credential, ok := a[filer]; ok {
		return credential, nil
	}
	return nil, fmt.Errorf("filer %q has no service account", filer)
}

func ntHash(c config.Credentials) (hash [16]byte) {
	if c.NTHash.IsZero() {
		return auth.NTHash(c.Password.Reveal())
	}
	_, _ = hex.Decode(hash[:], []byte(c.NTHash.Reveal())) // config has checked the digits
	return hash
}
