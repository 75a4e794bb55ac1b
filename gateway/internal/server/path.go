package server

import (
	"strings"

	"github.com/smbdgw/smbdgw/internal/ntstatus"
)

// cleanPath returns a name that stays inside its share on any backend: no
// component is empty, "." or "..", and nothing else can pass for a separator.
func cleanPath(name string) (string, error) {
	if strings.ContainsAny(name, "/\x00") {
		return "", ntstatus.ObjectNameInvalid
	}
	path, stream, hasStream := strings.Cut(name, ":")
	if strings.Contains(stream, `\`) {
		return "", ntstatus.ObjectNameInvalid
	}
	var kept []string
	for component := range strings.SplitSeq(path, `\`) {
		switch component {
		case "", ".":
		case "..":
			if len(kept) == 0 {
				return "", ntstatus.ObjectPathSyntaxBad
			}
			kept = kept[:len(kept)-1]
		default:
			kept = append(kept, component)
		}
	}
	if path = strings.Join(kept, `\`); hasStream {
		path += ":" + stream
	}
	return path, nil
}

func samePath(a, b string) bool { return strings.EqualFold(a, b) }
