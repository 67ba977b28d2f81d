package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/turnlock/turnlock"
	"github.com/turnlock/turnlock/internal/supervise"
	"github.com/turnlock/turnlock/stores"
)

const (
	// firstAnswer is how long a shorter --wait still allows for the store's
	// first answer, so that `-w 0.01` gets a lock that is free.
	firstAnswer = time.Second
	// releaseTimeout bounds the wait to release; the lease expires in any case.
	releaseTimeout = 5 * time.Second
)

// prepare makes the command ready to start. stdout may be nil.
func (a *app) prepare(f *runFlags, name string, argv []string, stdout *os.File) (*supervise.Job, error) {
	job, err := supervise.Prepare(supervise.Command{
		Args:    argv,
		Stdout:  stdout,
		MaxHold: time.Duration(f.maxHold),
		OnLinger: func() {
			a.notice("%s has exited; holding %q until its background processes end", cell(argv[0]), name)
		},
	})
	if _, unstartable := errors.AsType[*supervise.StartError](err); unstartable && strings.ContainsAny(argv[0], " ;|&") {
		err = fmt.Errorf("%w; for a line of shell, put sh -c before it", err)
	}
	if err != nil {
		return nil, jobError(err)
	}
	a.job = job
	return job, nil
}

func (a *app) run(cmd *cobra.Command, f *runFlags, name string, argv []string) error {
	job, err := a.prepare(f, name, argv, nil)
	if err != nil {
		return err
	}
	address, err := a.storeURL(cmd)
	if err != nil {
		return err
	}

	var (
		client *turnlock.Client
		lease  *turnlock.Lease
	)
	line := a.newWaitLine(name)
	signalled := job.Await(cmd.Context(), func(ctx context.Context) {
		client, lease, err = f.take(ctx, address, line)
	})
	if client != nil {
		defer client.Close()
	}
	switch {
	case signalled != 0:
		if lease != nil {
			_ = release(lease)
		}
		return &exitError{status: signalled}
	case err != nil:
		return a.notAcquired(err, f, line)
	}

	result, err := job.Run(lease, childEnv(name, lease.Token())...)
	released := release(lease)
	switch {
	case err != nil:
		return jobError(err)
	case errors.Is(result.Stopped, turnlock.ErrLost):
		return &exitError{exitLost, fmt.Errorf("stopped the command: %w", result.Stopped)}
	case result.Stopped != nil:
		return &exitError{exitLost, fmt.Errorf("stopped the command that held %q: %w", name, result.Stopped)}
	case errors.Is(released, turnlock.ErrLost):
		released = fmt.Errorf("the command exited with status %d, but: %w", result.Status, released)
	}
	return finish(lease, released, result.Status)
}

// finish ends with status, unless the release has shown that the lease was lost.
func finish(lease *turnlock.Lease, released error, status int) error {
	switch {
	case errors.Is(released, turnlock.ErrLost):
		return &exitError{exitLost, released}
	case released != nil:
		say("could not release %q, which stays held until its lease ends: %v", lease.Name(), released)
	}
	return &exitError{status: status}
}

func jobError(err error) error {
	if start, ok := errors.AsType[*supervise.StartError](err); ok {
		return &exitError{start.Status, err}
	}
	return &exitError{exitSystem, err}
}

func open(ctx context.Context, address string) (*turnlock.Client, error) {
	ctx, cancel := context.WithTimeout(ctx, storeTimeout)
	defer cancel()
	return stores.Open(ctx, address)
}

func release(lease *turnlock.Lease) error {
	ctx, cancel := context.WithTimeout(context.Background(), releaseTimeout)
	defer cancel()
	return lease.Unlock(ctx)
}

// bound ends ctx when the wait is over.
func (f *runFlags) bound(ctx context.Context, line *waitLine) (context.Context, context.CancelFunc) {
	wait := time.Duration(f.wait)
	switch {
	case f.nonblock:
		return context.WithTimeout(ctx, storeTimeout)
	case wait == 0:
		return context.WithCancel(ctx)
	}
	ctx, cancel := context.WithTimeout(ctx, max(wait, firstAnswer))
	timer := time.AfterFunc(wait, func() {
		select {
		case <-line.queued:
			cancel()
		case <-ctx.Done():
		}
	})
	return ctx, func() { timer.Stop(); cancel() }
}

// leaseOptions leaves --max-hold to the supervisor. The library's would free the
// lock soon after that time, while the command may still be stopping.
func (f *runFlags) leaseOptions(onWait func(turnlock.Position)) []turnlock.Option {
	options := []turnlock.Option{turnlock.OnWait(onWait)}
	if f.ttlGiven { // the client's default fits a store with shorter leases
		options = append(options, turnlock.TTL(time.Duration(f.ttl)))
	}
	if f.nonblock {
		options = append(options, turnlock.NoWait())
	}
	if f.shared {
		options = append(options, turnlock.Shared())
	}
	if f.minHold > 0 {
		options = append(options, turnlock.MinHold(time.Duration(f.minHold)))
	}
	return options
}

// take opens the store and waits for the lock. The caller must close a client that isn't nil.
func (f *runFlags) take(ctx context.Context, address string, line *waitLine) (client *turnlock.Client, lease *turnlock.Lease, err error) {
	ctx, cancel := f.bound(ctx, line)
	defer cancel()
	if client, err = open(ctx, address); err != nil {
		return nil, nil, err
	}
	if err = refuseNested(ctx, client, line.name); err != nil {
		return client, nil, err
	}
	if options := f.leaseOptions(line.update); f.limit > 0 {
		lease, err = client.Semaphore(line.name, f.limit).Acquire(ctx, 1, options...)
	} else {
		lease, err = client.Lock(ctx, line.name, options...)
	}
	return client, lease, err
}

// notAcquired explains why there is no lease. It says "busy" only if the store
// did: with `-E 0`, an outage taken for a conflict would pass for success.
func (a *app) notAcquired(err error, f *runFlags, line *waitLine) error {
	if _, ok := errors.AsType[*exitError](err); ok {
		return err
	}
	if busy, ok := errors.AsType[*turnlock.BusyError](err); ok {
		a.notice("%q is %s", line.name, heldBy(busy.Holders))
		return &exitError{status: f.conflictStatus}
	}
	if errors.Is(err, turnlock.ErrUnavailable) || !errors.Is(err, context.Canceled) && !errors.Is(err, context.DeadlineExceeded) {
		return storeError(err)
	}
	if holders, queued := line.seen(); queued {
		a.notice("gave up after %s: %q is %s", &f.wait, line.name, heldBy(holders))
		return &exitError{status: f.conflictStatus}
	}
	return storeError(errors.New("the store did not answer in time"))
}
