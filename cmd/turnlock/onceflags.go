package main

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/turnlock/turnlock"
	"github.com/turnlock/turnlock/once"
)

const (
	// onceScope is the scope of the command's keys, in package once.
	onceScope = "command"
	// maxEarly is how much sooner than its round time a period begins, at most.
	maxEarly = 30 * time.Second
)

type onceFlags struct {
	runFlags
	every, retain                duration
	payload                      string
	rerun, inspect, forget, json bool
}

// longDuration is a duration that may well be months long. Other tools write those as
// "6M", and taking that for minutes would run a command again.
type longDuration struct{ *duration }

func (d longDuration) Set(text string) error {
	if strings.Trim(text, "0123456789. \t") == "M" {
		return errors.New("that could be minutes or months: write minutes as 30m, and months as days, such as 30d")
	}
	return d.duration.Set(text)
}

func (a *app) onceCommand() *cobra.Command {
	var f onceFlags
	cmd := &cobra.Command{
		Use:   "once [flags] KEY -- COMMAND [ARG...]",
		Short: "Run a command once for each key, and replay its output to duplicates",
		Long: `Run COMMAND unless it has succeeded under KEY, on any host. A duplicate waits for
it, prints its standard output again and exits with 0. A command that failed may
run again. One that was killed, or whose host crashed, may have done its work: its
key is abandoned, and nothing runs under it without --rerun or --forget.

The exit status is COMMAND's, or 64 for bad usage, 65 for another --payload, 69 if
the store is unreachable, 74 if the output can't be given, 75 if the key is busy,
and 76 if it is abandoned.
Durations are seconds, or have units: 30, 0.5, 90s, 1h30m, 2d.`,
		Example: `  turnlock once --retain 52w migrate-0042 -- ./migrate up
  turnlock once -qn -E 0 --every 1h report -- ./send-report
  turnlock once --inspect migrate-0042`,
		RunE: func(cmd *cobra.Command, args []string) error {
			if err := f.check(cmd.Flags()); err != nil {
				return err
			}
			if f.inspect || f.forget {
				if len(args) != 1 {
					return errors.New("--inspect and --forget take one key, and no command")
				}
				return a.tend(cmd, &f, args[0])
			}
			key, argv, err := splitArgs("key", args, cmd.ArgsLenAtDash())
			if err != nil {
				return err
			}
			return a.once(cmd, &f, key, argv)
		},
	}
	flags := cmd.Flags()
	flags.SortFlags = false
	flags.Var(longDuration{&f.every}, "every", "run once in each period of this length, by the store's clock")
	flags.Var(longDuration{&f.retain}, "retain", "remember the key this long (default 24h, or the period)")
	flags.StringVar(&f.payload, "payload", "", "refuse a duplicate whose `TEXT` differs")
	flags.BoolVar(&f.rerun, "rerun", false, "run the command although the key is abandoned")
	flags.BoolVar(&f.inspect, "inspect", false, "show the key's state, and run nothing")
	flags.BoolVar(&f.json, "json", false, "with --inspect, print JSON")
	flags.BoolVar(&f.forget, "forget", false, "free a key that is done or abandoned, and run nothing")
	f.addJobFlags(cmd)
	return cmd
}

func (f *onceFlags) check(flags *pflag.FlagSet) error {
	switch {
	case f.inspect && f.forget, f.rerun && (f.inspect || f.forget):
		return errors.New("--inspect, --forget and --rerun contradict each other")
	case f.json && !f.inspect:
		return errors.New("--json needs --inspect")
	case flags.Changed("every") && (f.every < duration(time.Second) || f.every > duration(turnlock.MaxDuration/2)):
		return errors.New("--every must be from one second to five years")
	case flags.Changed("retain") && f.retain == 0:
		return errors.New("--retain must be more than 0")
	case flags.Changed("retain") && f.retain < f.every:
		return errors.New("--retain is shorter than --every, so the command could run twice in a period")
	}
	return f.runFlags.check(flags.Changed)
}

func (f *onceFlags) retention() time.Duration {
	switch {
	case f.every > 0:
		// The minute is for a host that read the clock just before the period's end.
		return max(time.Duration(f.retain), time.Duration(f.every)+time.Minute)
	case f.retain > 0:
		return time.Duration(f.retain)
	}
	return once.DefaultRetention
}

// scope returns the scope of the key now: each period has its own.
func (f *onceFlags) scope(ctx context.Context, client *turnlock.Client) (string, error) {
	if f.every == 0 {
		return onceScope, nil
	}
	now, err := client.Now(ctx)
	if err != nil {
		return "", fmt.Errorf("reading the store's clock: %w", err)
	}
	return once.Scope(onceScope, f.every.String(), strconv.FormatInt(periodOf(now, time.Duration(f.every)).Unix(), 10)), nil
}

// periodOf returns the round time, in UTC, of the period that now is in. A period begins
// a little before it. Cron fires at round times by each host's own clock, so a border right
// there would put the copies of one firing on both sides.
func periodOf(now time.Time, every time.Duration) time.Time {
	return now.Add(min(every/10, maxEarly)).Truncate(every)
}
