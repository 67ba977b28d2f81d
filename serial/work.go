package serial

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"runtime"
	"runtime/debug"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/turnlock/turnlock"
	"github.com/turnlock/turnlock/mongodoc"
)

// The defaults of [WorkOptions].
const (
	DefaultAttempts = 5
	DefaultParallel = 128
	DefaultTimeout  = 30 * time.Second
	DefaultTTL      = 10 * time.Second
)

// balanceEvery is how often a worker looks at who else there is.
const balanceEvery = 500 * time.Millisecond

// Handler applies a task to a document, by changing *doc. After an error or a panic its
// changes are dropped; return [Reject] to refuse a task without retries.
//
// Its changes are stored exactly once, but it may run more often, and a run's changes may be
// dropped. So it should have no other effects. It is called concurrently for different documents.
type Handler[D, T, R any] func(ctx context.Context, doc *D, task T) (R, error)

// WorkOptions sets up [Work]. The zero value is ready to use.
type WorkOptions struct {
	// Attempts is how often a task may fail before it becomes a dead letter. Conflicts and
	// outages don't count. Zero means [DefaultAttempts].
	Attempts int
	// Parallel is how many documents are worked on at once. Zero means [DefaultParallel].
	Parallel int
	// Timeout bounds the context of each call of the handler. Zero means [DefaultTimeout].
	Timeout time.Duration
	// TTL is the length of a partition's lease, and so about how long a dead worker's tasks
	// wait. Zero means [DefaultTTL].
	TTL time.Duration
	// Logger hears of failed attempts and of outages. Nil means the logger of the queue's
	// telemetry, or else [slog.Default].
	Logger *slog.Logger
}

// worker is one call of Work.
type worker struct {
	*queue
	opts  WorkOptions
	locks *turnlock.Client
	// handle runs a task on a draft, and returns its encoded result.
	handle func(context.Context, *mongodoc.Draft, *task) ([]byte, error)
	slots  chan struct{}   // for documents in progress
	wakes  []chan struct{} // by partition
	fail   context.CancelCauseFunc
}

// Work applies the queue's tasks until ctx ends, and then returns nil. Run it in as many
// processes as you like: the workers share the partitions evenly, and take over from one that
// dies. It waits out any outage, and returns an error only if a server refuses it for good.
// What it leaves unfinished, the next worker finishes.
func Work[D, T, R any](ctx context.Context, q *Queue[T, R], handler Handler[D, T, R], opts WorkOptions) error {
	opts = WorkOptions{
		cmp.Or(opts.Attempts, DefaultAttempts), cmp.Or(opts.Parallel, DefaultParallel), cmp.Or(opts.Timeout, DefaultTimeout),
		cmp.Or(opts.TTL, DefaultTTL), cmp.Or(opts.Logger, q.watch.Logger(), slog.Default()).With("queue", q.name),
	}
	if handler == nil || opts.Attempts < 0 || opts.Parallel < 0 || opts.Timeout < time.Millisecond {
		return invalid("Work needs a handler, Attempts and Parallel that aren't negative, and a Timeout of at least 1ms")
	}
	locks, err := turnlock.New(q.store, turnlock.Config{Namespace: "serial." + q.name, TTL: opts.TTL, Telemetry: q.opts.Telemetry})
	if err != nil {
		return err
	}
	defer locks.Close()
	defer runtime.KeepAlive(q) // see pollBacklog

	// The caller's context may carry a MongoDB session, so only the handler sees its values.
	own, fail := context.WithCancelCause(context.Background())
	defer fail(nil)
	defer context.AfterFunc(ctx, func() { fail(nil) })()
	w := &worker{queue: q.queue, opts: opts, locks: locks, slots: make(chan struct{}, opts.Parallel), fail: fail}
	w.handle = func(term context.Context, draft *mongodoc.Draft, t *task) ([]byte, error) {
		ctx, cancel := context.WithTimeout(valuesOf{term, ctx}, opts.Timeout)
		defer cancel()
		return handler.run(ctx, draft, t)
	}
	for range q.opts.Partitions {
		w.wakes = append(w.wakes, make(chan struct{}, 1))
	}
	var listening sync.WaitGroup
	listening.Go(func() { w.listen(own) })
	for wait := pauses(); own.Err() == nil; sleep(own, wait.NextBackOff()) {
		w.trouble(own, locks.WithLock(own, "workers", w.balance, turnlock.Shared()))
	}
	listening.Wait()
	if err := context.Cause(own); !errors.Is(err, context.Canceled) {
		return err
	}
	return nil
}

