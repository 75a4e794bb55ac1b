package config

import (
	"fmt"
	"io"
	"unique"
)

const hidden = "(hidden)"

// Secret is a password or a hash. Printing, logging or marshalling it gives
// "(hidden)". Secrets are comparable, and the zero value is an absent one.
type Secret struct {
	// A handle is a pointer, so even reflection prints only an address.
	text unique.Handle[string]
}

func newSecret(text string) Secret { return Secret{unique.Make(text)} }

// IsZero reports whether the secret is absent.
func (s Secret) IsZero() bool { return s == Secret{} }

// Reveal returns the secret itself.
func (s Secret) Reveal() string {
	if s.IsZero() {
		return ""
	}
	return s.text.Value()
}

// Format hides the secret from every verb of package fmt.
func (Secret) Format(state fmt.State, _ rune) { _, _ = io.WriteString(state, hidden) }

// MarshalText hides the secret from JSON, YAML and log/slog.
func (Secret) MarshalText() ([]byte, error) { return []byte(hidden), nil }
