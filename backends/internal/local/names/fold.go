// Package names holds Windows' rules for file names: which are valid, which are
// the same, which match a wildcard, and what their 8.3 aliases are.
package names

import (
	"strings"
	"unicode"
	"unicode/utf8"
)

// Fold returns the form in which names that differ only by case are equal.
func Fold(name string) string { return strings.Map(upper, name) }

// Equal reports whether two names differ at most by case.
func Equal(a, b string) bool { return a == b || Fold(a) == Fold(b) }

// upper works as NTFS's table does: one 16-bit unit at a time, and only for
// letters that map back, so that the dotless i and the long s stay apart from I and S.
func upper(r rune) rune {
	if u := unicode.ToUpper(r); r < utf8.RuneSelf || r <= 0xffff && unicode.ToLower(u) == r {
		return u
	}
	return r
}
