package transporttest

import (
	"errors"
	"io"
	"net/netip"
	"strings"
	"syscall"

	"github.com/smbdgw/smbdgw/internal/pluginhost"
	"github.com/smbdgw/smbdgw/plugins/transport"
)

var commonCases = []testCase{
	{"DescribesItself", describesItself},
	{"NamesAnUnknownSetting", namesAnUnknownSetting},
	{"RefusesAnAddressInUse", refusesAnAddressInUse},
	{"MovesItsListenerAndKeepsItsConnections", movesItsListener},
	{"FreesItsAddressWhenKilled", freesItsAddressWhenKilled},
}

var socketCases = []testCase{
	{"SocketsOutliveIt", socketsOutliveIt},
	{"KeepsNoCopyOfASocket", keepsNoCopyOfASocket},
}

func describesItself(r *rig) {
	if r.server.Name() == "" || r.address.Addr() != r.subject.Address || r.address.Port() == 0 {
		r.Errorf("it is called %q and listens on %s", r.server.Name(), r.address)
	}
	checks, err := r.server.Diagnose(r.ctx, []netip.AddrPort{r.address})
	r.check(err)
	for _, c := range checks {
		if c.Name == "" || !c.OK && (c.Cause == "" || c.Fix == "") {
			r.Errorf("a check lacks its name, cause or fix: %+v", c)
		}
	}
}

func namesAnUnknownSetting(r *rig) {
	config := r.config()
	config.Settings = transport.Settings{"no_such_setting": "1"}
	p, err := pluginhost.Start(r.ctx, config)
	if err == nil {
		p.Close()
	}
	if err == nil || !strings.Contains(err.Error(), "no_such_setting") {
		r.Errorf("it started with the error %v", err)
	}
}

func refusesAnAddressInUse(r *rig) {
	if r.start().Listen(r.ctx, []netip.AddrPort{r.address}) == nil {
		r.Error("a second process listens on", r.address)
	}
	r.connect()()
}

// movesItsListener is a swap and its rollback.
func movesItsListener(r *rig) {
	first := r.connect()
	next := r.start()
	r.check(r.server.Listen(r.ctx, nil))
	r.check(next.Listen(r.ctx, []netip.AddrPort{r.address}))
	second := r.connect()
	r.eventually("the closed listener is no longer described", func() bool {
		<-r.server.Refresh()
		return len(r.server.Description().Listeners) == 0
	})
	r.check(next.Listen(r.ctx, nil))
	r.check(r.server.Listen(r.ctx, []netip.AddrPort{r.address}))
	r.connect()()
	first()
	second()
}

func (r *rig) killServer() {
	r.check(syscall.Kill(r.server.PID(), syscall.SIGKILL))
	r.eventually("it dies", r.server.AwaitExit)
}

func freesItsAddressWhenKilled(r *rig) {
	r.connect()()
	r.killServer()
	r.check(r.start().Listen(r.ctx, []netip.AddrPort{r.address}))
	r.connect()()
}

func socketsOutliveIt(r *rig) {
	works := r.connect()
	r.killServer()
	works()
}

func keepsNoCopyOfASocket(r *rig) {
	client, server := r.socketPair()
	r.check(server.Close())
	if _, err := client.Read(make([]byte, 1)); !errors.Is(err, io.EOF) {
		r.Errorf("the client did not see the close: %v", err)
	}
}
