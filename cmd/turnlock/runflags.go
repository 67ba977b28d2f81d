package main

import (
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/turnlock/turnlock"
)

const durationHelp = "Durations are seconds, or have units: 30, 0.5, 90s, 1h30m, 2d."

var errNoDashes = errors.New("put -- between the name and the command")

type runFlags struct {
	shared, nonblock, ttlGiven  bool
	wait, ttl, minHold, maxHold duration
	limit                       int
	conflictStatus              int
}

func (a *app) runCommand() *cobra.Command {
	var f runFlags
	cmd := &cobra.Command{
		Use:        "run [flags] NAME -- COMMAND [ARG...]",
		SuggestFor: []string{"lock", "exec"},
		Short:      "Run a command while holding a lock",
		Long: `Wait for the lock NAME, run COMMAND, and release the lock when COMMAND and its
background processes have ended. If the lock is about to be lost they get TERM,
then KILL. COMMAND finds the fencing token in $TURNLOCK_TOKEN.

The exit status is COMMAND's, or 64 for bad usage, 69 if the store is unreachable,
75 if the lock is busy, and 76 if it was lost.
` + durationHelp,
		Example: `  turnlock run backup -- restic backup /srv
  turnlock run -w 10m migrate -- ./migrate up                # wait up to ten minutes
  turnlock run --limit 4 encode -- ffmpeg -i in.mov out.mp4  # four at once
  turnlock run -qn -E 0 --min-hold 5m report -- ./report     # in every host's crontab`,
		ValidArgsFunction: a.completeName,
		RunE: func(cmd *cobra.Command, args []string) error {
			name, argv, err := splitArgs("lock's name", args, cmd.ArgsLenAtDash())
			if err == nil {
				err = f.check(cmd.Flags().Changed)
			}
			if err != nil {
				return err
			}
			return a.run(cmd, &f, name, argv)
		},
	}
	cmd.Flags().SortFlags = false
	f.addModeFlags(cmd)
	f.addJobFlags(cmd)
	return cmd
}

// addModeFlags adds the flags that run and hold share.
func (f *runFlags) addModeFlags(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.BoolVarP(&f.shared, "shared", "s", false, "share the lock with other --shared holders")
	flags.IntVar(&f.limit, "limit", 0, "let up to `N` hold the lock at once")
	flags.Var(&f.minHold, "min-hold", "keep the lock this long even if the work ends sooner")
}

// addLeaseFlags adds the flags of every subcommand that takes a lease.
func (f *runFlags) addLeaseFlags(cmd *cobra.Command) {
	f.ttl = duration(turnlock.DefaultTTL)
	flags := cmd.Flags()
	flags.BoolVarP(&f.nonblock, "nonblock", "n", false, "fail rather than wait")
	flags.VarP(&f.wait, "wait", "w", "fail after waiting this long; 0 means --nonblock")
	flags.IntVarP(&f.conflictStatus, "conflict-exit-code", "E", exitBusy, "exit with `STATUS` when -n or -w fails")
	flags.Var(&f.ttl, "ttl", "how long the lease outlives a crash of its holder")
}

// addJobFlags adds the flags that run and once share.
func (f *runFlags) addJobFlags(cmd *cobra.Command) {
	f.addLeaseFlags(cmd)
	flags := cmd.Flags()
	flags.Var(&f.maxHold, "max-hold", "stop the command after this long")

	// Without the dashes, the command's flags are taken for ours. In
	// `run NAME df -h`, printing help would even pass for success.
	undivided := func() bool { return flags.NArg() > 1 && flags.ArgsLenAtDash() < 0 }
	cmd.SetFlagErrorFunc(func(_ *cobra.Command, err error) error {
		if undivided() {
			return errNoDashes
		}
		return err
	})
	cmd.InitDefaultHelpFlag()
	help := flags.Lookup("help")
	help.Value = guardedFlag{help.Value, undivided}
}

// guardedFlag is a flag that fails to parse when refuse says so.
type guardedFlag struct {
	pflag.Value
	refuse func() bool
}

func (g guardedFlag) Set(text string) error {
	if g.refuse() {
		return errNoDashes
	}
	return g.Value.Set(text)
}

// oneName checks the arguments of a subcommand that takes a lock's name and nothing else.
func oneName(_ *cobra.Command, args []string) error {
	switch {
	case len(args) == 0:
		return errors.New("the lock's name is missing")
	case len(args) > 1:
		return fmt.Errorf("expected one name, got %q", args)
	case strings.TrimSpace(args[0]) == "":
		return errors.New("the lock's name is empty")
	}
	return nil
}

// splitArgs divides the arguments, of which the first n came before "--".
func splitArgs(noun string, args []string, n int) (name string, argv []string, err error) {
	if n == 0 && len(args) > 1 && args[1] == "--" { // run -- -NAME -- COMMAND
		args, n = append(args[:1:1], args[2:]...), 1
	}
	switch {
	case len(args) == 0 || n == 0:
		return "", nil, fmt.Errorf("the %s is missing", noun)
	case n < 0 && len(args) > 1:
		return "", nil, errNoDashes
	case n > 1:
		return "", nil, fmt.Errorf("expected one name before --, got %q", args[:n])
	case strings.TrimSpace(args[0]) == "":
		return "", nil, fmt.Errorf("the %s is empty", noun)
	case len(args) == 1 || args[1] == "":
		return "", nil, errors.New("the command is missing: give it after --")
	}
	return args[0], args[1:], nil
}

// check refuses flags that make no sense together, and reads -w 0 as -n.
func (f *runFlags) check(given func(flag string) bool) error {
	switch {
	case f.nonblock && f.wait > 0:
		return errors.New("--nonblock and --wait contradict each other")
	case f.shared && given("limit"):
		return errors.New("--shared and --limit contradict each other")
	case given("limit") && f.limit < 1:
		return errors.New("--limit must be at least 1")
	case f.conflictStatus < 0 || f.conflictStatus > 255:
		return errors.New("--conflict-exit-code must be from 0 to 255")
	case f.ttl < duration(turnlock.MinTTL):
		return fmt.Errorf("--ttl must be at least %v", turnlock.MinTTL)
	case given("max-hold") && f.maxHold == 0:
		return errors.New("--max-hold must be more than 0")
	case f.maxHold > 0 && f.minHold > f.maxHold:
		return errors.New("--min-hold is longer than --max-hold")
	}
	f.ttlGiven = given("ttl")
	f.nonblock = f.nonblock || given("wait") && f.wait == 0
	return nil
}
