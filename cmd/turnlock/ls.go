package main

import (
	"bufio"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"strings"
	"text/tabwriter"
	"unicode"
	"unicode/utf16"

	"github.com/spf13/cobra"

	"github.com/turnlock/turnlock"
)

func (a *app) lsCommand() *cobra.Command {
	var asJSON bool
	cmd := &cobra.Command{
		Use:   "ls [PREFIX]",
		Short: "List the holders and waiters of locks whose names start with PREFIX",
		Args:  cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			var states []turnlock.State
			err := a.withClient(cmd, func(ctx context.Context, client *turnlock.Client) (err error) {
				states, err = client.List(ctx, strings.Join(args, ""))
				return err
			})
			if err != nil {
				return err
			}
			out := bufio.NewWriter(os.Stdout) // keeps the first error for Flush
			if asJSON {
				writeJSON(out, states)
			} else {
				writeTable(out, states)
			}
			if err := out.Flush(); err != nil {
				return &exitError{exitSystem, err}
			}
			return nil
		},
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "print JSON")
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

func writeJSON(w io.Writer, states []turnlock.State) {
	locks := make([]listedLock, len(states))
	for i, s := range states {
		locks[i] = listedLock{s.Name, listed(s.Holders, "held"), listed(s.Waiters, "waiting")}
	}
	text, _ := json.MarshalIndent(locks, "", "  ") // these types always encode
	// encoding/json lets through DEL, the C1 controls and direction overrides.
	var safe strings.Builder
	for _, r := range string(text) {
		if r == '\n' || unicode.IsPrint(r) {
			safe.WriteRune(r)
			continue
		}
		for _, half := range utf16.AppendRune(nil, r) {
			fmt.Fprintf(&safe, `\u%04x`, half)
		}
	}
	fmt.Fprintln(w, safe.String())
}

func writeTable(w io.Writer, states []turnlock.State) {
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "NAME\tSTATE\tMODE\tOWNER\tTOKEN\tAGE\tLEFT")
	rows := func(name string, entries []turnlock.Entry, usual string) {
		for _, e := range entries {
			mode := e.Mode.String()
			if e.Limit > 0 {
				mode += fmt.Sprintf("(%d/%d)", e.Weight, e.Limit)
			}
			fmt.Fprintf(table, "%s\t%s\t%s\t%s\t%d\t%s\t%s\n",
				cell(name), stateOf(e, usual), mode, cell(e.Owner), e.Token, brief(e.Age), brief(e.TimeLeft))
		}
	}
	for _, s := range states {
		rows(s.Name, s.Holders, "held")
		rows(s.Name, s.Waiters, "waiting")
	}
	_ = table.Flush() // the caller's writer keeps the error
}
