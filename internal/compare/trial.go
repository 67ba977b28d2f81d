package compare

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/turnlock/turnlock"
	"github.com/turnlock/turnlock/internal/baseline"
	"github.com/turnlock/turnlock/internal/load"
)

const (
	// plenty is a stock that no timed round exhausts, and that a float64 holds exactly.
	plenty = int64(1) << 36
	// LastUnits is the stock of the item that all callers rush for after the timed round.
	LastUnits = 100
	// rushLimit ends a rush that doesn't sell out, as when stale writes keep restoring the stock.
	rushLimit     = 10 * time.Second
	longestWarmUp = 2 * time.Second
)

// A trial measures one strategy.
type trial struct {
	*run
	shop shop
	strategy
	place  Progress
	opened closers
	sells  []sellFunc // by client
	// fail ends the trial with an error from outside a sale.
	fail context.CancelCauseFunc

	// Each round starts these at zero.
	sales, attempts, gaveUp atomic.Int64
}

// attempt is [product.sell] for a strategy that may run it again.
func (t *trial) attempt(p *product) error {
	t.attempts.Add(1)
	return p.sell()
}

// background runs f until the trial ends.
func (t *trial) background(f func(context.Context) error) {
	ctx, cancel := context.WithCancel(t.work)
	var running sync.WaitGroup
	running.Go(func() {
		if err := f(ctx); err != nil {
			t.fail(err)
		}
	})
	t.opened.add(func() error { cancel(); running.Wait(); return nil })
}

func (t *trial) measure(ctx context.Context) (Result, error) {
	ctx, t.fail = context.WithCancelCause(ctx)
	defer t.fail(nil)
	defer t.opened.close()
	if t.shelf == nil {
		t.shelf = t.shop
	}
	items, last := make([]string, t.Items), t.strategy.name+"-last"
	for i := range items {
		items[i] = t.strategy.name + "-" + strconv.Itoa(i)
	}
	result := Result{Strategy: t.strategy.name, How: t.how, Safe: t.reach != Nothing, reach: t.reach}
	t.tell(Preparing, 0)
	err := t.step(func(ctx context.Context) error { return t.prepare(ctx, items, last) })
	if err == nil {
		err = t.time(ctx, items, &result)
	}
	if err == nil {
		err = t.rush(ctx, last, &result)
	}
	return result, err
}

func (t *trial) prepare(ctx context.Context, items []string, last string) error {
	if err := t.shelf.fill(ctx, items, plenty); err != nil {
		return err
	}
	if err := t.shelf.fill(ctx, []string{last}, LastUnits); err != nil {
		return err
	}
	for client := range t.Clients {
		sell, err := t.open(ctx, t, client)
		if err != nil {
			return err
		}
		t.sells = append(t.sells, sell)
	}
	return nil
}

// time sells from a stock that never runs out, and then checks that every sale left it.
func (t *trial) time(ctx context.Context, items []string, result *Result) error {
	waits := new(histogram)
	sell := func(ctx context.Context, client int) error {
		began := time.Now()
		err := t.sell(ctx, client, items[rand.N(len(items))])
		waits.add(time.Since(began))
		return err
	}
	if _, err := t.round(ctx, WarmingUp, min(t.Duration/4, longestWarmUp), sell); err != nil {
		return err
	}
	warmUp := t.sales.Load()
	waits = new(histogram)
	before := t.shop.conflicts(ctx)
	perSecond, err := t.round(ctx, Timing, t.Duration, sell)
	if err != nil {
		return err
	}
	after := t.shop.conflicts(ctx)

	result.PerSecond, result.Sales, result.GaveUp = perSecond, t.sales.Load(), t.gaveUp.Load()
	result.P50, result.P99 = milliseconds(waits.quantile(0.5)), milliseconds(waits.quantile(0.99))
	if !t.opaque {
		refused := after.refused - before.refused
		result.Conflicts = new(refused)
		if before.internal != nil && after.internal != nil {
			result.ServerConflicts = new(max(*after.internal-*before.internal, 0)) // less after a failover
			*result.Conflicts += *result.ServerConflicts
		}
		// Without a callback to count, there is no telling how many sales a refused write held.
		if attempts := t.attempts.Load(); attempts > 0 || refused == 0 {
			result.Retries = new(max(attempts-result.Sales, 0))
		}
	}
	return t.step(func(ctx context.Context) error {
		left, err := t.shelf.left(ctx, items)
		result.LostUpdates = warmUp + result.Sales - (plenty*int64(len(items)) - left)
		return err
	})
}

