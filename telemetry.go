package turnlock

import (
	"context"
	"errors"
	"time"

	"github.com/turnlock/turnlock/internal/engine"
	"github.com/turnlock/turnlock/internal/observe"
	"github.com/turnlock/turnlock/internal/turn"
)

// Telemetry is where metrics, spans and log records go. Get one from
// [github.com/turnlock/turnlock/telemetry.New]. Nil turns them off, at no cost.
//
// Its one method, Flush(ctx) error, waits for the reports that are made in the background.
type Telemetry = observe.Telemetry

const (
	// flushWait bounds how long Close waits for a slow log handler or exporter.
	flushWait = 2 * time.Second
	// warnEvery spaces out a client's warnings during an outage.
	warnEvery = 5 * time.Second
)

// Telemetry returns that of the client's [Config], which may be nil.
func (c *Client) Telemetry() *Telemetry { return c.watch.Telemetry() }

// Namespace returns that of the client's [Config].
func (c *Client) Namespace() string { return c.namespace }

func (c *Client) startReporting(t *Telemetry) {
	if c.watch = observe.NewScope(t, observe.Labels{Namespace: c.namespace}, nil); c.watch == nil {
		return
	}
	// A series that starts at 1 shows no increase, so an alert would miss the first loss.
	ctx := context.Background()
	c.watch.Measure(ctx, observe.RenewalFailures, 0, "", "")
	for _, o := range []observe.Outcome{observe.Expired, observe.Vanished, observe.Revoked, observe.MaxHold, observe.Closed} {
		c.watch.Measure(ctx, observe.LockLost, 0, "", o)
	}
	trips := &tripReporter{watch: c.watch, namespace: c.namespace}
	c.engine.OnTrip(func(t engine.Trip) { c.watch.Later(func() { trips.report(t) }) })
}

func (c *Client) shutDown() error {
	err := c.engine.Close()
	if c.watch != nil {
		ctx, cancel := context.WithTimeout(context.Background(), flushWait)
		defer cancel()
		_ = c.Telemetry().Flush(ctx) // they go on in the background
	}
	return err
}

// take waits for a turn. It returns the context that the lease takes its values from, which is
// ctx or a child of it with the hold's span.
func (c *Client) take(ctx context.Context, name, key string, spec turn.Spec, r *request) (context.Context, *engine.Hold, turn.Outcome) {
	if c.watch == nil {
		h, o := c.engine.Acquire(ctx, key, spec, r.reporter(name))
		return ctx, h, o
	}
	mode := modeOf(spec.Weight, spec.Capacity).String()
	if spec.Mark != nil {
		mode = "once"
	}
	watch := c.watch.Lock(name, mode)
	_, wait := watch.Start(ctx, observe.Wait, "", name)
	defer wait.End()
	watch.Measure(ctx, observe.LockWaiting, 1, "", "")
	defer watch.Measure(ctx, observe.LockWaiting, -1, "", "")

	h, o := c.engine.Acquire(ctx, key, spec, r.reporter(name))
	switch {
	case h != nil:
		wait.Set(observe.OK)
		ctx = c.watchHold(ctx, watch, name, h)
	case o.Reason != turn.OK:
		wait.Set(outcomes[o.Reason])
	case errors.Is(ctx.Err(), context.DeadlineExceeded):
		wait.Set(observe.Timeout)
	default:
		wait.Set(observe.Canceled)
	}
	return ctx, h, o
}

// watchHold reports a hold when it ends, whether or not its holder ever looks. All that this
// takes is in a listener, so a lease is no larger for it when telemetry is off.
func (c *Client) watchHold(ctx context.Context, watch *observe.Scope, name string, h *engine.Hold) context.Context {
	ctx, hold := watch.Start(ctx, observe.Hold, "", name)
	hold.Number("turnlock.token", h.Token)
	watch.Measure(ctx, observe.LockHeld, 1, "", "")
	ended := engine.Listener(func(o turn.Outcome) {
		at := time.Now()
		watch.Later(func() {
			hold.Set(outcomes[o.Reason])
			hold.EndAt(at)
			watch.Measure(ctx, observe.LockHeld, -1, "", "")
			if o.Reason != turn.OK {
				c.watch.Measure(ctx, observe.LockLost, 1, "", outcomes[o.Reason])
				watch.Logger().WarnContext(ctx, "turnlock: lease lost",
					"namespace", c.namespace, "name", name, "token", h.Token, "error", cause(o))
			}
		})
	})
	h.Listen(&ended)
	return ctx
}

var outcomes = [...]observe.Outcome{
	turn.OK: observe.OK, turn.Busy: observe.Busy, turn.Full: observe.Full, turn.Settled: observe.Settled,
	turn.Unavailable: observe.Unavailable, turn.Refused: observe.Refused, turn.Expired: observe.Expired,
	turn.Vanished: observe.Vanished, turn.Revoked: observe.Revoked, turn.Overheld: observe.MaxHold, turn.Closed: observe.Closed,
}

// tripReporter reports a client's calls to its store, one at a time.
type tripReporter struct {
	watch     *observe.Scope
	namespace string

	failing  bool // the last call failed
	warned   bool // and no success has been logged since
	warnedAt time.Time
}

func (r *tripReporter) report(t engine.Trip) {
	ctx, operation, outcome := context.Background(), "write", observe.OK
	if t.Read {
		operation = "read"
	}
	if errors.Is(t.Err, ErrRefused) {
		outcome = observe.Refused
	} else if t.Err != nil {
		outcome = observe.Unavailable
	}
	r.watch.Measure(ctx, observe.StoreDuration, t.Took.Seconds(), operation, outcome)
	r.watch.Measure(ctx, observe.StoreBatch, float64(t.Keys), operation, "")
	if t.Retried > 0 {
		r.watch.Measure(ctx, observe.StoreRetries, float64(t.Retried), "", "")
	}
	if t.Unrenewed > 0 {
		r.watch.Measure(ctx, observe.RenewalFailures, float64(t.Unrenewed), "", "")
	}

	// One failure that puts no lease at risk is routine: a lone caller's first try is cut short.
	switch {
	case t.Err == nil && r.warned && !t.Read:
		r.warned = false
		r.watch.Logger().Info("turnlock: the store is answering again", "namespace", r.namespace)
	case t.Err != nil && (r.failing || t.Unrenewed > 0) && time.Since(r.warnedAt) >= warnEvery:
		r.warned, r.warnedAt = true, time.Now()
		r.watch.Logger().Warn("turnlock: calls to the store are failing",
			"namespace", r.namespace, "renewals", t.Unrenewed, "error", t.Err)
	}
	if t.Err != nil || !t.Read {
		r.failing = t.Err != nil
	}
}
