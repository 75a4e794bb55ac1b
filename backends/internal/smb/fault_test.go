package smb

import (
	"errors"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/smbdgw/smbdgw/internal/fscc"
	"github.com/smbdgw/smbdgw/internal/harness"
	"github.com/smbdgw/smbdgw/internal/ntstatus"
	"github.com/smbdgw/smbdgw/internal/smb2"
	"github.com/smbdgw/smbdgw/internal/vfs"
)

func TestDurableOpenOutlivesACut(t *testing.T) {
	for _, dialect := range []string{"SMB2_10", "SMB3_11"} {
		t.Run(dialect, func(t *testing.T) {
			t.Parallel()
			filer := harness.StartFilerWith(t, harness.FilerOptions{Conf: "[global]\nserver max protocol = " + dialect})
			relay := harness.StartRelay(t, filer.Addr)
			g := newGateway(t, relay.Addr)
			c := g.client()
			file := c.open("file", leased)
			must(t, errors.Join(lock(file), write(file, "before")))
			for range 3 {
				relay.SetDown(true)
				held := inBackground(func() error { return write(file, "during") })
				accepted := relay.Accepted()
				harness.Eventually(t, "a failed reconnect", func() bool { return relay.Accepted() > accepted })
				relay.SetDown(false)
				must(t, receive(t, held))
			}
			must(t, file.Flush(plain))
			wantError(t, "the lock, through another open", lock(c.open("file", leased)), ntstatus.LockNotGranted)
			if got, _ := read(plain, file, 10); string(got) != "during" || len(c.breaks) > 0 || g.Health().Reconnects != 3 {
				t.Errorf("read %q after %d breaks and %d reconnects", got, len(c.breaks), g.Health().Reconnects)
			}
		})
	}
}

func TestARestartFailsTheOpensThatHeldSomething(t *testing.T) {
	t.Parallel()
	filer := harness.StartFiler(t)
	c := newGateway(t, filer.Addr).client()
	oplockBreaks := make(chan smb2.OplockLevel, 1)
	lost := map[string]vfs.File{
		"locked":    c.open("locked"),
		"leased":    c.open("leased", leased),
		"exclusive": c.open("exclusive", func(r *vfs.OpenRequest) { r.ShareMode = fscc.ShareRead }),
		"temporary": c.open("temporary", func(r *vfs.OpenRequest) { r.Options = fscc.DeleteOnClose }),
		"replaced":  c.open("replaced"),
		"oplocked": c.open("oplocked", func(r *vfs.OpenRequest) {
			r.Oplock, r.OplockBreak = smb2.OplockBatch, func(to smb2.OplockLevel) { oplockBreaks <- to }
		}),
	}
	must(t, lock(lost["locked"]))
	flushed := c.open("flushed")
	must(t, errors.Join(write(flushed, "safe"), flushed.Flush(plain)))
	must(t, flushed.Set(plain, smb2.Change{Type: fscc.InfoFile, Class: fscc.FileRename, Data: fscc.Rename{Target: "renamed"}.Append(nil)}))

	filer.Stop()
	replaced := filepath.Join(filer.Data, "replaced")
	must(t, errors.Join(os.Rename(replaced, replaced+".old"), os.WriteFile(replaced, nil, 0o600), os.Chmod(replaced, 0o666)))
	filer.Start()

	if got, err := read(plain, flushed, 10); string(got) != "safe" {
		t.Errorf("an open that held nothing read %q, %v", got, err)
	}
	for name, file := range lost {
		wantError(t, name, write(file, "x"), ntstatus.FileForcedClosed)
	}
	if b := receive(t, c.breaks); b.From != leaseAll || b.To != 0 {
		t.Errorf("the lost lease was broken with %+v", b)
	}
	if state, err := lost["leased"].AckLease(plain, 0); state != 0 || err != nil {
		t.Errorf("its acknowledgement gave %v, %v", state, err)
	}
	if to := receive(t, oplockBreaks); to != smb2.OplockNone {
		t.Errorf("the lost oplock was broken to %v", to)
	}
}

