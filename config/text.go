package config

import (
	"bytes"
	"errors"
	"io"
	"regexp"
	"sort"
	"strings"
	"unicode/utf8"

	"go.yaml.in/yaml/v3"
	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/charmap"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/encoding/unicode/utf32"
	"golang.org/x/text/unicode/norm"
)

// fold gives the form in which names are compared.
func fold(name string) string { return strings.ToUpper(norm.NFC.String(name)) }

var lineEnds = strings.NewReplacer("\r\r\n", "\n", "\r\n", "\n", "\r", "\n")

// decodeText returns a file as UTF-8 with \n line ends. legacy says that the
// bytes were not Unicode and were taken for Windows-1252.
func decodeText(data []byte) (text string, legacy bool) {
	var from encoding.Encoding
	zero := func(i int) bool { return i < len(data) && data[i] == 0 }
	// Without a byte-order mark, zeros betray a wide encoding (YAML 1.2, 5.2).
	switch {
	case zero(0) && zero(1):
		from = utf32.UTF32(utf32.BigEndian, utf32.UseBOM)
	case zero(2) && zero(3):
		from = utf32.UTF32(utf32.LittleEndian, utf32.UseBOM)
	case zero(0) || bytes.HasPrefix(data, []byte{0xfe, 0xff}):
		from = unicode.UTF16(unicode.BigEndian, unicode.UseBOM)
	case zero(1) || bytes.HasPrefix(data, []byte{0xff, 0xfe}):
		from = unicode.UTF16(unicode.LittleEndian, unicode.UseBOM)
	case !utf8.Valid(data):
		from, legacy, data = encoding.Nop, true, fromWindows1252(data)
	default:
		from = encoding.Nop
	}
	data, _ = from.NewDecoder().Bytes(data) // these decoders replace what they cannot read
	text = strings.TrimLeft(string(data), "\ufeff")
	text = strings.TrimRight(text, "\x1a\x00") // DOS's end-of-file mark, and padding
	return lineEnds.Replace(text), legacy
}

// fromWindows1252 spares lines that are UTF-8: two editors may have had the file.
func fromWindows1252(data []byte) (text []byte) {
	for line := range bytes.Lines(bytes.TrimPrefix(data, []byte("\ufeff"))) {
		if !utf8.Valid(line) {
			line, _ = charmap.Windows1252.NewDecoder().Bytes(line)
		}
		text = append(text, line...)
	}
	return text
}

var (
	// Text pasted from a web page has no-break spaces where YAML needs plain ones.
	lineStart = regexp.MustCompile(`(?m)^[ \x{a0}-]*(?:[\w-]+:\x{a0})?`)
	// The parser refuses a tab even on a line that holds nothing else.
	idleIndent  = regexp.MustCompile(`(?m)^[ \t]+(#|$)`)
	codeFence   = regexp.MustCompile("(?m)^```\\w*$")
	leadingTabs = regexp.MustCompile(`(?m)^\t+`)
)

// tidy undoes what editors and web pages do to the layout, keeping line numbers.
func tidy(text string) string {
	text = lineStart.ReplaceAllStringFunc(text, func(s string) string { return strings.ReplaceAll(s, "\u00a0", " ") })
	text = idleIndent.ReplaceAllString(text, "$1")
	text = codeFence.ReplaceAllString(text, "")
	// Tabs alone are clear. Mixed with spaces, the nesting would depend on their width.
	if !strings.Contains("\n"+text, "\n ") {
		text = leadingTabs.ReplaceAllStringFunc(text, func(tabs string) string { return strings.Repeat("  ", len(tabs)) })
	}
	return text
}

// parse returns the root of the file's one document, or nil.
func (r *reader) parse(data []byte) *yaml.Node {
	text, legacy := decodeText(data)
	if legacy {
		r.warn("", "the file is not Unicode and was read as Windows-1252", "save it as UTF-8")
	}
	text = tidy(text)
	r.lines = strings.Split(text, "\n")

	switch found, err := documents(text); {
	case err != nil:
		r.problems = append(r.problems, r.syntaxProblem(err))
	case len(found) == 0:
		r.fail("", "the file is empty", "`smbdgw init` writes one to start from")
	case len(found) > 1:
		r.problems = append(r.problems, Problem{
			Source: r.file, Line: found[1].Line,
			Message: "a second YAML document starts here", Suggestion: "remove the --- line",
		})
	default:
		return found[0].Content[0]
	}
	return nil
}

// documents returns the documents of a text that are not empty.
func documents(text string) (found []yaml.Node, err error) {
	for decoder := yaml.NewDecoder(strings.NewReader(text)); ; {
		var document yaml.Node
		if err := decoder.Decode(&document); errors.Is(err, io.EOF) {
			return found, nil
		} else if err != nil {
			return nil, err
		}
		if len(document.Content) > 0 && !isBlank(document.Content[0]) {
			found = append(found, document)
		}
	}
}

const quoteIt = "put the value in single quotes"

var (
	errorPrefix = regexp.MustCompile(`^yaml: (line \d+: )?`)
	tabIndent   = regexp.MustCompile(`^ *\t`)
)

// syntaxProblem never quotes the file, since the faulty text may be a password.
func (r *reader) syntaxProblem(err error) Problem {
	// The parser names the line where the enclosing block starts, or none. The
	// faulty line ends the shortest part of the file that fails in the same way.
	index := sort.Search(len(r.lines)-1, func(last int) bool {
		_, again := documents(strings.Join(r.lines[:last+1], "\n") + "\n")
		return again != nil && again.Error() == err.Error()
	})
	cause := errorPrefix.ReplaceAllString(err.Error(), "")
	suggestion := "check the indentation and the brackets; if a value holds punctuation, " + quoteIt
	switch {
	case strings.Contains(cause, "anchor"):
		cause, suggestion = "a value starts with * but names no anchor", quoteIt
	case strings.Contains(cause, "escape") || strings.Contains(cause, "hexdecimal"):
		cause, suggestion = "a backslash in double quotes starts an escape", quoteIt
	case tabIndent.MatchString(r.lines[index]):
		cause, suggestion = "the line is indented with a tab, and others with spaces", "indent with spaces"
	}
	return Problem{Source: r.file, Line: index + 1, Message: "not valid YAML: " + cause, Suggestion: suggestion}
}

// sourceAt returns the rest of the line at which a node starts.
func (r *reader) sourceAt(n *yaml.Node) string {
	if n.Line < 1 || n.Line > len(r.lines) {
		return ""
	}
	line := r.lines[n.Line-1]
	for range n.Column - 1 {
		_, size := utf8.DecodeRuneInString(line)
		line = line[size:]
	}
	return line
}
