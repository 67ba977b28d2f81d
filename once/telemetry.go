package once

import (
	"context"
	"errors"

	"github.com/turnlock/turnlock"
	"github.com/turnlock/turnlock/internal/observe"
	"github.com/turnlock/turnlock/internal/outcome"
)

var classify = outcome.By(
	// A wait that an outage cut short may match ErrInProgress too.
	outcome.Rule{Err: turnlock.ErrUnavailable, Outcome: observe.Unavailable},
	outcome.Rule{Err: ErrInProgress, Outcome: observe.InProgress},
	outcome.Rule{Err: ErrMismatch, Outcome: observe.Mismatch},
)

// watched is [call.do], reported to the client's telemetry.
func (c *call[T]) watched(ctx context.Context, client *turnlock.Client, fn Func[T], recovery RecoverFunc[T]) (Result[T], error) {
	watch := observe.NewScope(client.Telemetry(), observe.Labels{Namespace: client.Namespace()}, classify)
	if watch == nil {
		return c.do(ctx, client, fn, recovery)
	}
	ctx, report := watch.Start(ctx, observe.Once, "", c.name)
	defer report.End()
	result, err := c.do(ctx, client, fn, recovery)
	switch {
	case errors.Is(err, ErrUnknownOutcome):
		report.Set(observe.Unknown)
		watch.Logger().ErrorContext(ctx, "once: the outcome of a request is unknown", "namespace", client.Namespace(), "name", c.name)
	case result.Replayed:
		report.Set(observe.Replayed)
	case isFinal(err):
		report.Set(observe.Declined)
	default:
		report.Set(classify(err))
	}
	return result, err
}
