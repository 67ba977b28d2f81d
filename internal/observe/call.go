package observe

import (
	"context"
	"log/slog"
	"time"
)

// Call is a piece of work that gets a span and a duration. Nil reports nothing. It is for one
// goroutine at a time.
type Call struct {
	scope     *Scope
	ctx       context.Context
	kind      *Kind
	operation string
	span      Span
	began     time.Time
	outcome   Outcome
	details   []slog.Attr
}

// Start begins a call on a subject, such as a lock's name or a document's id, which only the
// span gets. Defer [Call.End], and set the outcome before returning: a call that has none
// ended in a panic.
func (s *Scope) Start(ctx context.Context, k *Kind, operation, subject string) (context.Context, *Call) {
	if s == nil {
		return ctx, nil
	}
	return s.start(ctx, k, operation, subject)
}

func (s *Scope) start(ctx context.Context, k *Kind, operation, subject string) (context.Context, *Call) {
	c := &Call{scope: s, kind: k, operation: operation, began: time.Now(), outcome: Panic}
	name := k.span
	if operation != "" {
		name += " " + operation
	}
	c.ctx, c.span = s.t.backend.Start(ctx, name, k.root)
	if subject != "" {
		c.Text(k.subject, subject)
	}
	return c.ctx, c
}

// Text adds an attribute to the span.
func (c *Call) Text(key, value string) {
	if c != nil && c.span != nil {
		c.details = append(c.details, slog.String(key, hidePasswords(value)))
	}
}

// Number adds an attribute to the span.
func (c *Call) Number(key string, value int64) {
	if c != nil && c.span != nil {
		c.details = append(c.details, slog.Int64(key, value))
	}
}

// Set sets the outcome.
func (c *Call) Set(o Outcome) {
	if c != nil {
		c.outcome = o
	}
}

// Result sets the outcome from an error, and returns that error. Its text goes nowhere, since
// a callback may have put anything in it.
func (c *Call) Result(err error) error {
	if c != nil {
		c.outcome = c.scope.classify(err)
	}
	return err
}

// Refusal is [Call.Result] for an error with which a guard or a callback turned the call down.
// One that has no name is then no fault.
func (c *Call) Refusal(err error) error {
	if c.Result(err) != nil && c != nil && c.outcome == Failed {
		c.outcome = Declined
	}
	return err
}

// Answer is [Call.Refusal] for a call that may have been a repeat of an earlier one.
func (c *Call) Answer(replayed bool, err error) error {
	if replayed {
		c.Set(Replayed)
		return err
	}
	return c.Refusal(err)
}

// End reports the call.
func (c *Call) End() {
	if c != nil {
		c.EndAt(time.Now())
	}
}

// EndAt reports a call that ended earlier. The call must not be nil.
func (c *Call) EndAt(at time.Time) {
	t, labels := c.scope.t, c.scope.with(c.operation, c.outcome)
	t.backend.Measure(c.ctx, c.kind.duration, at.Sub(c.began).Seconds(), labels)
	switch {
	case c.span == nil:
	case c.kind.leased:
		t.spans.post(func() { c.span.End(at, labels, c.details) })
	default:
		c.span.End(at, labels, c.details)
	}
}
