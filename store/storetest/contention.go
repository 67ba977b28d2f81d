package storetest

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/turnlock/turnlock"
)

// contention tests many callers at once.
type contention struct{ *env }

// race runs rounds of fn on each of n goroutines, with seeded randomness.
func (e *env) race(n, rounds int, fn func(worker int, random *rand.Rand) error) {
	e.t.Helper()
	var workers errgroup.Group
	for worker := range n {
		random := rand.New(rand.NewPCG(1, uint64(worker)))
		workers.Go(func() error {
			for range rounds {
				if err := fn(worker, random); err != nil {
					return err
				}
			}
			return nil
		})
	}
	require.NoError(e.t, workers.Wait())
}

// resource is what a lock guards. It notices too many users, and tokens that fall.
type resource struct {
	limit int

	mu                     sync.Mutex
	load                   int
	lastToken, writerToken int64
}

// use holds the resource for a moment. A writer weighs the whole limit.
func (r *resource) use(weight int, token int64) error {
	r.mu.Lock()
	r.load += weight
	load, floor := r.load, r.writerToken
	if weight == r.limit {
		floor, r.writerToken = r.lastToken, token
	}
	r.lastToken = max(r.lastToken, token)
	r.mu.Unlock()

	time.Sleep(200 * time.Microsecond) // the work
	r.mu.Lock()
	defer r.mu.Unlock()
	r.load -= weight
	switch {
	case load > r.limit:
		return fmt.Errorf("holders overlap: they weigh %d and the limit is %d", load, r.limit)
	case token <= floor:
		return fmt.Errorf("token %d came after %d", token, floor)
	}
	return nil
}

func (r *resource) user(weight int) func(context.Context, *turnlock.Lease) error {
	return func(_ context.Context, l *turnlock.Lease) error { return r.use(weight, l.Token()) }
}

func (e contention) GoroutinesOfOneClientNeverOverlap(*testing.T) {
	c, r := e.client(), resource{limit: 1}
	e.race(50, 4, func(int, *rand.Rand) error { return c.WithLock(e.ctx, "name", r.user(1)) })
}

func (e contention) ReadersAndWritersOfManyClientsNeverOverlap(*testing.T) {
	clients, r := e.clients(4), resource{limit: 1000}
	e.race(16, 10, func(worker int, random *rand.Rand) error {
		if random.IntN(3) == 0 {
			return clients[worker%4].WithLock(e.ctx, "name", r.user(r.limit))
		}
		return clients[worker%4].WithLock(e.ctx, "name", r.user(1), turnlock.Shared())
	})
}

func (e contention) SemaphoreNeverExceedsItsLimit(*testing.T) {
	clients, r := e.clients(4), resource{limit: 5}
	e.race(12, 10, func(worker int, random *rand.Rand) error {
		weight := 1 + random.IntN(r.limit)
		return clients[worker%4].Semaphore("name", r.limit).With(e.ctx, weight, r.user(weight))
	})
}

func (e contention) LockAllInOppositeOrdersNeverDeadlocks(*testing.T) {
	clients, r := e.clients(2), resource{limit: 1}
	orders := [][]string{{"a", "b"}, {"b", "a"}, {"b", "a", "b"}}
	e.race(6, 8, func(worker int, _ *rand.Rand) error {
		group, err := clients[worker%2].LockAll(e.ctx, orders[worker%3])
		if err != nil {
			return err
		}
		return errors.Join(r.use(1, group.Lease("b").Token()), group.Unlock(e.ctx))
	})
}

func (e contention) CancellingAtRandomLeavesNothingHeld(t *testing.T) {
	clients := e.clients(2)
	var grants, cancellations atomic.Int64
	// Each deadline follows the last, so two calls in three are cancelled on a store of any speed.
	var limits [20]time.Duration
	e.race(len(limits), 80, func(worker int, random *rand.Rand) error {
		limit := &limits[worker]
		*limit = max(*limit, time.Microsecond)
		ctx, cancel := context.WithTimeout(e.ctx, time.Duration(random.Int64N(int64(*limit))))
		defer cancel()
		l, err := clients[worker%2].Lock(ctx, fmt.Sprint(random.IntN(10)), modes[random.IntN(2)].options()...)
		if errors.Is(err, context.DeadlineExceeded) {
			cancellations.Add(1)
			*limit *= 2
			return nil
		} else if err != nil {
			return err
		}
		grants.Add(1)
		*limit /= 4
		return l.Unlock(e.ctx)
	})
	require.Positive(t, grants.Load())
	require.GreaterOrEqual(t, cancellations.Load(), int64(1000))
	for name := range 10 {
		e.untilQueue(clients[0], fmt.Sprint(name), 0, 0)
	}
}

func (e contention) RacingClaimsRunOnce(t *testing.T) {
	clients := e.clients(4)
	var runs [10]atomic.Int64
	e.race(16, 1, func(worker int, _ *rand.Rand) error {
		for i := range runs {
			claim, v, err := clients[worker%4].Claim(e.ctx, fmt.Sprint(i), mark("request"))
			if claim != nil {
				runs[i].Add(1)
				err = claim.Finish(e.ctx, []byte("result"), time.Hour)
			} else if err == nil && string(v.Data) != "result" {
				err = fmt.Errorf("a duplicate got %q", v.Data)
			}
			if err != nil {
				return err
			}
		}
		return nil
	})
	for i := range runs {
		require.EqualValues(t, 1, runs[i].Load())
	}
}
