package harness

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"runtime/debug"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
)

// Root returns the top of the checkout.
func Root(t testing.TB) string {
	t.Helper()
	dir, err := findRoot()
	Must(t, err)
	return dir
}

// Programs returns a directory with smbdgw and the plugins, built without
// verbs, and with the race detector if the test has it.
func Programs(t testing.TB) string {
	t.Helper()
	if !Race() {
		return FastPrograms(t)
	}
	dir, err := buildRace()
	Must(t, err)
	return dir
}

// FastPrograms is like Programs, but never has the race detector: for tests
// that measure memory or move much data.
func FastPrograms(t testing.TB) string {
	t.Helper()
	dir, err := buildPlain()
	Must(t, err)
	return dir
}

// VerbsPrograms is like FastPrograms, with verbs: for the lab.
func VerbsPrograms(t testing.TB) string {
	t.Helper()
	Need(t, "gcc", "/usr/include/infiniband/verbs.h", "/usr/include/rdma/rdma_cma.h")
	dir, err := buildVerbs()
	Must(t, err)
	return dir
}

// Race reports whether the test runs under the race detector.
func Race() bool {
	info, ok := debug.ReadBuildInfo()
	return ok && slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"})
}

var (
	buildPlain = sync.OnceValues(func() (string, error) { return build("plain") })
	buildRace  = sync.OnceValues(func() (string, error) { return build("race", "-race") })
	buildVerbs = sync.OnceValues(func() (string, error) { return build("verbs", "-tags=verbs") })
)

var findRoot = sync.OnceValues(func() (string, error) {
	dir, err := os.Getwd()
	for ; err == nil && dir != "/"; dir = filepath.Dir(dir) {
		if _, err := os.Stat(filepath.Join(dir, "go.mod")); err == nil {
			return dir, nil
		}
	}
	return "", errors.Join(err, errors.New("found no go.mod: run this inside the checkout"))
})

// build shares one directory among all test processes. The go command leaves a
// program alone if it is up to date, so only the first of them pays for linking.
func build(variant string, flags ...string) (string, error) {
	root, err := findRoot()
	if err != nil {
		return "", err
	}
	dir := filepath.Join(root, ".run", "programs", variant)
	if err := errors.Join(os.MkdirAll(dir, 0o755), dependOnSources(root)); err != nil {
		return "", err
	}
	lock, err := os.Open(dir)
	if err != nil {
		return "", err
	}
	defer lock.Close()
	if err := syscall.Flock(int(lock.Fd()), syscall.LOCK_EX); err != nil {
		return "", err
	}
	cmd := exec.Command("go", slices.Concat([]string{"build", "-buildvcs=false", "-ldflags=-w", "-o", dir + "/"},
		flags, []string{"./cmd/...", "./plugins/transport-..."})...)
	cmd.Dir = root
	if out, err := cmd.CombinedOutput(); err != nil {
		return "", fmt.Errorf("build the programs: %w\n%s", err, out)
	}
	return dir, nil
}

// dependOnSources lists every source directory. go test notes what a test
// reads, and so stops reusing its result once the programs have changed.
func dependOnSources(root string) error {
	return filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && path != root && entry.IsDir() && strings.HasPrefix(entry.Name(), ".") {
			return filepath.SkipDir
		}
		return err
	})
}