// valuesOf is a context with the values of another.
type valuesOf struct {
	context.Context
	values context.Context
}

func (c valuesOf) Value(key any) any {
	if v := context.WithoutCancel(c.values).Value(key); v != nil {
		return v
	}
	return c.Context.Value(key)
}

func (h Handler[D, T, R]) run(ctx context.Context, draft *mongodoc.Draft, t *task) (result []byte, err error) {
	defer func() {
		if r := recover(); r != nil {
			err = fmt.Errorf("the handler panicked: %v\n%s", r, debug.Stack())
		}
	}()
	value, err := unbox[T]("task", []byte(t.data))
	if err != nil {
		return nil, err
	}
	err = mongodoc.Edit(draft, func(doc *D) error {
		r, err := h(ctx, doc, value)
		if err == nil && t.call != 0 {
			result, err = box("result", r, MaxResult)
		}
		return err
	})
	return result, err
}

// trouble ends the worker on a refusal, and logs any other error.
func (w *worker) trouble(ctx context.Context, err error) {
	switch {
	case err == nil || ctx.Err() != nil:
	case errors.Is(err, turnlock.ErrRefused):
		w.fail(err)
	default:
		w.opts.Logger.Warn("serial: trying again", "error", err)
	}
}

// listen passes on the hints that partitions have new tasks.
func (w *worker) listen(ctx context.Context) {
	sub := w.client.Subscribe(ctx, w.keys.channel())
	defer sub.Close()
	for messages := sub.ChannelWithSubscriptions(); ; {
		select {
		case <-ctx.Done():
			return
		case received, open := <-messages:
			if !open {
				return
			}
			message, _ := received.(*redis.Message) // nil after a gap, in which any may have had some
			for n, wake := range w.wakes {
				if message == nil || slices.Contains([]byte(message.Payload), byte(n)) {
					select {
					case wake <- struct{}{}:
					default:
					}
				}
			}
		}
	}
}

// balance works on this worker's share of the partitions. The workers are the holders of one
// read lock, so they all see the same order, and a dead one drops out with its lease.
func (w *worker) balance(ctx context.Context, member *turnlock.Lease) error {
	var leading sync.WaitGroup
	defer leading.Wait()
	stops := make([]context.CancelFunc, w.queue.opts.Partitions)
	for ok := true; ok; ok = sleep(ctx, balanceEvery) {
		state, err := w.locks.Inspect(ctx, member.Name())
		w.trouble(ctx, err)
		rank := slices.IndexFunc(state.Holders, func(e turnlock.Entry) bool { return e.Token == member.Token() })
		if rank < 0 {
			continue
		}
		for n, stop := range stops {
			switch mine := n%len(state.Holders) == rank; {
			case mine && stop == nil:
				var share context.Context
				share, stops[n] = context.WithCancel(ctx)
				leading.Go(func() { w.lead(share, n) })
			case !mine && stop != nil:
				stop()
				stops[n] = nil
			}
		}
	}
	return nil
}

// lead works on a partition whenever it has the lease, until ctx ends.
func (w *worker) lead(ctx context.Context, n int) {
	for wait := pauses(); ctx.Err() == nil; sleep(ctx, wait.NextBackOff()) {
		w.trouble(ctx, w.locks.Lead(ctx, "partition/"+strconv.Itoa(n), func(ctx context.Context, lease *turnlock.Lease) error {
			return newTerm(w, n, lease).run(ctx)
		}))
	}
}
