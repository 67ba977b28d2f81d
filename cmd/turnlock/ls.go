package main

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/spf13/cobra"

	"github.com/turnlock/turnlock"
)

const minInterval = 100 * time.Millisecond

type lsFlags struct {
	json, watch bool
	interval    duration
}

func (a *app) lsCommand() *cobra.Command {
	f := lsFlags{interval: duration(time.Second)}
	cmd := &cobra.Command{
		Use:        "ls [flags] [PREFIX]",
		Aliases:    []string{"list"},
		SuggestFor: []string{"status", "ps", "watch", "top"},
		Short:      "List the holders and waiters of locks",
		Long: `List the holders and waiters of the locks whose names start with PREFIX.

With --watch a terminal shows them live, until Ctrl-C. Anything else, and --json,
gets a new listing whenever a holder or a waiter has come, gone or changed state.`,
		Example: `  turnlock ls
  turnlock ls --watch jobs/
  turnlock ls --json | jq -r '.[] | select(.waiters != []) | .name'`,
		Args:              cobra.MaximumNArgs(1),
		ValidArgsFunction: a.completeName,
		RunE: func(cmd *cobra.Command, args []string) error {
			switch {
			case cmd.Flags().Changed("interval") && !f.watch:
				return errors.New("--interval needs --watch")
			case f.interval < duration(minInterval):
				return fmt.Errorf("--interval must be at least %v", minInterval)
			case f.watch:
				return a.watch(cmd, &f, strings.Join(args, ""))
			}
			var states []turnlock.State
			err := a.withClient(cmd, func(ctx context.Context, client *turnlock.Client) (err error) {
				states, err = client.List(ctx, strings.Join(args, ""))
				return err
			})
			switch {
			case err != nil:
				return err
			case f.json:
				return emit(jsonText(listedLocks(states), "  ") + "\n")
			}
			return emit(table(tableRows(states), true))
		},
	}
	flags := cmd.Flags()
	flags.SortFlags = false
	flags.BoolVar(&f.json, "json", false, "print JSON")
	flags.BoolVarP(&f.watch, "watch", "w", false, "keep listing")
	flags.Var(&f.interval, "interval", "with --watch, the pause between listings")
	return cmd
}

type listedLock struct {
	Name    string        `json:"name"`
	Holders []listedEntry `json:"holders"`
	Waiters []listedEntry `json:"waiters"`
}

type listedEntry struct {
	State    string  `json:"state"`
	Mode     string  `json:"mode"`
	Owner    string  `json:"owner"`
	Token    int64   `json:"token"`
	Weight   int     `json:"weight,omitempty"`
	Limit    int     `json:"limit,omitempty"`
	Age      float64 `json:"age_seconds"`
	TimeLeft float64 `json:"time_left_seconds"`
}

func stateOf(e turnlock.Entry, usual string) string {
	switch {
	case e.Revoked:
		return "revoked"
	case e.Released:
		return "min-hold"
	}
	return usual
}

func listed(entries []turnlock.Entry, usual string) []listedEntry {
	list := make([]listedEntry, len(entries))
	for i, e := range entries {
		list[i] = listedEntry{
			State: stateOf(e, usual), Mode: e.Mode.String(), Owner: e.Owner, Token: e.Token,
			Weight: e.Weight, Limit: e.Limit, Age: e.Age.Seconds(), TimeLeft: e.TimeLeft.Seconds(),
		}
	}
	return list
}

func listedLocks(states []turnlock.State) []listedLock {
	locks := make([]listedLock, len(states))
	for i, s := range states {
		locks[i] = listedLock{s.Name, listed(s.Holders, "held"), listed(s.Waiters, "waiting")}
	}
	return locks
}

// row is a holder or a waiter, ready to be printed.
type row struct{ name, state, mode, owner, token, age, left string }

func tableRows(states []turnlock.State) (rows []row) {
	add := func(name string, entries []turnlock.Entry, usual string) {
		for _, e := range entries {
			mode := e.Mode.String()
			if e.Limit > 0 {
				mode += fmt.Sprintf("(%d/%d)", e.Weight, e.Limit)
			}
			rows = append(rows, row{cell(name), stateOf(e, usual), mode, cell(e.Owner), fmt.Sprint(e.Token), brief(e.Age), brief(e.TimeLeft)})
		}
	}
	for _, s := range states {
		add(s.Name, s.Holders, "held")
		add(s.Name, s.Waiters, "waiting")
	}
	return rows
}

func table(rows []row, tokens bool) string {
	var text strings.Builder
	aligned := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)
	for _, r := range append([]row{{"NAME", "STATE", "MODE", "OWNER", "TOKEN", "AGE", "LEFT"}}, rows...) {
		if r.token += "\t"; !tokens {
			r.token = ""
		}
		fmt.Fprintf(aligned, "%s\t%s\t%s\t%s\t%s%s\t%s\n", r.name, r.state, r.mode, r.owner, r.token, r.age, r.left)
	}
	_ = aligned.Flush() // a Builder can't fail
	return text.String()
}
