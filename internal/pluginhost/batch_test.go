package pluginhost

import (
	"fmt"
	"testing"

	"github.com/smbdgw/smbdgw/internal/link"
	"github.com/smbdgw/smbdgw/internal/pluginhost/plugintest"
)

func TestQueuedMessagesLeaveWhenReceiveHasToWait(t *testing.T) {
	c := start(t, Config{}).accept()
	for run := 1; run <= 2*maxQueued+1; run++ {
		for i := range run {
			check(t, c.Queue(nil, 0, nil, fmt.Append(nil, i), link.Invalidate{}))
		}
		for i := range run {
			if got, err := c.Receive(fresh); err != nil || string(got) != fmt.Sprint(i) {
				t.Fatalf("message %d of %d came back as %q: %v", i, run, got, err)
			}
		}
	}
}

func TestFlushWakesTheProgram(t *testing.T) {
	c := start(t, Config{}).accept()
	borrow(t, c, 4096).Release() // so that the arena has memory at hand
	for range 20 {
		var b link.Buffer
		eventually(t, "a loan is at hand", func() bool { b = c.TryBorrow(4096); return b != nil })
		check(t, c.Queue(b, 4096, wide, []byte("done"), link.Invalidate{}))
		c.Flush()
		eventually(t, "the loan is back", func() bool { return !c.(*conn).arena.lending() })
	}
}

func TestQueueNeverWaitsAfterReady(t *testing.T) {
	c := start(t, Config{}).accept()
	roundTrip(t, c, plugintest.Hold)
	queued := 0
	for message := make([]byte, link.ShortMessage); c.Ready(); queued++ {
		check(t, c.Queue(nil, 0, nil, message, link.Invalidate{}))
	}
	if queued == 0 {
		t.Error("an idle connection was not ready")
	}
	if c.Close(); c.Ready() || c.TryBorrow(4096) != nil {
		t.Error("a closed connection takes work")
	}
	c.Flush()
}

func TestLoansMayComeBackLateOnlyIfNobodyMissesThem(t *testing.T) {
	for limit, want := range map[int64]bool{4 * maxStep: true, maxStep: false} {
		budget := NewBudget(limit)
		budget.pinnedLimit = limit
		c := start(t, Config{Budget: budget}).accept().(*conn)
		b := borrow(t, c, 4096)
		if c.patient() != want {
			t.Errorf("with a limit of %d, patient is %v", limit, !want)
		}
		if b.Release(); c.quiet() || c.patient() {
			t.Error("a connection is patient during a drain")
		}
	}
}