func TestAFlushNeverLies(t *testing.T) {
	t.Parallel()
	filer := harness.StartFiler(t)
	g := newGateway(t, filer.Addr)
	c := g.client()
	file, bystander := c.open("file"), c.open("file")
	closed, heir := c.open("other"), c.open("other")
	must(t, errors.Join(write(file, "not flushed"), write(closed, "not flushed")))
	_, err := closed.Close(plain, false)
	must(t, err)
	filer.Restart()

	wantError(t, "a flush of what a closed open wrote", heir.Flush(plain), ntstatus.LostWritebehindData)
	wantError(t, "a flush", file.Flush(plain), ntstatus.LostWritebehindData)
	wantError(t, "a flush through another open", bystander.Flush(plain), ntstatus.LostWritebehindData)
	_, err = file.Close(plain, false)
	wantError(t, "closing", err, ntstatus.LostWritebehindData)
	again := c.open("FILE")
	wantError(t, "a write after reopening", write(again, "x"), ntstatus.LostWritebehindData)
	must(t, again.Set(plain, smb2.Change{Type: fscc.InfoFile, Class: fscc.FileRename, Data: fscc.Rename{Target: "moved"}.Append(nil)}))
	wantError(t, "a flush after renaming", c.open("moved").Flush(plain), ntstatus.LostWritebehindData)

	must(t, write(g.client().open("moved"), "another client is not affected"))
	fresh := c.open("moved", func(r *vfs.OpenRequest) { r.Disposition = fscc.OverwriteIf })
	must(t, errors.Join(write(fresh, "all new"), fresh.Flush(plain)))
}

func TestWatchLearnsThatItMissedEvents(t *testing.T) {
	t.Parallel()
	relay := harness.StartRelay(t, harness.StartFiler(t).Addr)
	dir := newGateway(t, relay.Addr).client().open("dir", directory)
	_, err := dir.List(plain, smb2.Listing{Class: fscc.FileNames, Flags: smb2.ListSingle, Pattern: "*", MaxOutput: 1000})
	must(t, err)
	_, err = dir.Watch(vfs.Call{Context: t.Context(), OnWait: relay.Cut}, smb2.Watch{MaxOutput: 1000, Filter: fscc.ChangeFileName})
	wantError(t, "a watch across a cut", err, ntstatus.NotifyEnumDir)
	_, err = dir.List(plain, smb2.Listing{Class: fscc.FileNames, MaxOutput: 1000})
	wantError(t, "going on with a listing", err, ntstatus.UnexpectedNetworkError)
	_, err = dir.List(plain, smb2.Listing{Class: fscc.FileNames, Flags: smb2.ListRestart, Pattern: "*", MaxOutput: 1000})
	must(t, err)
}

func TestNextAddressTakesOver(t *testing.T) {
	t.Parallel()
	filer := harness.StartFiler(t)
	first, second := harness.StartRelay(t, filer.Addr), harness.StartRelay(t, filer.Addr)
	g := newGateway(t, "", func(c *Config) { c.Addresses = []string{harness.FreeAddr(t), first.Addr, second.Addr} })
	file := g.client().open("file", leased)
	must(t, write(file, "one"))
	first.SetDown(true)
	must(t, errors.Join(write(file, "two"), file.Flush(plain)))
	if second.Accepted() != 1 {
		t.Errorf("the next address had %d connections", second.Accepted())
	}
}

func TestDownFilerGivesAStatusAndALogLine(t *testing.T) {
	t.Parallel()
	g := newGateway(t, harness.FreeAddr(t))
	_, err := g.share().Attach(plain, newClient(t, "alice").Client)
	wantError(t, "attaching", err, ntstatus.UnexpectedNetworkError)
	g.awaitLog(`msg="filer is unavailable" filer=nas`)
}

func TestClosingDoesNotWaitForALostFiler(t *testing.T) {
	t.Parallel()
	relay := harness.StartRelay(t, harness.StartFiler(t).Addr)
	g := newGateway(t, relay.Addr, func(c *Config) { c.Hold = time.Hour })
	c := g.client()
	clean, dirty := c.open("clean"), c.open("dirty")
	must(t, write(dirty, "x"))
	relay.SetDown(true)
	g.awaitLog("holding requests")
	must(t, receive(t, inBackground(func() error { _, err := clean.Close(plain, false); return err })))
	_, err := dirty.Close(plain, false)
	wantError(t, "closing with unflushed writes", err, ntstatus.LostWritebehindData)
}

func TestHungFilerTimesOutAndComesBack(t *testing.T) {
	t.Parallel()
	relay := harness.StartRelay(t, harness.StartFiler(t).Addr)
	g := newGateway(t, relay.Addr, func(c *Config) { c.Timeout, c.Hold = 5*time.Second, 100*time.Millisecond })
	c := g.client()
	idle, file := c.open("idle"), c.open("file", leased)
	resume := relay.Stall()
	wantError(t, "a write to a hung filer", write(file, "x"), ntstatus.UnexpectedNetworkError)
	if b := receive(t, c.breaks); b.To != 0 {
		t.Errorf("the lease was broken with %+v", b)
	}
	resume()
	harness.Eventually(t, "the filer to be used again", func() bool { return write(idle, "x") == nil })
	wantError(t, "a write that the cut-off one could overtake", write(c.open("file"), "y"), ntstatus.LostWritebehindData)
}
