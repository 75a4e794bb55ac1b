package pluginhost

import (
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/smbdgw/smbdgw/internal/link"
	"github.com/smbdgw/smbdgw/internal/pluginhost/plugintest"
)

func TestAProgramInheritsNothingAndLeavesNothing(t *testing.T) {
	temporary := t.TempDir()
	t.Setenv("TMPDIR", temporary)
	t.Setenv("SMBDGW_PASSWORD", "hunter2")
	r := start(t, Config{})
	eventually(t, "it logs its environment", func() bool { return strings.Contains(r.logged(), "msg=opened transport=fake environment=") })
	if log := r.logged(); strings.Contains(log, "hunter2") || strings.Contains(log, "PATH=") {
		t.Error(log)
	}
	if left, _ := filepath.Glob(filepath.Join(temporary, "plugin*")); len(left) > 0 {
		t.Error("left behind:", left)
	}
}

func TestALongTemporaryDirectoryDoesNoHarm(t *testing.T) {
	long := filepath.Join(t.TempDir(), strings.Repeat("x", 100))
	check(t, os.Mkdir(long, 0o700))
	t.Setenv("TMPDIR", long)
	roundTrip(t, start(t, Config{}).dial(), "hello")
}

func TestOnlyAStoppedOrSleepingProgramIsFrozenSoon(t *testing.T) {
	for _, c := range []struct {
		states string
		lags   bool
		want   int
	}{
		{"TTT", false, freezeBeats}, {"TDT", true, freezeBeats}, {"SSS", false, freezeBeats}, {"", false, freezeBeats},
		{"SRS", false, starvedBeats}, {"SDS", false, starvedBeats}, {"SSS", true, starvedBeats},
	} {
		if frozen(c.want-1, c.states, c.lags) || !frozen(c.want, c.states, c.lags) {
			t.Errorf("%+v is not frozen after just so many beats", c)
		}
	}
	if states := threadStates(os.Getpid()); !strings.Contains(states, "R") {
		t.Errorf("this process has the states %q", states)
	}
}

func TestACloseThatHangsEndsTheProgram(t *testing.T) {
	t.Parallel()
	r := start(t, Config{FreezeLimit: DefaultFreezeLimit / 5})
	c := r.dial()
	send(t, c, plugintest.StickClose)
	c.Close()
	<-r.Done()
	wantError(t, r.Err(), "a call to its provider has been stuck")
}

func TestAnIdleConnectionKeepsNoMemory(t *testing.T) {
	t.Parallel()
	budget := NewBudget(0)
	r := start(t, Config{Budget: budget})
	c := r.accept()
	check(t, c.WriteThenSend(borrow(t, c, 1<<20), 1<<20, wide, []byte(strings.Repeat("x", 1<<20)), link.Invalidate{}))
	_, err := c.Receive(fresh)
	check(t, err)
	eventually(t, "the arena and the pages of the rings are given back", func() bool {
		return budget.Stats().Used == 0 && r.Description().Counters.RegisteredBytes == 0 &&
			resident(t, c.(*conn).rings.Memory) == os.Getpagesize()
	})
	roundTrip(t, c, "awake again")
}

func TestOutputBecomesLogRecordsAndStaysText(t *testing.T) {
	var out strings.Builder
	noTime := func(_ []string, a slog.Attr) slog.Attr {
		if a.Key == slog.TimeKey {
			return slog.Attr{}
		}
		return a
	}
	relay := &logRelay{log: slog.New(slog.NewTextHandler(&out, &slog.HandlerOptions{ReplaceAttr: noTime}))}
	stream := relay.stream()
	for _, part := range []string{`{"level":"ERROR","msg":"a\nb",`, `"n":12345678901}` + "\n\x1b[2J", "\n", strings.Repeat("y", 2*maxLine) + "\n"} {
		_, _ = stream.Write([]byte(part))
	}
	want := `level=ERROR msg="a\nb" n=12345678901
level=WARN msg="transport output" text="\x1b[2J"
level=WARN msg="transport output" text=` + strings.Repeat("y", maxLine) + "\n"
	if out.String() != want {
		t.Errorf("got %.300s", out.String())
	}
}
