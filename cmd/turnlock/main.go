// Turnlock runs commands under locks or once for each key, and lists and revokes locks.
// See docs/command.md.
package main

import (
	"errors"
	"fmt"
	"os"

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

func (a *app) execute(args []string) int {
	root := &cobra.Command{
		Use:           "turnlock",
		Short:         "Run commands one at a time, on one host or across many",
		SilenceErrors: true,
		SilenceUsage:  true,
		RunE: func(*cobra.Command, []string) error {
			return errors.New("a subcommand is missing: run, once, ls or revoke")
		},
	}
	root.PersistentFlags().StringVar(&a.store, "store", "",
		"`URL` of the store: sqlite:PATH, redis://, mongodb://... (default $TURNLOCK_STORE, or a file on this host)")
	root.PersistentFlags().BoolVarP(&a.quiet, "quiet", "q", false, "print errors only")
	root.AddCommand(a.runCommand(), a.onceCommand(), a.lsCommand(), a.revokeCommand())
	root.SetArgs(args)
	cobra.MousetrapHelpText = "" // or the Windows task scheduler could be taken for a double click

	cmd, err := root.ExecuteC()
	if err == nil {
		return 0
	}
	exit, ok := errors.AsType[*exitError](err)
	if !ok { // from cobra, or from a check of the arguments
		say("%v", err)
		fmt.Fprintf(os.Stderr, "Usage: %s\nSee '%s --help'.\n", cmd.UseLine(), cmd.CommandPath())
		return exitUsage
	}
	if exit.err != nil {
		say("%v", exit.err)
	}
	return exit.status
}
