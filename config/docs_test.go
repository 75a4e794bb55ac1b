package config

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"reflect"
	"regexp"
	"strings"
	"testing"

	"go.yaml.in/yaml/v3"
)

func readText(t *testing.T, path string) string {
	t.Helper()
	data, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return string(data)
}

// documentedKeys spells the keys under a field as the reference does, each with
// its value in v.
func documentedKeys(into map[string]reflect.Value, path string, v reflect.Value) {
	switch t := v.Type(); {
	case isSection(t):
		for _, f := range fields(t) {
			documentedKeys(into, string(key(path).at(f.name)), v.FieldByIndex(f.index))
		}
	case isSectionList(t):
		documentedKeys(into, path+"[]", reflect.Zero(t.Elem()))
	case t.Kind() == reflect.Map && isSection(t.Elem()):
		documentedKeys(into, path+".NAME", reflect.Zero(t.Elem()))
	default:
		into[path] = v
	}
}

func TestReferenceHasEveryKeyAndNoOther(t *testing.T) {
	keys := map[string]reflect.Value{}
	documentedKeys(keys, "", reflect.ValueOf(*defaults()))
	code := regexp.MustCompile("`([^`]+)`")
	reference, _, _ := strings.Cut(readText(t, "../docs/configuration.md"), "## Environment variables")
	for line := range strings.Lines(reference) {
		cells := strings.Split(line, "|")
		if !strings.HasPrefix(line, "| `") {
			continue
		}
		for _, match := range code.FindAllStringSubmatch(cells[1], -1) {
			name := match[1]
			actual, ok := keys[name]
			delete(keys, name)
			if !ok {
				t.Errorf("the reference has %s, which is no key", name)
			} else if !actual.IsZero() && name != "server.name" {
				stated, err := new(reader).convert(key(name), field{typ: actual.Type()}, strings.Trim(cells[2], " `"))
				if err != nil || stated != actual.Interface() {
					t.Errorf("%s defaults to %v, and the reference says%s", name, actual, cells[2])
				}
			}
		}
	}
	for name := range keys {
		t.Errorf("docs/configuration.md lacks %s", name)
	}
}

// backdrop completes an example that shows only some sections.
var backdrop = map[string]string{
	"transports": "transports: {tcp: {}}",
	"users":      "users: [{name: render, password: p}, {name: alice, password: p}, {name: bob, password: p}]",
	"filers":     "filers: [{name: nas, address: nas.example, user: gateway, password: p}]",
}

func TestExamplesInTheDocsLoad(t *testing.T) {
	pages, _ := filepath.Glob("../docs/*.md")
	for _, pattern := range []string{"../docs/*/*.md", "../*.md"} {
		more, _ := filepath.Glob(pattern)
		pages = append(pages, more...)
	}
	// An example of another program's YAML starts with a comment that names its file.
	foreign := regexp.MustCompile(`^\s*# \S*prometheus\S*\.yml`)
	block, examples := regexp.MustCompile("(?s)```ya?ml\n(.*?)```"), 0
	for _, page := range pages {
		text := readText(t, page)
		for _, at := range block.FindAllStringSubmatchIndex(text, -1) {
			example := text[at[2]:at[3]]
			if foreign.MatchString(example) {
				continue
			}
			examples++
			if err := loadExample(example); err != nil {
				t.Errorf("%s:%d:\n%v", page, 1+strings.Count(text[:at[0]], "\n"), err)
			}
		}
	}
	if examples == 0 {
		t.Error("found no example")
	}
}

func loadExample(example string) error {
	var sections map[string]any
	if err := yaml.Unmarshal([]byte(example), &sections); err != nil {
		return err
	}
	indent := example[:len(example)-len(strings.TrimLeft(example, " "))]
	for name, text := range backdrop {
		if _, ok := sections[name]; !ok {
			example += fmt.Sprintf("\n%s%s\n", indent, text)
		}
	}
	r := newReader("example", nil)
	r.readFile = func(string) ([]byte, error) { return []byte("0123456789abcdef0123456789abcdef\n"), nil }
	r.stat = func(string) (fs.FileInfo, error) { return os.Stat(".") }
	_, err := r.load([]byte(example))
	return err
}
