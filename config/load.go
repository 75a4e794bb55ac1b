package config

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strconv"

	"github.com/go-viper/mapstructure/v2"
	"github.com/knadh/koanf/providers/confmap"
	"github.com/knadh/koanf/v2"
	"go.yaml.in/yaml/v3"
)

const maxFileSize = 16 << 20

var rootField = field{typ: reflect.TypeFor[Config]()}

// Load reads a file and the SMBDGW_* variables. Its error is of type Problems.
func Load(file string) (*Config, error) {
	data, err := readConfigFile(file)
	if err != nil {
		return nil, err
	}
	return Parse(file, data)
}

// Parse is Load for contents that are at hand. The file need not exist: it
// names the source in problems, and relative paths start from its directory.
func Parse(file string, data []byte) (*Config, error) {
	return newReader(file, os.Environ()).load(data)
}

// AdminSocket returns the admin socket of a file. It overlooks problems with
// other keys, so that a running gateway can be reached while its file is being
// mended, and by someone who cannot read its secret files.
func AdminSocket(file string) (string, error) {
	data, err := readConfigFile(file)
	if err != nil {
		return "", err
	}
	r := newReader(file, os.Environ())
	c := r.decode(data)
	if c == nil || r.failed["admin"] || r.failed["admin.socket"] || r.failed["state_dir"] {
		return "", r.problems.sorted()
	}
	return c.Admin.Socket, nil
}

// reader holds the state of one load.
type reader struct {
	report
	file, absolute string
	environ        []string
	readFile       func(path string) ([]byte, error)
	stat           func(path string) (fs.FileInfo, error)

	lines      []string
	aliased    map[*yaml.Node]bool
	misspelled map[key]bool
	nodes      int
	uncShares  map[string]string // by filer: the share in an address like \\nas\share
}

func newReader(file string, environ []string) *reader {
	absolute, err := filepath.Abs(file)
	if err != nil {
		absolute = file
	}
	return &reader{
		report: report{origins: map[key]origin{"": {source: file}}, failed: map[key]bool{}},
		file:   file, absolute: absolute, environ: environ, readFile: readBounded, stat: os.Stat,
		aliased: map[*yaml.Node]bool{}, misspelled: map[key]bool{}, uncShares: map[string]string{},
	}
}

func (r *reader) load(data []byte) (*Config, error) {
	c := r.decode(data)
	if c != nil {
		r.checkGeneral(c)
		r.checkUsers(c)
		r.checkFilers(c)
		r.checkTransports(c)
		r.checkShares(c)
	}
	if len(r.problems) > 0 {
		return nil, r.problems.sorted()
	}
	c.Warnings = r.warnings.sorted()
	return c, nil
}

// decode returns the values that could be read, or nil if none could.
func (r *reader) decode(data []byte) *Config {
	root := r.parse(data)
	if root == nil {
		return nil
	}
	r.noteAliases(root)
	fromFile := r.walkSection("", rootField, root)
	if r.failed[""] {
		return nil
	}
	c, values := defaults(), koanf.New(".")
	err := values.Load(confmap.Provider(fromFile, ""), nil)
	if err == nil {
		err = r.overrideFromEnvironment(values)
	}
	if err == nil {
		err = values.UnmarshalWithConf("", c, koanf.UnmarshalConf{DecoderConfig: &mapstructure.DecoderConfig{
			ErrorUnused: true, DecodeHook: unpack,
		}})
	}
	if err != nil {
		r.fail("", err.Error(), "")
		return nil
	}
	r.setStateDefaults(c)
	return c
}

// opaque carries a value through koanf, whose deep copies would drop the
// private fields of a Secret or an address.
type opaque func() any

func pack(value any) any {
	if reflect.TypeOf(value).Kind() == reflect.Struct {
		return opaque(func() any { return value })
	}
	return value
}

// unpack undoes pack, and turns trees keyed by index back into lists.
func unpack(_, to reflect.Type, value any) (any, error) {
	switch value := value.(type) {
	case opaque:
		return value(), nil
	case tree:
		if to.Kind() == reflect.Slice {
			list := make([]any, len(value))
			for i := range list {
				list[i] = value[strconv.Itoa(i)]
			}
			return list, nil
		}
	}
	return value, nil
}

func readConfigFile(file string) ([]byte, error) {
	data, err := readBounded(file)
	if err == nil {
		return data, nil
	}
	p := Problem{Source: file, Message: cause(err)}
	if errors.Is(err, fs.ErrNotExist) {
		p.Suggestion = "name another with --config, or write one with `smbdgw init`"
	}
	return nil, Problems{p}
}

func readBounded(path string) ([]byte, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	data, err := io.ReadAll(io.LimitReader(f, maxFileSize+1))
	if len(data) > maxFileSize {
		return nil, fmt.Errorf("the file is larger than %s", Size(maxFileSize))
	}
	return data, err
}

// cause is an error without the path, which the problem names already.
func cause(err error) string {
	if failed, ok := errors.AsType[*fs.PathError](err); ok {
		return failed.Err.Error()
	}
	return err.Error()
}

func sortedKeys[V any](m map[string]V) []string { return slices.Sorted(maps.Keys(m)) }
