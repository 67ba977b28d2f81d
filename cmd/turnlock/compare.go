package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/signal"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/turnlock/turnlock/internal/compare"
	"github.com/turnlock/turnlock/internal/supervise"
)

// exitInexact says that the database disagrees with the sales of a safe strategy.
const exitInexact = 1

func (a *app) compareCommand() *cobra.Command {
	var cfg compare.Config
	var asJSON bool
	var page string
	cmd := &cobra.Command{
		Use:   "compare --store URL",
		Short: "Race the safe strategies on your own database, and recommend one",
		Long: `Race the ways to sell a unit of stock on your MongoDB, Elasticsearch, OpenSearch
or Redis, and recommend one. It works in a scratch collection, index or keys of
its own, and removes them. It loads the server fully, so prefer a staging one.`,
		Example: `  turnlock compare --store mongodb://localhost/shop
  turnlock compare --store mongodb://localhost/shop --redis redis://localhost --html report.html
  turnlock compare --store opensearch+http://localhost:9200 --clients 16 --goroutines 1 --json`,
		Args: noArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			for _, name := range []string{"redis", "html"} {
				if flag := cmd.Flag(name); flag.Changed && strings.TrimSpace(flag.Value.String()) == "" {
					return fmt.Errorf("--%s is empty", name)
				}
			}
			if cfg.Store = a.store; !cmd.Flags().Changed("store") {
				cfg.Store = os.Getenv("TURNLOCK_STORE")
			}
			if !a.quiet {
				cfg.Progress = compare.ProgressOn(os.Stderr, takesEscapes(os.Stderr))
			}
			return runComparison(cmd.Context(), cfg, asJSON, page)
		},
	}
	cfg.Duration = 2 * time.Second
	flags := cmd.Flags()
	flags.StringVar(&cfg.Redis, "redis", "", "`URL` of a Redis, which adds the queue and the Redis lock")
	flags.IntVar(&cfg.Clients, "clients", 4, "clients, each with its own connections, as a process has")
	flags.IntVar(&cfg.Goroutines, "goroutines", 16, "callers in each client")
	flags.IntVar(&cfg.Items, "items", 1, "items that the callers spread over")
	flags.Var((*duration)(&cfg.Duration), "duration", "how long to time each strategy")
	flags.StringSliceVar(&cfg.Only, "only", nil, "run only these `strategies`, such as guarded,transaction")
	flags.BoolVar(&asJSON, "json", false, "print JSON")
	flags.StringVar(&page, "html", "", "also write a page with charts to `FILE`")
	_ = cmd.MarkFlagFilename("html", "html") // the flag exists
	return cmd
}

func runComparison(ctx context.Context, cfg compare.Config, asJSON bool, page string) error {
	if err := checkWritable(page); err != nil {
		return &exitError{exitUsage, fmt.Errorf("--html: %w", err)}
	}
	ctx = untilSignal(ctx)
	report, err := compare.Run(ctx, cfg)
	if report == nil {
		if by, ok := errors.AsType[signalError](context.Cause(ctx)); ok {
			return &exitError{128 + int(by.signal), interruption(err)}
		}
		return storeError(err)
	}

	var failed error
	if asJSON {
		failed = report.WriteJSON(os.Stdout)
	} else {
		failed = report.WriteText(os.Stdout, takesEscapes(os.Stdout) && os.Getenv("NO_COLOR") == "")
	}
	if page != "" {
		var html bytes.Buffer
		failed = errors.Join(failed, report.WriteHTML(&html), os.WriteFile(page, html.Bytes(), 0o666))
	}
	switch broken := report.Broken(); {
	case len(broken) > 0:
		return &exitError{exitInexact, errors.Join(fmt.Errorf("the database disagrees with the sales of %s", strings.Join(broken, ", ")), err, failed)}
	case err != nil:
		return &exitError{exitUnavailable, errors.Join(err, failed)}
	case failed != nil:
		return &exitError{exitSystem, failed}
	}
	return nil
}

// interruption says what an interrupted comparison left behind.
func interruption(err error) error {
	if left, ok := errors.AsType[*compare.LeftBehindError](err); ok {
		return fmt.Errorf("interrupted; %w", left)
	}
	return errors.New("interrupted; nothing is left in the database")
}

// checkWritable fails before the race if its page could not be saved. It changes no file.
func checkWritable(path string) error {
	if path == "" {
		return nil
	}
	f, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o666)
	if err == nil {
		return errors.Join(f.Close(), os.Remove(path))
	} else if !errors.Is(err, fs.ErrExist) {
		return err
	}
	if f, err = os.OpenFile(path, os.O_WRONLY, 0); err != nil {
		return err
	}
	return f.Close()
}

// untilSignal returns a context that a signal ends. Neither a later signal nor a closed pipe cuts
// the clean-up short: people press Ctrl-C twice, and it also ends the reader of a pipe.
func untilSignal(ctx context.Context) context.Context {
	ctx, cancel := context.WithCancelCause(ctx)
	signal.Ignore(syscall.SIGPIPE)
	signals := supervise.Signals()
	go func() {
		sig, _ := (<-signals).(syscall.Signal)
		cancel(signalError{sig})
	}()
	return ctx
}
