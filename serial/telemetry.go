package serial

import (
	"context"
	_ "embed"
	"runtime"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/turnlock/turnlock/internal/observe"
	ending "github.com/turnlock/turnlock/internal/outcome"
)

// pollTimeout bounds how long a silent Redis holds up a collection of metrics.
const pollTimeout = time.Second

var (
	//go:embed oldest.lua
	oldestSource string
	oldestScript = redis.NewScript(oldestSource)

	outcomeOf = ending.By(ending.Rule{Err: ErrRejected, Outcome: observe.Declined})

	statusOutcomes = [...]observe.Outcome{
		statusApplied: observe.OK, statusRejected: observe.Declined, statusFailed: observe.Failed,
		statusNotFound: observe.NotFound, statusUnknown: observe.Unknown,
	}
)

// pollBacklog reports the backlog for as long as q is in use. Senders do it too, since the
// backlog matters most when no worker is running.
func (q *Queue[T, R]) pollBacklog() {
	if q.watch == nil {
		return
	}
	// The callback keeps only the inner queue alive.
	inner := q.queue
	stop := q.watch.Poll([]*observe.Metric{observe.QueuePending, observe.QueueDead, observe.QueueOldest}, inner.backlog)
	runtime.AddCleanup(q, func(stop func()) { go stop() }, stop) // stop waits for a collection
}

// backlog returns nil if Redis doesn't answer in time. The caller's client may not heed a
// deadline, so the calls have a goroutine of their own.
func (q *queue) backlog(ctx context.Context) []float64 {
	ctx, cancel := context.WithTimeout(ctx, pollTimeout)
	defer cancel()
	answer := make(chan []float64, 1)
	go func() {
		defer close(answer)
		stats, err := q.stats(ctx)
		if err != nil {
			return
		}
		partitions := make([]string, q.opts.Partitions)
		for n := range partitions {
			partitions[n] = q.keys.partition(n)
		}
		if millis, err := oldestScript.Run(ctx, q.client, partitions).Int64(); err == nil {
			answer <- []float64{float64(stats.Pending), float64(stats.Dead), float64(millis) / 1000}
		}
	}()
	select {
	case values := <-answer:
		return values
	case <-ctx.Done():
		return nil
	}
}

// startCall begins the report of a call that adds a task.
func (q *queue) startCall(ctx context.Context, operation string, id any) (context.Context, *observe.Call) {
	if q.watch == nil {
		return ctx, nil
	}
	key, _ := q.docs.Key(id) // the call itself returns the error
	return q.watch.Start(ctx, observe.Submit, operation, string(key))
}

// reportLag is for tasks that have just left the stream. A position starts with Redis's time.
func (q *queue) reportLag(ctx context.Context, outcomes []outcome) {
	if q.watch == nil {
		return
	}
	now := time.Now()
	for _, o := range outcomes {
		if int(o.status) < len(statusOutcomes) { // a copy is not a task of its own
			q.watch.Measure(ctx, observe.QueueLag, max(now.Sub(time.UnixMilli(o.at.millis())).Seconds(), 0), "", statusOutcomes[o.status])
		}
	}
}
