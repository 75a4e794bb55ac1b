package config

import (
	"fmt"
	"reflect"

	"go.yaml.in/yaml/v3"
)

// MarshalYAML gives the effective settings, with secrets hidden.
func (c *Config) MarshalYAML() (any, error) { return dump(reflect.ValueOf(*c)), nil }

// dump returns nil for what is not set.
func dump(v reflect.Value) *yaml.Node {
	switch kind := v.Kind(); {
	case isSection(v.Type()):
		node := &yaml.Node{Kind: yaml.MappingNode}
		for _, f := range fields(v.Type()) {
			if file := v.FieldByName(v.Type().FieldByIndex(f.index).Name + "File"); file.IsValid() && !file.IsZero() {
				continue // the secret came from its file, which is shown instead
			}
			addEntry(node, f.name, dump(v.FieldByIndex(f.index)))
		}
		return node
	case kind == reflect.Bool:
		return scalarNode("!!bool", v)
	case kind == reflect.Int:
		return scalarNode("!!int", v)
	case kind != reflect.Int64 && v.IsZero():
		return nil
	case kind == reflect.Pointer:
		return dump(v.Elem())
	case kind == reflect.Map:
		node := &yaml.Node{Kind: yaml.MappingNode}
		names := map[string]reflect.Value{}
		for name, item := range v.Seq2() {
			names[name.String()] = item
		}
		for _, name := range sortedKeys(names) {
			addEntry(node, name, dump(names[name]))
		}
		return node
	case kind == reflect.Slice:
		node := &yaml.Node{Kind: yaml.SequenceNode}
		if !isSectionList(v.Type()) {
			node.Style = yaml.FlowStyle
		}
		for _, item := range v.Seq2() {
			node.Content = append(node.Content, dump(item))
		}
		return node
	}
	return scalarNode("!!str", v)
}

func scalarNode(tag string, v reflect.Value) *yaml.Node {
	return &yaml.Node{Kind: yaml.ScalarNode, Tag: tag, Value: fmt.Sprint(v.Interface())}
}

func addEntry(mapping *yaml.Node, name string, value *yaml.Node) {
	if value != nil {
		mapping.Content = append(mapping.Content, scalarNode("!!str", reflect.ValueOf(name)), value)
	}
}
