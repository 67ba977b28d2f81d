package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"sync"
	"time"

	"github.com/spf13/cobra"

	"github.com/turnlock/turnlock"
	"github.com/turnlock/turnlock/internal/supervise"
	"github.com/turnlock/turnlock/once"
)

// The further exit statuses of once, from sysexits(3).
const (
	exitMismatch = 65
	exitNoOutput = 74
)

// onceRun is one call of `turnlock once` with a command.
type onceRun struct {
	*app
	flags  *onceFlags
	key    string
	output *capture
	line   *waitLine
	// endWait gives signals to the job, and returns 128+N if signal N ended the wait.
	endWait func() int
	// end is how the command ended, or nil if it wasn't started.
	end *supervise.Result
}

func (a *app) once(cmd *cobra.Command, f *onceFlags, key string, argv []string) error {
	output, err := newCapture(os.Stdout)
	if err != nil {
		return jobError(err)
	}
	if _, err := a.prepare(&f.runFlags, key, argv, output.in); err != nil {
		return err
	}
	address, err := a.storeURL(cmd)
	if err != nil {
		return err
	}
	r := &onceRun{app: a, flags: f, key: key, output: output, line: a.newWaitLine(key)}
	result, err := r.do(cmd.Context(), address)
	switch signalled := r.endWait(); {
	case signalled != 0:
		return &exitError{status: signalled}
	case r.end != nil:
		return r.ran(result, err)
	case err != nil:
		return r.notRun(err)
	}
	a.notice("%q is done already; the command was not run again", key)
	return r.replay(cmd.Context(), result.Value)
}

func (r *onceRun) do(ctx context.Context, address string) (none once.Result[[]byte], err error) {
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	r.endWait = r.watchSignals(func() { stop(nil) })
	ctx, cancel := r.flags.bound(ctx, r.line)
	defer cancel()
	client, err := open(ctx, address)
	if err != nil {
		return none, err
	}
	defer client.Close()
	scope, err := r.flags.scope(ctx, client)
	if err != nil {
		return none, err
	}
	options := []once.Option{
		once.Retain(r.flags.retention()), once.Payload([]byte(r.flags.payload)),
		once.Lease(r.flags.leaseOptions(func(p turnlock.Position) {
			if err := refuseEnclosing(r.key, p.Holders); err != nil {
				stop(err)
			} else {
				r.line.update(p)
			}
		})...),
	}
	if r.flags.rerun {
		options = append(options, once.Rerun())
	}
	return once.Do(ctx, client, scope, r.key, r.attempt, options...)
}

// watchSignals calls interrupt if a signal arrives before end is called.
func (r *onceRun) watchSignals(interrupt func()) (end func() int) {
	ctx, cancel := context.WithCancel(context.Background())
	status := make(chan int, 1)
	go func() {
		signalled := r.job.Await(ctx, func(ctx context.Context) { <-ctx.Done() })
		if status <- signalled; signalled != 0 {
			interrupt()
		}
	}()
	return sync.OnceValue(func() int { cancel(); return <-status })
}

// attemptLease is an attempt as a supervise.Lease.
type attemptLease struct {
	once.Attempt
	ctx context.Context
}

func (l attemptLease) Context() context.Context { return l.ctx }

// attempt runs the command. Its errors free the key, but for once.ErrUnknownOutcome.
func (r *onceRun) attempt(ctx context.Context, a once.Attempt) ([]byte, error) {
	if signalled := r.endWait(); signalled != 0 {
		return nil, &exitError{status: signalled}
	}
	end, err := r.job.Run(attemptLease{a, ctx}, append(childEnv(r.key, a.Token()),
		fmt.Sprint("TURNLOCK_ATTEMPT=", a.Number), "TURNLOCK_IDEMPOTENCY_KEY="+a.Key(onceScope))...)
	output := r.output.end()
	if err != nil {
		return nil, jobError(err)
	}
	r.end = &end
	switch {
	case end.Stopped != nil, killed(end.Status):
		return nil, once.ErrUnknownOutcome
	case end.Status != 0:
		return nil, &exitError{status: end.Status}
	}
	return output, nil
}

// killed goes by the shell's convention, since the command is often a script that passes
// on the status of a process that a signal ended.
func killed(status int) bool { return status > 128 && status <= 128+64 }

const abandonedHelp = "check what it did, then use --rerun or --forget"

// ran gives the exit status after the command has run.
func (r *onceRun) ran(result once.Result[[]byte], err error) error {
	switch {
	case r.end.Stopped != nil:
		return &exitError{exitLost, fmt.Errorf("stopped the command (%w), so %q is abandoned; %s", r.end.Stopped, r.key, abandonedHelp)}
	case killed(r.end.Status):
		return &exitError{r.end.Status, fmt.Errorf("the command was killed, so %q is abandoned; %s", r.key, abandonedHelp)}
	case errors.Is(err, once.ErrUnknownOutcome):
		return &exitError{exitLost, fmt.Errorf("the command exited with status %d, but the store may not know, so %q may be abandoned: %w",
			r.end.Status, r.key, err)}
	case err != nil:
		return err
	case !result.Stored:
		r.notice("%q is done, but its output is over %d bytes, so duplicates won't get it", r.key, once.MaxResult)
	}
	return outputError(r.output.err)
}

// notRun explains why there is neither a run nor a replay.
func (r *onceRun) notRun(err error) error {
	if exit, ok := errors.AsType[*exitError](err); ok {
		return exit
	}
	if e, ok := errors.AsType[*once.AbandonedError](err); ok {
		return &exitError{exitLost, fmt.Errorf("%q is abandoned: the command that %s started at %s never finished; %s",
			r.key, cell(e.Owner), e.Started.Format(time.RFC3339), abandonedHelp)}
	}
	switch {
	case errors.Is(err, once.ErrMismatch):
		return &exitError{exitMismatch, fmt.Errorf("%q was used with another --payload", r.key)}
	case errors.Is(err, once.ErrNoResult):
		return &exitError{exitNoOutput, fmt.Errorf("%q is done already, but its output was over %d bytes and wasn't kept; "+
			"if nothing reads it, have the command write it to a file or to stderr", r.key, once.MaxResult)}
	}
	return r.notAcquired(err, &r.flags.runFlags, r.line)
}

// replay heeds signals while a slow reader holds up the output.
func (r *onceRun) replay(ctx context.Context, output []byte) error {
	written := make(chan error, 1)
	go func() {
		_, err := os.Stdout.Write(output)
		written <- err
	}()
	var err error
	signalled := r.job.Await(ctx, func(ctx context.Context) {
		select {
		case err = <-written:
		case <-ctx.Done():
		}
	})
	if signalled != 0 {
		return &exitError{status: signalled}
	}
	return outputError(err)
}