// rush has every caller buy one item until it is sold out, and record an order for each unit.
func (t *trial) rush(ctx context.Context, item string, result *Result) error {
	_, err := t.round(ctx, Rushing, rushLimit, func(ctx context.Context, client int) error {
		err := t.sell(ctx, client, item)
		if errors.Is(err, baseline.ErrSoldOut) {
			return load.ErrDone
		} else if err != nil {
			return err
		}
		return t.shop.order(ctx, client, item)
	})
	if err != nil {
		return err
	}
	result.GaveUp += t.gaveUp.Load()
	return t.step(func(ctx context.Context) (err error) {
		if result.Orders, err = t.shop.orders(ctx, item); err == nil {
			result.Left, err = t.shelf.left(ctx, []string{item})
		}
		// Units still on the shelf are promised too, and a negative stock excuses no order.
		result.Oversold = max(result.Orders+max(result.Left, 0)-LastUnits, 0)
		return err
	})
}

// sell calls again if the strategy gives up among conflicts, as its caller would have to.
func (t *trial) sell(ctx context.Context, client int, item string) error {
	for {
		err := t.sells[client](ctx, item)
		if err == nil {
			t.sales.Add(1)
		}
		if !errors.Is(err, turnlock.ErrConflict) || errors.Is(err, turnlock.ErrUnknownOutcome) || ctx.Err() != nil {
			return err
		}
		t.gaveUp.Add(1)
	}
}

// round has all callers repeat op for d. After an error, or once ctx ends, they start no more,
// and the calls under way get a [grace] to finish.
func (t *trial) round(ctx context.Context, step Step, d time.Duration, op func(ctx context.Context, client int) error) (float64, error) {
	t.sales.Store(0)
	t.attempts.Store(0)
	t.gaveUp.Store(0)
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	work, abandon := outlasting(ctx)
	defer abandon()
	t.tell(step, 0)
	var ticking sync.WaitGroup
	ticking.Go(func() { t.tick(work, step, d) })

	perSecond, err := load.Repeat(work, d, t.callers(), func(work context.Context, caller, _ int) error {
		if ctx.Err() != nil {
			return load.ErrDone
		}
		err := op(work, caller%t.Clients)
		if err != nil && !errors.Is(err, load.ErrDone) && work.Err() == nil {
			stop(err)
			return load.ErrDone
		}
		return err
	})
	abandon()
	ticking.Wait()
	if ctx.Err() != nil {
		err = context.Cause(ctx)
	}
	if err != nil {
		return 0, fmt.Errorf("%s: %w", step, err)
	}
	return perSecond, nil
}

func (t *trial) tick(ctx context.Context, step Step, d time.Duration) {
	ticker := time.NewTicker(200 * time.Millisecond)
	defer ticker.Stop()
	for began := time.Now(); ; {
		select {
		case <-ticker.C:
			t.tell(step, min(float64(time.Since(began))/float64(d), 1))
		case <-ctx.Done():
			return
		}
	}
}

func (t *trial) tell(step Step, part float64) {
	p := t.place
	p.Step, p.Part, p.Sales = step, part, t.sales.Load()
	t.Progress(p)
}

// outlasting returns a context that ends a [grace] after ctx.
func outlasting(ctx context.Context) (context.Context, context.CancelFunc) {
	work, cancel := context.WithCancel(context.WithoutCancel(ctx))
	stop := context.AfterFunc(ctx, func() { time.AfterFunc(grace, cancel) })
	return work, func() { stop(); cancel() }
}
