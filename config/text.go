package config

import (
	"bytes"
	"errors"
	"io"
	"regexp"
	"strconv"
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
		from, legacy = charmap.Windows1252, true
		data = bytes.TrimPrefix(data, []byte("\ufeff"))
	default:
		from = encoding.Nop
	}
	data, _ = from.NewDecoder().Bytes(data) // these decoders replace what they cannot read
	text = strings.TrimLeft(string(data), "\ufeff")
	text = strings.TrimRight(text, "\x1a\x00") // DOS's end-of-file mark, and padding
	return lineEnds.Replace(text), legacy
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

	var root *yaml.Node
	for decoder := yaml.NewDecoder(strings.NewReader(text)); ; {
		var document yaml.Node
		switch err := decoder.Decode(&document); {
		case errors.Is(err, io.EOF):
			if root == nil {
				r.fail("", "the file is empty", "`smbdgw init` writes one to start from")
			}
			return root
		case err != nil:
			r.problems = append(r.problems, r.syntaxProblem(err))
			return nil
		case len(document.Content) == 0 || isBlank(document.Content[0]):
		case root != nil:
			r.problems = append(r.problems, Problem{
				Source: r.file, Line: document.Line,
				Message: "a second YAML document starts here", Suggestion: "remove the --- line",
			})
			return nil
		default:
			root = document.Content[0]
		}
	}
}

const quoteIt = "put the value in single quotes"

var (
	syntaxError   = regexp.MustCompile(`^yaml: (?:line (\d+): )?(.*)`)
	unknownAnchor = regexp.MustCompile(`^unknown anchor '(.*)' referenced`)
	tabIndent     = regexp.MustCompile(`^ *\t`)
)

// syntaxProblem never quotes the file, since the faulty text may be a password.
func (r *reader) syntaxProblem(err error) Problem {
	p := Problem{Source: r.file, Line: 1, Message: "not valid YAML"}
	parts := syntaxError.FindStringSubmatch(err.Error())
	if parts == nil {
		return p
	}
	if line, err := strconv.Atoi(parts[1]); err == nil {
		p.Line = line
	}
	cause := parts[2]
	p.Suggestion = "check the indentation and brackets from here on; if a value holds punctuation, " + quoteIt
	if anchor := unknownAnchor.FindStringSubmatch(cause); anchor != nil {
		p.Line = r.findLine(func(line string) bool { return strings.Contains(line, "*"+anchor[1]) })
		cause, p.Suggestion = "a value starts with * but names no anchor", quoteIt
	} else if strings.Contains(cause, "escape") || strings.Contains(cause, "hexdecimal") {
		cause, p.Suggestion = "a backslash in double quotes starts an escape", quoteIt
	} else if line := r.findLine(tabIndent.MatchString); line > 0 {
		p.Line, cause, p.Suggestion = line, "the line is indented with a tab, and others with spaces", "indent with spaces"
	}
	p.Message += ": " + cause
	return p
}

func (r *reader) findLine(match func(string) bool) int {
	for i, line := range r.lines {
		if match(line) {
			return i + 1
		}
	}
	return 0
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
