package transport

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
)

// Settings are a transport's own keys in the configuration, as they were typed.
type Settings map[string]string

// Allow returns an error that names every key other than the known ones, so
// that a mistyped setting fails at load.
func (s Settings) Allow(known ...string) error {
	hint := "this transport has none"
	if len(known) > 0 {
		hint = "known are " + strings.Join(known, ", ")
	}
	var errs []error
	for _, key := range slices.Sorted(maps.Keys(s)) {
		if !slices.Contains(known, key) {
			errs = append(errs, fmt.Errorf("unknown setting %q: %s", key, hint))
		}
	}
	return errors.Join(errs...)
}

// Choice returns the one of the choices that key is set to, in any letter case,
// or fallback if it is not set.
func (s Settings) Choice(key, fallback string, choices ...string) (string, error) {
	value, ok := s[key]
	if !ok {
		return fallback, nil
	}
	for _, choice := range choices {
		if strings.EqualFold(value, choice) {
			return choice, nil
		}
	}
	return "", fmt.Errorf("setting %s is %q: use one of %s", key, value, strings.Join(choices, ", "))
}

// Int returns the decimal number that key is set to, or fallback if it is not set.
func (s Settings) Int(key string, fallback, least, most int) (int, error) {
	value, ok := s[key]
	if !ok {
		return fallback, nil
	}
	n, err := strconv.Atoi(value)
	if err != nil || n < least || n > most {
		return 0, fmt.Errorf("setting %s is %q: use a number from %d to %d", key, value, least, most)
	}
	return n, nil
}
