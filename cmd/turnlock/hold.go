package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/turnlock/turnlock"
	"github.com/turnlock/turnlock/internal/supervise"
)

var errInputClosed = errors.New("standard input was closed")

// signalError is a signal as the cause of a context's end.
type signalError struct{ signal syscall.Signal }

func (e signalError) Error() string { return fmt.Sprintf("turnlock hold got a signal (%v)", e.signal) }

// holdEvent is a line of `hold --json`.
type holdEvent struct {
	Event string `json:"event"`
	Name  string `json:"name"`
	Token int64  `json:"token"`
	// These are set on a loss.
	Reason   string   `json:"reason,omitempty"`
	Message  string   `json:"message,omitempty"`
	TimeLeft *float64 `json:"time_left_seconds,omitempty"`
}

type holdFlags struct {
	runFlags
	json bool
}

func (a *app) holdCommand() *cobra.Command {
	var f holdFlags
	cmd := &cobra.Command{
		Use:   "hold [flags] NAME",
		Short: "Hold a lock for a program in any language, until standard input closes",
		Long: `Wait for the lock NAME, print one line with the fencing token, and keep the lock
until standard input closes. Start it from your program with two pipes. Stop work
at a second line, which says that the lock is being lost, or at the end of the output.

The exit status is 0 if the lock was held to the end, or 64 for bad usage, 69 if the
store is unreachable, 75 if the lock is busy, and 76 if it was lost.
` + durationHelp,
		Example: `  turnlock hold --json -w 10 invoice/42   # from a program
  turnlock hold deploy                    # at a terminal, until Ctrl-D or Ctrl-C`,
		Args:              oneName,
		ValidArgsFunction: a.completeName,
		RunE: func(cmd *cobra.Command, args []string) error {
			if err := f.check(cmd.Flags().Changed); err != nil {
				return err
			}
			if inputIsFile() {
				return errors.New("standard input is a file or the null device, so the lock would be released at once; give it a pipe")
			}
			return a.hold(cmd, &f, args[0])
		},
	}
	cmd.Flags().SortFlags = false
	cmd.Flags().BoolVar(&f.json, "json", false, "print each line as JSON")
	f.addModeFlags(cmd)
	f.addLeaseFlags(cmd)
	cmd.Flags().Var(&f.maxHold, "max-hold", "report the lock lost after this long")
	return cmd
}

func inputIsFile() bool {
	input, err := os.Stdin.Stat()
	return err == nil && (input.Mode().IsRegular() || input.Mode()&os.ModeCharDevice != 0 && !isTerminal(os.Stdin))
}

// holdContexts returns a context that ends with standard input, and a child of it that a signal
// ends too. At a terminal the holder is a person, whose Ctrl-C means the same as Ctrl-D.
func holdContexts(ctx context.Context) (input, undisturbed context.Context) {
	signal.Ignore(syscall.SIGPIPE) // a reader that has left may still be at work
	input, closed := context.WithCancelCause(ctx)
	undisturbed, disturb := context.WithCancelCause(input)
	go func() {
		_, _ = io.Copy(io.Discard, os.Stdin)
		closed(errInputClosed)
	}()
	signals := supervise.Signals()
	go func() {
		sig, _ := (<-signals).(syscall.Signal)
		if isTerminal(os.Stdin) {
			closed(signalError{sig})
		}
		disturb(signalError{sig})
	}()
	return input, undisturbed
}

func (a *app) hold(cmd *cobra.Command, f *holdFlags, name string) error {
	address, err := a.storeURL(cmd)
	if err != nil {
		return err
	}
	input, undisturbed := holdContexts(cmd.Context())
	line := a.newWaitLine(name)
	client, lease, err := f.take(undisturbed, address, line)
	if client != nil {
		defer client.Close()
	}
	if why := context.Cause(undisturbed); why != nil {
		if lease != nil {
			_ = release(lease)
		}
		if sig, ok := errors.AsType[signalError](why); ok {
			return &exitError{status: 128 + int(sig.signal)}
		}
		a.notice("gave up on %q: %v before the grant", name, why)
		return &exitError{status: exitBusy}
	}
	if err != nil {
		return a.notAcquired(err, &f.runFlags, line)
	}

	if err := lease.Err(); err != nil {
		_ = release(lease)
		return &exitError{exitLost, err}
	}
	if err := f.print(holdEvent{Event: "granted", Name: name, Token: lease.Token()}); err != nil {
		_ = release(lease) // nobody knows of the grant
		return &exitError{exitNoOutput, fmt.Errorf("could not report the grant, and released %q: %w", name, err)}
	}
	why := supervise.Watch(undisturbed, lease, time.Duration(f.maxHold))
	if input.Err() != nil {
		return finish(lease, release(lease), 0)
	}
	return f.lose(input, lease, why)
}

// lose tells the holder to stop. Only the end of the input shows that it has, so nothing else
// releases the lock: without that, the lease runs out after this process has gone.
func (f *holdFlags) lose(input context.Context, lease *turnlock.Lease, why error) error {
	left := min(max(time.Until(lease.TrustedUntil()), 0), supervise.Grace).Truncate(time.Millisecond)
	over := time.After(left)
	_ = f.print(holdEvent{ // a reader that has left is no reason to let go
		Event: "lost", Name: lease.Name(), Token: lease.Token(),
		Reason: lossReason(why), Message: plain(why.Error()), TimeLeft: new(left.Seconds()),
	})
	select {
	case <-input.Done():
		_ = release(lease)
	case <-over:
	}
	return &exitError{status: exitLost}
}

func lossReason(why error) string {
	switch {
	case errors.Is(why, turnlock.ErrRevoked):
		return "revoked"
	case errors.Is(why, supervise.ErrExpiring):
		return "expiring"
	case errors.Is(why, supervise.ErrMaxHold):
		return "max-hold"
	case errors.As(why, new(signalError)):
		return "signal"
	}
	return "gone"
}

func (f *holdFlags) print(e holdEvent) (err error) {
	switch {
	case f.json:
		_, err = fmt.Println(jsonText(e, ""))
	case e.TimeLeft == nil:
		_, err = fmt.Println(e.Event, e.Token)
	default:
		_, err = fmt.Printf("%s %s %g %s\n", e.Event, e.Reason, *e.TimeLeft, escape(e.Message))
	}
	return err
}
