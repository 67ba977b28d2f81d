package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/turnlock/turnlock"
	"github.com/turnlock/turnlock/once"
)

// inspectedKey is what --inspect --json prints.
type inspectedKey struct {
	Key      string     `json:"key"`
	State    once.State `json:"state"`
	Attempt  int        `json:"attempt,omitzero"`
	Owner    string     `json:"owner,omitzero"`
	Started  time.Time  `json:"started,omitzero"`
	TimeLeft float64    `json:"time_left_seconds,omitzero"`
}

const stateFree once.State = "free"

// tend serves --inspect and --forget.
func (a *app) tend(cmd *cobra.Command, f *onceFlags, key string) error {
	running := false
	err := a.withClient(cmd, func(ctx context.Context, client *turnlock.Client) error {
		scope, err := f.scope(ctx, client)
		if err != nil {
			return err
		}
		if f.inspect {
			return inspect(ctx, client, scope, key, f.json)
		}
		switch err := once.Forget(ctx, client, scope, key); {
		case errors.Is(err, once.ErrInProgress):
			running = true
		case errors.Is(err, turnlock.ErrNotFound):
			a.notice("%q is free already; if it runs with --every, give that too", key)
		default:
			return err
		}
		return nil
	})
	if running {
		return &exitError{exitBusy, fmt.Errorf("%q is running; after a crash, wait for its lease to end", key)}
	}
	return err
}

func inspect(ctx context.Context, client *turnlock.Client, scope, key string, asJSON bool) error {
	s, err := once.Inspect(ctx, client, scope, key)
	if errors.Is(err, turnlock.ErrNotFound) {
		s.State = stateFree
	} else if err != nil {
		return err
	}
	switch {
	case asJSON:
		_, err = fmt.Println(jsonText(inspectedKey{key, s.State, s.Attempt, s.Owner, s.Started, s.TimeLeft.Seconds()}, ""))
	case s.State == stateFree:
		_, err = fmt.Println(s.State)
	default:
		_, err = fmt.Printf("%s: attempt %d, started by %s at %s; kept for %s more\n",
			s.State, s.Attempt, cell(s.Owner), s.Started.Format(time.RFC3339), brief(s.TimeLeft))
	}
	return err
}
