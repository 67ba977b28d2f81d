package doctor

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"time"

	"github.com/turnlock/turnlock"
	"github.com/turnlock/turnlock/stores"
)

var errNoExclusion = fmt.Errorf("%w: two clients were granted the same lock, or tokens didn't rise; "+
	"make sure that every connection reaches the same data, with no load balancer over independent servers", turnlock.ErrUnsafe)

// try passes a real lock from one client to another.
func (r *Report) try(ctx context.Context, k kind, first *turnlock.Client, url string) {
	ctx, cancel := context.WithTimeout(ctx, stageTimeout)
	defer cancel()
	var took time.Duration
	second, err := stores.Open(ctx, url)
	if err == nil {
		defer second.Close()
		took, err = handOver(ctx, first, second, "turnlock-doctor/"+rand.Text())
	}
	if err != nil {
		r.add(explain("lock", k.write, k, err))
		return
	}
	r.check("lock").ok("took a lock in %v, listed it, kept a second client waiting, passed it on and freed it", took.Round(100*time.Microsecond))
}

// handOver returns how long the first grant took.
func handOver(ctx context.Context, first, second *turnlock.Client, name string) (time.Duration, error) {
	began := time.Now()
	held, err := first.TryLock(ctx, name)
	took := time.Since(began)
	if err != nil {
		return 0, fmt.Errorf("taking a lock: %w", err)
	}
	defer func() { _ = held.Unlock(ctx) }()
	if _, err := first.List(ctx, name); err != nil {
		return 0, fmt.Errorf("listing locks: %w", err)
	}

	waiting, giveUp := context.WithCancelCause(ctx)
	defer giveUp(nil)
	waited := false
	next, err := second.Lock(waiting, name, turnlock.OnWait(func(turnlock.Position) {
		waited = true
		if err := held.Unlock(ctx); err != nil {
			giveUp(err)
		}
	}))
	if err != nil {
		return 0, fmt.Errorf("passing a lock on: %w", err)
	}
	if err = next.Unlock(ctx); !waited || next.Token() <= held.Token() {
		return 0, errNoExclusion
	}
	if err := errors.Join(err, held.Unlock(ctx)); err != nil {
		return 0, fmt.Errorf("freeing a lock: %w", err)
	}
	return took, nil
}
