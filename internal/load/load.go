// Package load keeps a number of workers busy for a while, for the benchmarks and for
// `turnlock compare`.
package load

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
)

// DrainTimeout bounds the wait for operations still under way when the time is up.
const DrainTimeout = 20 * time.Second

var (
	// ErrDone ends the worker whose operation returns it, and disturbs no other.
	ErrDone = errors.New("the worker is done")
	// ErrStuck says that [DrainTimeout] has passed.
	ErrStuck = errors.New("an operation was still waiting")
)

// Repeat runs op in a loop on each of the workers for d, with a context that can be
// cancelled, as a real caller's can. n counts a worker's operations. The first error
// cancels the other workers.
//
// It returns how many operations a second ended within d. Those under way at the end are
// left to finish, so that their waits can be measured: an unfair strategy's longest waits
// are those of the callers that it starved until the end.
func Repeat(ctx context.Context, d time.Duration, workers int, op func(ctx context.Context, worker, n int) error) (float64, error) {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	stuck := time.AfterFunc(d+DrainTimeout, func() { cancel(fmt.Errorf("%w %s after the round ended", ErrStuck, DrainTimeout)) })
	defer stuck.Stop()

	var g errgroup.Group
	var finished atomic.Int64
	start := time.Now()
	for worker := range workers {
		g.Go(func() error {
			// A context each, so that workers don't contend for one context's mutex.
			own, release := context.WithCancel(ctx)
			defer release()
			for n := 0; own.Err() == nil; n++ {
				err := op(own, worker, n)
				if err != nil && !errors.Is(err, ErrDone) {
					cancel(err)
					break
				}
				if err != nil || time.Since(start) >= d {
					finished.Add(int64(n))
					return nil
				}
			}
			return context.Cause(ctx)
		})
	}
	err := g.Wait()
	return float64(finished.Load()) / d.Seconds(), err
}
