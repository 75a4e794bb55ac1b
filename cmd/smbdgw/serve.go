package main

import (
	"context"
	"io"
	"log/slog"
	"os"
	"os/signal"
	"syscall"

	"github.com/coreos/go-systemd/v22/daemon"
	"github.com/spf13/cobra"

	"github.com/smbdgw/smbdgw/config"
	"github.com/smbdgw/smbdgw/gateway"
)

func serveCommand() *cobra.Command {
	var t target
	var dir string
	cmd := &cobra.Command{
		Use:   "serve",
		Short: "Run the gateway",
		Long: `Run the gateway in the foreground, with its log on standard error.

SIGHUP reloads the configuration. SIGTERM or Ctrl-C finishes the requests in
flight and stops; a second one stops at once.`,
		Example: `  smbdgw serve --config /etc/smbdgw/smbdgw.yaml
  smbdgw serve --dir ~/Public`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if cmd.Flags().Changed("dir") {
				return serveDirectory(cmd, dir)
			}
			return serve(cmd, func() (*config.Config, error) { return config.Load(t.file) }, nil)
		},
	}
	t.addConfigFlag(cmd)
	cmd.Flags().StringVar(&dir, "dir", "", "serve this `directory` on loopback, with no configuration")
	_ = cmd.MarkFlagDirname("dir")
	cmd.MarkFlagsMutuallyExclusive("config", "dir")
	return cmd
}

// serve runs a gateway until it is told to stop. onReady may be nil.
func serve(cmd *cobra.Command, load func() (*config.Config, error), onReady func(*config.Config)) error {
	// Signals are caught first, so that one that comes during start-up waits its turn.
	reloads, stops := make(chan os.Signal, 1), make(chan os.Signal, 2)
	signal.Notify(reloads, syscall.SIGHUP)
	signal.Notify(stops, syscall.SIGTERM, syscall.SIGINT)
	// A log reader that goes away must not take the gateway with it.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)

	c, err := load()
	if err != nil {
		return err
	}
	log, level := newLogger(cmd.ErrOrStderr(), c.Log)
	ctx, hurry := context.WithCancel(cmd.Context())
	defer hurry()
	g, err := gateway.Start(ctx, c, gateway.Options{Log: log, Level: level, Load: load})
	if err != nil {
		return err
	}
	notifySystemd(log, daemon.SdNotifyReady)
	if onReady != nil {
		onReady(c)
	}
	go func() {
		for range reloads {
			_, _ = g.Reload(ctx, "SIGHUP") // the outcome is logged
		}
	}()

	<-stops
	notifySystemd(log, daemon.SdNotifyStopping)
	go func() {
		<-stops
		signal.Stop(stops) // a third one kills
		hurry()
	}()
	g.Shutdown(ctx)
	return nil
}

func newLogger(out io.Writer, c config.Log) (*slog.Logger, *slog.LevelVar) {
	level := new(slog.LevelVar)
	_ = level.UnmarshalText([]byte(c.Level)) // config admits only slog's names
	options := &slog.HandlerOptions{Level: level}
	if c.Format == "json" {
		return slog.New(slog.NewJSONHandler(out, options)), level
	}
	return slog.New(slog.NewTextHandler(out, options)), level
}

// notifySystemd does nothing outside a unit.
func notifySystemd(log *slog.Logger, state string) {
	if _, err := daemon.SdNotify(false, state); err != nil {
		log.Warn("cannot notify systemd", "error", err)
	}
}
