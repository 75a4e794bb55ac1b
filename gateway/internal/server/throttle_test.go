package server

import (
	"net/netip"
	"testing"
	"time"
)

func TestFailuresSlowOnlyTheirOwnAddress(t *testing.T) {
	var throttle throttle
	guesser, other, now := netip.MustParseAddr("192.0.2.1"), netip.MustParseAddr("192.0.2.2"), time.Now()
	for i, want := range []time.Duration{0, 0, 0, 100, 200, 400, 800, 1600, 3000, 3000} {
		if got := throttle.note(guesser, now); got != want*time.Millisecond {
			t.Errorf("failure %d waits %v", i+1, got)
		}
	}
	if got := throttle.note(other, now); got != 0 {
		t.Errorf("another address waits %v", got)
	}
	if got := throttle.note(guesser, now.Add(2*failuresLast)); got != 0 {
		t.Errorf("after a quiet while it waits %v", got)
	}
}
