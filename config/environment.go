package config

import (
	"reflect"
	"strconv"
	"strings"
	"unicode"

	"github.com/knadh/koanf/providers/env/v2"
	"github.com/knadh/koanf/v2"
)

const variablePrefix = "SMBDGW_"

// commandVariables are read by commands, and are no keys.
var commandVariables = map[string]bool{"SMBDGW_CONFIG": true, "SMBDGW_PASSWORD": true}

var (
	builtInTransports = []string{"tcp", "roce", "ib", "iwarp"}
	credentialKeys    = fieldNames(fields(reflect.TypeFor[Credentials]()))
)

func (r *reader) getenv(name string) string {
	for _, variable := range r.environ {
		if value, ok := strings.CutPrefix(variable, name+"="); ok {
			return value
		}
	}
	return ""
}

// target is a key that a variable can set.
type target struct {
	key   key
	field field
}

// overrideFromEnvironment lays the SMBDGW_* variables over what the file gave.
func (r *reader) overrideFromEnvironment(values *koanf.Koanf) error {
	targets := map[string][]target{}
	listTargets(targets, values, "", strings.TrimSuffix(variablePrefix, "_"), rootField)

	read := func(name, text string) (string, any) {
		switch found := targets[name]; {
		case commandVariables[name]:
		case len(found) == 0:
			r.warnings = append(r.warnings, Problem{
				Source: name, Message: "the variable matches no key and is ignored", Suggestion: suggestVariable(name, targets),
			})
		case len(found) > 1:
			r.problems = append(r.problems, Problem{
				Source: name, Message: "the variable could mean " + found[0].key.String() + " or " + found[1].key.String(),
				Suggestion: "name the item by its position, as in SMBDGW_USERS_0_PASSWORD",
			})
		default:
			if value := r.readVariable(values, found[0], origin{source: name}, text); value != nil {
				return string(found[0].key), value
			}
		}
		return "", nil
	}
	return values.Load(env.Provider(".", env.Opt{
		Prefix: variablePrefix, TransformFunc: read, EnvironFunc: func() []string { return r.environ },
	}), nil)
}

func (r *reader) readVariable(values *koanf.Koanf, t target, from origin, text string) any {
	if _, ok := findField(fields(reflect.TypeFor[Credentials]()), t.field.name); ok {
		// A secret from the environment replaces the file's in whatever form.
		for _, name := range credentialKeys {
			if other := t.key.parent().at(name); r.origins[other].source == r.file {
				values.Delete(string(other))
				delete(r.origins, other)
			}
		}
	}
	if t.field.typ.Kind() == reflect.Slice {
		r.origins[t.key] = from
		return r.readList(t.key, t.field, from, text)
	}
	return r.read(t.key, t.field, from, text)
}

// listTargets names the variable of every key under k.
func listTargets(into map[string][]target, values *koanf.Koanf, k key, variable string, f field) {
	switch {
	case isSection(f.typ):
		for _, child := range fields(f.typ) {
			listTargets(into, values, k.at(child.name), variable+"_"+variablePart(child.name), child)
		}
	case f.typ.Kind() == reflect.Map:
		names := map[string]bool{}
		for _, name := range values.MapKeys(string(k)) {
			names[name] = true
		}
		if k == "transports" {
			for _, name := range builtInTransports {
				names[name] = true
			}
		}
		for name := range names {
			listTargets(into, values, k.at(name), variable+"_"+variablePart(name), f.element())
		}
	case isSectionList(f.typ):
		for i := range len(values.MapKeys(string(k))) {
			listTargets(into, values, k.item(i), variable+"_"+strconv.Itoa(i), f.element())
			if name := variablePart(values.String(string(k.item(i).at("name")))); name != "" && name != strconv.Itoa(i) {
				listTargets(into, values, k.item(i), variable+"_"+name, f.element())
			}
		}
	default:
		into[variable] = append(into[variable], target{k, f})
	}
}

func variablePart(name string) string {
	return strings.Map(func(c rune) rune {
		if unicode.IsLetter(c) || unicode.IsDigit(c) {
			return unicode.ToUpper(c)
		}
		return '_'
	}, name)
}

func suggestVariable(name string, targets map[string][]target) string {
	if near := nearest(name, sortedKeys(targets)); near != "" {
		return "did you mean " + near + "?"
	}
	return ""
}
