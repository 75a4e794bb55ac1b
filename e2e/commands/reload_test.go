package commands_test

import (
	"fmt"
	"net"
	"os"
	"slices"
	"syscall"
	"testing"

	"github.com/smbdgw/smbdgw/internal/harness"
)

const twoShares = "shares: [{name: data, path: '${dir:data}'}, {name: more, path: '${dir:more}'}]\n"

func TestReloadTakesAccessAwayAtOnce(t *testing.T) {
	t.Parallel()
	g := harness.StartGateway(t, overTCP+twoUsers+twoShares)
	kept, ofUser, ofShare := hold(t, g, "ann", "data"), hold(t, g, "bob", "data"), hold(t, g, "ann", "more")
	plugin := g.Transport("tcp").PID

	g.Configure(overTCP + "users: [{name: ann, password: ann-hunter2}, {name: cy, password: cy-hunter2}]\n" +
		"shares: [{name: new, path: '${dir:new}'}, {name: data, path: '${dir:data}'}]\n")
	contains(t, g.Run("reload"), "reloaded")
	harness.Must(t, write(kept))
	if write(ofUser) == nil {
		t.Error("a removed user still writes")
	}
	if write(ofShare) == nil {
		t.Error("a removed share is still written")
	}
	if _, err := login(t, g.Addr("tcp"), "bob", "bob"+secret); err == nil {
		t.Error("a removed user still logs in")
	}
	hold(t, g, "cy", "new")
	if now := g.Transport("tcp").PID; now != plugin {
		t.Errorf("the plugin went from pid %d to %d", plugin, now)
	}
}

func TestReloadTightensSharesThatAreInUse(t *testing.T) {
	t.Parallel()
	g := harness.StartGateway(t, overTCP+twoUsers+twoShares)
	kept, unlisted, readOnly := hold(t, g, "ann", "data"), hold(t, g, "bob", "data"), hold(t, g, "ann", "more")
	g.Configure(overTCP + twoUsers +
		"shares: [{name: data, path: '${dir:data}', users: [ANN]}, {name: more, path: '${dir:more}', read_only: yes}]\n")
	g.Signal(syscall.SIGHUP)
	g.AwaitLog(t, "msg=reloaded")
	harness.Must(t, write(kept))
	if write(unlisted) == nil {
		t.Error("a user who left the list still writes")
	}
	if write(readOnly) == nil {
		t.Error("a read-only share is still written")
	}
	session, err := login(t, g.Addr("tcp"), "bob", "bob"+secret)
	harness.Must(t, err)
	names, err := session.ListSharenames()
	harness.Must(t, err)
	if slices.Contains(names, "data") || !slices.Contains(names, "more") {
		t.Errorf("bob sees %v", names)
	}
}

func TestFailedReloadChangesNothing(t *testing.T) {
	t.Parallel()
	g := harness.StartGateway(t, plain)
	file := hold(t, g, "bob", "data")
	busy, err := net.Listen("tcp", "127.0.0.1:0")
	harness.Must(t, err)
	defer busy.Close()

	// Each of these would also take bob's access away.
	const onlyAnn = "users: [{name: ann, password: ann-hunter2}]\n"
	for _, c := range []struct {
		yaml string
		code int
		want string
	}{
		{overTCP + onlyAnn + "shares: [{name: data, filer: nas}]", 3, ":3: shares[0].filer"},
		{overTCP + onlyAnn + oneShare + "log: {format: json}", 3, "log.format"},
		{overTCP + onlyAnn + "shares: [{name: a, path: '${dir:more}'}, {name: b, path: '${dir:more}/absent'}]", 1, "share b"},
		{fmt.Sprintf("transports: {tcp: {listen: ['${addr:moved}']}, iwarp: {listen: [%q]}}\n", busy.Addr()) + onlyAnn + twoShares, 1, "in use"},
	} {
		g.Configure(c.yaml)
		contains(t, fails(t, c.code, at(t, g, "reload")), c.want, "keeps its present configuration")
		harness.Must(t, write(file))
	}
	harness.Must(t, os.WriteFile(g.Config, []byte("users: ["), 0o600))
	g.Signal(syscall.SIGHUP)
	g.AwaitLog(t, "reload refused", "not valid YAML")

	g.Configure(plain)
	hold(t, g, "ann", "data")
	if s := status(g); len(s.Transports) != 1 || len(s.Shares) != 1 || harness.Listening(g.Addr("moved")) {
		t.Errorf("a refused reload left its mark: %+v", s)
	}
	// Nor is the directory of a refused share still locked.
	harness.StartGateway(t, overTCP+fmt.Sprintf("shares: [{name: more, path: %q}]", g.Dir("more")))
}

func TestTransportsComeAndGo(t *testing.T) {
	t.Parallel()
	g := harness.StartGateway(t, plain)
	file := hold(t, g, "ann", "data")
	g.Configure("transports: {tcp: {listen: ['${addr:tcp}', '${addr:second}']}, iwarp: {listen: ['${addr:iwarp}'], provider: software}}\n" + twoUsers + oneShare)
	g.Run("reload")
	mount(t, g.Addr("second"), "bob", "bob"+secret, "data")
	contains(t, g.Run("status"), g.Addr("iwarp"), "software")
	iwarp := g.Transport("iwarp").PID

	g.Configure(plain)
	g.Run("reload")
	g.Await(t, "the plugin to end", func() bool { return !harness.Alive(iwarp) })
	if harness.Listening(g.Addr("second")) {
		t.Error("a removed address still listens")
	}
	harness.Must(t, write(file))
}

func TestFilersComeAndTheirPasswordsChange(t *testing.T) {
	t.Parallel()
	filer := harness.StartGateway(t, plain)
	forwarding := func(password string) string {
		return overTCP + twoUsers + fmt.Sprintf(`filers: [{name: nas, address: %q, user: bob, password: %s}]
shares: [{name: far, filer: nas, share: data}, {name: own, filer: nas, share: data, identity: passthrough}]`, filer.Addr("tcp"), password)
	}
	g := harness.StartGateway(t, plain)
	g.Configure(forwarding("bob" + secret))
	g.Run("reload")
	g.Await(t, "the first probe", func() bool { return status(g).Filers[0].State != "unknown" })
	if f := status(g).Filers[0]; f.State != "up" {
		t.Errorf("the new filer is %+v", f)
	}
	file := hold(t, g, "ann", "far")

	filer.Configure(overTCP + "users: [{name: ann, password: ann-hunter2}, {name: bob, password: new-hunter2}]\n" + oneShare)
	filer.Run("reload")
	g.Configure(forwarding("new" + secret))
	g.Run("reload")
	harness.Must(t, write(file))
	hold(t, g, "bob", "far")

	harness.Must(t, mount(t, g.Addr("tcp"), "ann", "ann"+secret, "own").WriteFile("mine", nil, 0o644))
	contains(t, filer.Run("sessions"), " ann ")
}
