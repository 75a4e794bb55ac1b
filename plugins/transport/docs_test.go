package transport_test

import (
	"os"
	"strings"
	"testing"

	"github.com/smbdgw/smbdgw/plugins/transport/transporttest"
)

func TestMain(m *testing.M) { transporttest.Main(m, Example) }

func TestTheExampleConforms(t *testing.T) { transporttest.Run(t, transporttest.Subject{}) }

func TestTheManualShowsTheExample(t *testing.T) {
	example, err := os.ReadFile("example_test.go")
	if err != nil {
		t.Fatal(err)
	}
	manual, err := os.ReadFile("../../docs/plugins.md")
	if err != nil {
		t.Fatal(err)
	}
	program := strings.NewReplacer("package transport_test", "package main", "func Example()", "func main()").Replace(string(example))
	if !strings.Contains(string(manual), program) {
		t.Error("docs/plugins.md differs from example_test.go")
	}
}
