package serial

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"sync"
	"time"

	"github.com/turnlock/turnlock"
	"github.com/turnlock/turnlock/internal/observe"
)

const (
	// patience is how long a batch is sent again. Redis remembers a sender far longer.
	patience      = 30 * time.Second
	maxBatchBytes = 1 << 20
)

// Submit adds a task for the document with this _id, and returns once Redis has it. A lost
// reply is asked for again and never makes the task apply twice.
//
// After an error the task is not in the queue, unless the error matches
// [turnlock.ErrUnknownOutcome]: ctx ended, or Redis was silent for 30 seconds, after the
// task had left.
func (q *Queue[T, R]) Submit(ctx context.Context, id any, task T) error {
	ctx, report := q.startCall(ctx, "submit", id)
	defer report.End()
	s, err := q.encode(id, task, 0)
	if err == nil {
		err = q.submit(ctx, s)
	}
	return report.Result(err)
}

// Do is [Queue.Submit], and then waits until the task has been applied and returns the
// handler's result. The error can also be a [*RejectedError], [ErrFailed], or
// [turnlock.ErrNotFound] for a missing document; the task then changed nothing. If ctx ends
// during the wait the task stays queued, and the error matches [turnlock.ErrUnknownOutcome].
func (q *Queue[T, R]) Do(ctx context.Context, id any, task T) (R, error) {
	ctx, report := q.startCall(ctx, "do", id)
	defer report.End()
	result, err := q.do(ctx, id, task)
	return result, report.Result(err)
}

func (q *Queue[T, R]) do(ctx context.Context, id any, task T) (R, error) {
	var none R
	call, answer := q.expect()
	defer q.forget(call)
	s, err := q.encode(id, task, call)
	if err == nil {
		err = q.submit(ctx, s)
	}
	if err != nil {
		return none, err
	}
	select {
	case o := <-answer:
		return resultOf[R](o)
	case <-ctx.Done():
		return none, unknown(ctx.Err())
	}
}

// submission is an encoded task on its way to Redis.
type submission struct {
	partition int
	data      []byte
	done      chan error

	// Guarded by outbox.mu.
	sent, abandoned bool
}

// outbox holds the tasks that arrive while a batch is out.
type outbox struct {
	mu      sync.Mutex
	pending []*submission
	sending bool
	tasks   int64 // that have left
	batches int64 // belongs to the sending goroutine
}

func (q *queue) submit(ctx context.Context, s *submission) error {
	if err := ctx.Err(); err != nil {
		return fmt.Errorf("serial: %w", err)
	}
	out := &q.outbox
	out.mu.Lock()
	if len(out.pending) >= q.opts.Backlog {
		out.mu.Unlock()
		return q.full()
	}
	out.pending = append(out.pending, s)
	if !out.sending {
		out.sending = true
		go q.sendAll()
	}
	out.mu.Unlock()

	select {
	case err := <-s.done:
		return err
	case <-ctx.Done():
	}
	out.mu.Lock()
	defer out.mu.Unlock()
	if s.abandoned = true; s.sent {
		return unknown(ctx.Err())
	}
	return fmt.Errorf("serial: %w", ctx.Err())
}

func (q *queue) full() error {
	return fmt.Errorf("serial: %w: %q holds its limit of %d tasks and dead letters", ErrFull, q.name, q.opts.Backlog)
}

func (q *queue) sendAll() {
	for {
		runtime.Gosched() // callers that were answered together come back together
		batch := q.outbox.take()
		if batch == nil {
			return
		}
		q.watch.Measure(context.Background(), observe.QueueBatch, float64(len(batch)), "submit", "")
		added, err := q.send(batch)
		if added < len(batch) && err == nil {
			err = q.full()
		}
		for i, s := range batch {
			if i < added {
				s.done <- nil
			} else {
				s.done <- err
			}
		}
	}
}

// take returns the next batch, or nil and then the caller is no longer the sender.
func (out *outbox) take() (batch []*submission) {
	out.mu.Lock()
	defer out.mu.Unlock()
	for size := 0; len(out.pending) > 0 && len(batch) < maxBatch && size < maxBatchBytes; {
		s := out.pending[0]
		out.pending[0], out.pending = nil, out.pending[1:]
		if !s.abandoned {
			out.tasks++
			s.setNumber(out.tasks)
			s.sent, batch, size = true, append(batch, s), size+len(s.data)
		}
	}
	out.sending = batch != nil
	return batch
}

func (out *outbox) awaited(batch []*submission) bool {
	out.mu.Lock()
	defer out.mu.Unlock()
	return slices.ContainsFunc(batch, func(s *submission) bool { return !s.abandoned })
}

// send repeats a batch until Redis answers or nobody waits for it.
func (q *queue) send(batch []*submission) (added int, err error) {
	q.outbox.batches++
	var doubt error // from an attempt that may have run
	for start, wait := time.Now(), pauses(); ; time.Sleep(wait.NextBackOff()) {
		added, err = q.add(context.Background(), q.outbox.batches, batch)
		if err == nil {
			return added, nil
		}
		silent := errors.Is(err, turnlock.ErrUnavailable)
		if !silent && doubt == nil {
			return 0, err
		}
		if doubt = cmp.Or(doubt, err); !silent || time.Since(start) > patience || !q.outbox.awaited(batch) {
			return 0, unknown(doubt)
		}
	}
}

// add runs the script once. With no tasks it only checks or creates the queue.
func (q *queue) add(ctx context.Context, number int64, batch []*submission) (int, error) {
	keys := []string{q.keys.meta(), q.keys.senders(), q.keys.seen(), q.keys.replies(q.sender)}
	var wake []byte // a byte for each partition, in the order of their keys
	tasks := make([]any, 0, 2*len(batch))
	for _, s := range batch {
		at := slices.Index(wake, byte(s.partition))
		if at < 0 {
			at, wake, keys = len(wake), append(wake, byte(s.partition)), append(keys, q.keys.partition(s.partition))
		}
		tasks = append(tasks, len(keys)-len(wake)+at+1, s.data)
	}
	args := []any{format, q.opts.Partitions, q.opts.Backlog, q.keys.channel(), q.sender, number, q.inbox.lastRead(), wake, q.docs.Namespace()}
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	added, err := q.conn.Run(ctx, submitScript, keys, append(args, tasks...)...).Int()
	return added, classify(err)
}
