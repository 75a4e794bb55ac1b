package gateway

import (
	"cmp"
	"context"
	"log/slog"

	"github.com/smbdgw/smbdgw/backends"
	"github.com/smbdgw/smbdgw/config"
	"github.com/smbdgw/smbdgw/gateway/internal/doctor"
	"github.com/smbdgw/smbdgw/gateway/internal/supervisor"
	"github.com/smbdgw/smbdgw/internal/auth"
	"github.com/smbdgw/smbdgw/internal/control"
)

// Finding is the outcome of one check. Its Verdict is "ok", "warn" or "fail".
type Finding = control.Finding

// Diagnose checks a configuration against this machine, its filers and the
// gateway that runs it, if there is one. It reports each finding as it is made.
func Diagnose(ctx context.Context, c *config.Config, report func(Finding)) error {
	known, err := newAccounts(c)
	if err != nil {
		return err
	}
	quiet := slog.New(slog.DiscardHandler)
	plugins := supervisor.New(supervisorOptions(c, quiet))
	defer plugins.Close()

	patient := doctor.Patient{
		Config: c, Specs: specs(c), Plugins: plugins, PluginOptions: supervisorOptions(c, quiet), Logins: loginOptions(c, quiet),
		CheckFiler: func(ctx context.Context, filer config.Filer, as auth.Credential, share string) error {
			account := accounts{filer.Name: cmp.Or(as, known[filer.Name])}
			set := backends.New(backendOptions(quiet, plugins, func() accounts { return account }))
			defer set.Close()
			return set.Check(ctx, backendFiler(filer), share)
		},
	}
	doctor.Examine(ctx, patient, report)
	return ctx.Err()
}
