package harness

import "testing"

func TestLastFailure(t *testing.T) {
	const output = `=== RUN   TestA
=== RUN   TestA/good
    a_test.go:1: fine
=== RUN   TestA/bad
    a_test.go:2: the cause
=== NAME  TestA
    a_test.go:3: a long log
--- FAIL: TestA (1.00s)
    --- PASS: TestA/good (0.50s)
    --- FAIL: TestA/bad (0.50s)
`
	if got, want := lastFailure(output), "in TestA/bad:\n    a_test.go:2: the cause\n"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}
