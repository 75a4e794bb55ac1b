package conformance

import (
	"flag"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"
)

var (
	casesFile = flag.String("cases", "cases.txt", "the file that lists smbtorture's cases")
	only      = flag.String("only", "", "run the cases that match this regular expression, slow ones too")
)

func readLines(t *testing.T, name string) (lines []string) {
	t.Helper()
	data, err := os.ReadFile(name)
	if err != nil {
		t.Fatal(err)
	}
	for line := range strings.Lines(string(data)) {
		if line = strings.TrimSpace(line); line != "" && line[0] != '#' {
			lines = append(lines, line)
		}
	}
	return lines
}

// chosenCases leaves out the slow cases unless asked for all. The slow ones
// come first, so that their waits overlap the rest.
func chosenCases(t *testing.T) []string {
	t.Helper()
	slow, pattern := readLines(t, "slow.txt"), regexp.MustCompile(*only)
	var first, then []string
	for _, name := range readLines(t, *casesFile) {
		switch {
		case !pattern.MatchString(name):
		case !slices.Contains(slow, name):
			then = append(then, name)
		case *only != "" || os.Getenv("SMBDGW_CONFORMANCE") == "all":
			first = append(first, name)
		}
	}
	return append(first, then...)
}

// knownFailures maps the cases that fail on a target to the reason. A line is a
// regular expression for targets, a case and the reason, parted by tabs.
func knownFailures(t *testing.T, target string) map[string]string {
	t.Helper()
	known := map[string]string{}
	for _, line := range readLines(t, "known-failures.tsv") {
		fields := strings.Split(line, "\t")
		if len(fields) != 3 {
			t.Fatalf("known-failures.tsv: want three fields in %q", line)
		}
		if regexp.MustCompile(fields[0]).MatchString(target) {
			known[fields[1]] = fields[2]
		}
	}
	return known
}
