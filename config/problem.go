package config

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// Problem is one fault in a configuration. It never holds a secret.
type Problem struct {
	Source     string `json:"source"` // a file, or an environment variable
	Line       int    `json:"line,omitempty"`
	Key        string `json:"key,omitempty"` // such as shares[1].filer
	Value      string `json:"value,omitempty"`
	Message    string `json:"message"`
	Suggestion string `json:"suggestion,omitempty"`
}

// String gives the problem on one line, in the form that editors jump to.
func (p Problem) String() string {
	text := p.Source
	if p.Line > 0 {
		text += ":" + strconv.Itoa(p.Line)
	}
	if p.Key != "" {
		text += ": " + p.Key
	}
	if p.Value != "" {
		text += ": " + quote(p.Value)
	}
	text += ": " + p.Message
	if p.Suggestion != "" {
		text += "; " + p.Suggestion
	}
	return text
}

// Problems is the error of a configuration that cannot be used.
type Problems []Problem

func (ps Problems) Error() string {
	lines := make([]string, len(ps))
	for i, p := range ps {
		lines[i] = p.String()
	}
	return strings.Join(lines, "\n")
}

func (ps Problems) sorted() Problems {
	slices.SortStableFunc(ps, func(a, b Problem) int { return cmp.Compare(a.Line, b.Line) })
	return ps
}

// quote escapes what a terminal would act on, and leaves backslashes as typed.
func quote(text string) string {
	return strings.ReplaceAll(strconv.Quote(text), `\\`, `\`)
}

// key is a place in the configuration as koanf spells it: shares.1.filer.
type key string

func (k key) at(name string) key {
	if k == "" {
		return key(name)
	}
	return k + "." + key(name)
}

func (k key) item(index int) key { return k.at(strconv.Itoa(index)) }

func (k key) parent() key { return k[:max(strings.LastIndexByte(string(k), '.'), 0)] }

var indexInKey = regexp.MustCompile(`\.(\d+)\b`)

func (k key) String() string { return indexInKey.ReplaceAllString(string(k), "[$1]") }

// origin is where a key got its value.
type origin struct {
	source string
	line   int
	value  string // as typed; empty for a secret
}

// report gathers problems and remembers where each key came from.
type report struct {
	origins  map[key]origin
	failed   map[key]bool
	problems Problems
	warnings Problems
}

// problem places a message at a key, or at the nearest parent that was given.
func (r *report) problem(k key, message, suggestion string) Problem {
	from, given := r.origins[k]
	for up := k; !given && up != ""; {
		up = up.parent()
		from, given = r.origins[up]
		from.value = ""
	}
	return Problem{from.source, from.line, k.String(), from.value, message, suggestion}
}

// fail records a problem, unless it only follows from an earlier one.
func (r *report) fail(k key, message, suggestion string) {
	if r.failed[k] || r.failed[k.parent()] {
		return
	}
	r.failed[k] = true
	r.problems = append(r.problems, r.problem(k, message, suggestion))
}

func (r *report) warn(k key, message, suggestion string) {
	r.warnings = append(r.warnings, r.problem(k, message, suggestion))
}

func (r *report) given(k key) bool {
	_, ok := r.origins[k]
	return ok
}

// where names the place of a key in a problem of another.
func (r *report) where(k key) string {
	if from := r.origins[k]; from.line > 0 {
		return fmt.Sprintf("line %d", from.line)
	}
	return r.origins[k].source
}

// suggest names the likeliest meant word, or else all that are possible.
func suggest(typed string, known []string) string {
	if near := nearest(typed, known); near != "" {
		return "did you mean " + quote(near) + "?"
	}
	const mostListed = 20
	if len(known) > mostListed {
		known = append(known[:mostListed:mostListed], "...")
	}
	return "use one of: " + strings.Join(known, ", ")
}

func nearest(typed string, known []string) string {
	a := []rune(fold(typed))
	best, least := "", min(len(a)/3, 2)+1
	for _, word := range known {
		b := []rune(fold(word))
		if max(len(a)-len(b), len(b)-len(a)) >= least {
			continue
		}
		if d := distance(a, b); d < least {
			best, least = word, d
		}
	}
	return best
}

// distance counts the insertions, deletions, changes and swaps from a to b.
func distance(a, b []rune) int {
	older, old, row := make([]int, len(b)+1), make([]int, len(b)+1), make([]int, len(b)+1)
	for j := range row {
		row[j] = j
	}
	for i := range a {
		older, old, row = old, row, older
		row[0] = i + 1
		for j := range b {
			change := old[j]
			if a[i] != b[j] {
				change++
			}
			row[j+1] = min(change, old[j+1]+1, row[j]+1)
			if i > 0 && j > 0 && a[i] == b[j-1] && a[i-1] == b[j] {
				row[j+1] = min(row[j+1], older[j-1]+1)
			}
		}
	}
	return row[len(b)]
}
