package config

import (
	"net/netip"
	"reflect"
	"strings"
)

// field is one key of a section.
type field struct {
	name  string
	index []int
	typ   reflect.Type
	tag   reflect.StructTag
}

// fields lists the keys of a section in the order of its struct.
func fields(section reflect.Type) []field {
	var all []field
	for _, f := range reflect.VisibleFields(section) {
		if name := f.Tag.Get("koanf"); !f.Anonymous && name != "-" {
			all = append(all, field{name, f.Index, f.Type, f.Tag})
		}
	}
	return all
}

// element describes the items of a list or a map.
func (f field) element() field { return field{name: f.name, typ: f.typ.Elem(), tag: f.tag} }

var secretType = reflect.TypeFor[Secret]()

// isSection tells a struct with keys of its own from one that is a single value.
func isSection(t reflect.Type) bool {
	return t.Kind() == reflect.Struct && t != secretType && t.PkgPath() != reflect.TypeFor[netip.Addr]().PkgPath()
}

func isSectionList(t reflect.Type) bool { return t.Kind() == reflect.Slice && isSection(t.Elem()) }

var keySeparators = strings.NewReplacer("_", "", "-", "", " ", "")

// synonyms are spellings, without separators, that can mean nothing else.
var synonyms = map[string]string{"addresses": "address", "username": "user"}

// findField accepts read_only, Read-Only and readOnly alike.
func findField(known []field, typed string) (field, bool) {
	bare := keySeparators.Replace(strings.ToLower(typed))
	for _, f := range known {
		if name := keySeparators.Replace(f.name); name == bare || name == synonyms[bare] {
			return f, true
		}
	}
	return field{}, false
}

func fieldNames(known []field) []string {
	names := make([]string, len(known))
	for i, f := range known {
		names[i] = f.name
	}
	return names
}
