// Turnlock runs commands under locks or once for each key, holds locks for other programs,
// lists and revokes them, checks stores, and compares strategies on them.
// See docs/command.md.
package main

import (
	"errors"
	"fmt"
	"os"
	"runtime"
	"runtime/debug"

	"github.com/redis/go-redis/v9/logging"
	"github.com/spf13/cobra"

	"github.com/turnlock/turnlock"
	"github.com/turnlock/turnlock/internal/supervise"
)

// Our own exit statuses, from sysexits(3).
const (
	exitUsage       = 64
	exitUnavailable = 69
	exitSystem      = 71
	exitBusy        = 75
	exitLost        = 76
)

// exitError ends the program with a status, and a message if err is not nil.
type exitError struct {
	status int
	err    error
}

func (e *exitError) Error() string { return fmt.Sprintf("exit status %d: %v", e.status, e.err) }

// storeError gives an error from the library its exit status.
func storeError(err error) error {
	switch {
	case errors.Is(err, turnlock.ErrInvalid):
		return &exitError{exitUsage, err}
	case errors.Is(err, turnlock.ErrQueueFull):
		return &exitError{exitBusy, err}
	}
	return &exitError{exitUnavailable, err}
}

// app holds what the subcommands share.
type app struct {
	store string
	quiet bool
	job   *supervise.Job // closed last of all
}

func main() {
	var a app
	status := a.execute(os.Args[1:])
	if a.job != nil {
		a.job.Close()
	}
	os.Exit(status)
}

// version is what the Go toolchain stamped on the program: a tag, or a commit's pseudo-version.
func version() string {
	stamp := "(unknown)"
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Version != "" {
		stamp = info.Main.Version
	}
	return fmt.Sprintf("%s (%s %s/%s)", stamp, runtime.Version(), runtime.GOOS, runtime.GOARCH)
}

func (a *app) execute(args []string) int {
	root := &cobra.Command{
		Use:   "turnlock",
		Short: "Run commands one at a time, on one host or across many",
		Long: `Turnlock runs commands one at a time, on one host or across many, with fair, leased
locks in a database that you already have. Name it with --store or TURNLOCK_STORE:

  sqlite:PATH                                  one host
  redis://HOST[:PORT]                          also rediss://, valkey://
  redis+sentinel://HOSTS/NAME                  also redis+cluster://HOSTS, redlock://HOSTS
  mongodb://HOSTS[/DATABASE]                   also mongodb+srv://
  opensearch+https://HOSTS                     also elasticsearch+https://`,
		Example: `  export TURNLOCK_STORE=redis://db:6379
  turnlock doctor                                      # is this store safe?
  turnlock run backup -- restic backup /srv            # one at a time
  turnlock once -q --every 1h report -- ./report       # in every host's crontab
  turnlock ls --watch                                  # who holds, who waits`,
		Version:       version(),
		SilenceErrors: true,
		SilenceUsage:  true,
		RunE: func(*cobra.Command, []string) error {
			return errors.New("a subcommand is missing, such as run, once, hold, ls or doctor")
		},
	}
	root.PersistentFlags().StringVar(&a.store, "store", "",
		"`URL` of the store: sqlite:PATH, redis://, mongodb://... (default $TURNLOCK_STORE, or a file on this host)")
	root.PersistentFlags().BoolVarP(&a.quiet, "quiet", "q", false, "print errors only")
	root.AddCommand(a.runCommand(), a.onceCommand(), a.holdCommand(), a.lsCommand(), a.revokeCommand(), a.doctorCommand(), a.compareCommand())
	addCompletion(root)
	root.SetArgs(args)
	logging.Disable()            // go-redis would repeat each failed connection on stderr
	cobra.MousetrapHelpText = "" // or the Windows task scheduler could be taken for a double click

	cmd, err := root.ExecuteC()
	if err == nil {
		return 0
	}
	exit, ok := errors.AsType[*exitError](err)
	if !ok { // from cobra, or from a check of the arguments
		say("%v", err)
		if cmd.HasParent() {
			fmt.Fprintf(os.Stderr, "Usage: %s\n", cmd.UseLine())
		}
		fmt.Fprintf(os.Stderr, "See '%s --help'.\n", cmd.CommandPath())
		return exitUsage
	}
	if exit.err != nil {
		say("%v", exit.err)
	}
	return exit.status
}
