package conformance

import (
	"context"
	"flag"
	"os/exec"
	"regexp"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/smbdgw/smbdgw/internal/harness"
)

// Cases spend most of their time waiting for breaks that must not come.
var laneCount = flag.Int("lanes", 8, "how many cases run at once")

const caseTime = 3 * time.Minute

var (
	succeeded = regexp.MustCompile(`(?m)^success: `)
	fellShort = regexp.MustCompile(`(?m)^(failure|error|skip): `)
)

func TestTorture(t *testing.T) {
	harness.Need(t, "smbtorture")
	for _, target := range []struct {
		name              string
		forwarded, direct bool
	}{
		{"forwarded-tcp", true, false},
		{"local-tcp", false, false},
		{"forwarded-direct", true, true},
		{"local-direct", false, true},
	} {
		// Between them, the other two have each backend and each transport.
		if target.forwarded == target.direct && !thorough() {
			continue
		}
		t.Run(target.name, func(t *testing.T) {
			runCases(t, startLanes(t, *laneCount, target.forwarded, target.direct), chosenCases(t, target.forwarded))
		})
	}
}

func runCases(t *testing.T, lanes []lane, cases []string) {
	queue := make(chan string, len(cases))
	for _, name := range cases {
		queue <- name
	}
	close(queue)
	var passes atomic.Int32
	var running sync.WaitGroup
	for _, l := range lanes {
		scratch := t.TempDir()
		running.Go(func() {
			for name := range queue {
				start := time.Now()
				output, passed := l.run(t.Context(), name, scratch)
				if !passed {
					t.Errorf("FAILED\t%s\n%s", name, output[max(0, len(output)-700):])
					continue
				}
				passes.Add(1)
				t.Logf("pass\t%.1f\t%s", time.Since(start).Seconds(), name)
			}
		})
	}
	running.Wait()
	t.Logf("%d of %d pass", passes.Load(), len(cases))
}

func (l lane) run(ctx context.Context, name, scratch string) (output string, passed bool) {
	if err := l.empty(); err != nil {
		return err.Error(), false
	}
	ctx, cancel := context.WithTimeout(ctx, caseTime)
	defer cancel()
	cmd := exec.CommandContext(ctx, "smbtorture", append(l.client.Flags(), name)...)
	cmd.Dir = scratch
	printed, err := cmd.CombinedOutput()
	return string(printed), err == nil && succeeded.Match(printed) && !fellShort.Match(printed)
}
