package config

import "strings"

// Set lets a command-line flag take a size as the file does.
func (s *Size) Set(text string) (err error) {
	*s, err = parseSize(strings.TrimSpace(text))
	return err
}

// Type names the flag's value in the help.
func (*Size) Type() string { return "size" }
