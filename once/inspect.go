package once

import (
	"context"
	"time"

	"github.com/turnlock/turnlock"
)

// State is what has become of a key.
type State string

// The states.
const (
	Running State = "running"
	Done    State = "done"
	// Failed is done with a [Final] error.
	Failed State = "failed"
	// Abandoned says that an attempt started and never reported back.
	Abandoned State = "abandoned"
)

// Status describes a key.
type Status struct {
	// State is what has become of the key.
	State State
	// Attempt is the number of the latest attempt.
	Attempt int
	// Owner is the label of that attempt's client, by default "host:pid".
	Owner string
	// Started is when its call began, to the second, by that client's clock.
	Started time.Time
	// TimeLeft is the time until the key is forgotten. While it is running, that moves on.
	TimeLeft time.Duration
}

// Inspect returns the status of a key, or [turnlock.ErrNotFound] if it is free.
func Inspect(ctx context.Context, client *turnlock.Client, scope, key string) (Status, error) {
	name, err := storeName(scope, key)
	if err != nil {
		return Status{}, err
	}
	v, err := client.Value(ctx, name)
	if err != nil {
		return Status{}, err
	}
	r, err := decodeRecord(v.Data)
	if err != nil {
		return Status{}, named(name, err)
	}
	return Status{State: r.state(v.Held), Attempt: r.attempt, Owner: r.owner, Started: r.started, TimeLeft: v.TimeLeft}, nil
}

// Forget frees a key that is done or abandoned, so that the next call runs its function.
// It returns [ErrInProgress] for a running key, and [turnlock.ErrNotFound] for a free one.
// It never removes the record of an attempt that started after it had looked.
func Forget(ctx context.Context, client *turnlock.Client, scope, key string) error {
	name, err := storeName(scope, key)
	if err != nil {
		return err
	}
	v, err := client.Value(ctx, name)
	if err != nil {
		return err
	}
	if v.Held && !v.Done {
		return named(name, ErrInProgress)
	}
	return client.Forget(ctx, name, v)
}
