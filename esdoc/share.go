package esdoc

import (
	"context"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/turnlock/turnlock/internal/combine"
)

const (
	// shareFrom is how many requests must be under way before more are worth sharing.
	shareFrom = 4
	// shareSpan is how long a queue takes new calls. A request that hangs holds up only those.
	shareSpan = 50 * time.Millisecond
	// shareBytes is the largest document that shares a write.
	shareBytes = 8 << 10
)

// sharer lets the reads, or the writes, of different documents travel in one request
// when there are many at once.
type sharer[Q, A any] struct {
	queue  combine.Queue[*shared[Q, A]]
	active atomic.Int32
}

type shared[Q, A any] struct {
	question Q
	answer   A
}

// do returns the answer to q from a call of ask, which has the given time. It fails only if ctx
// ends, with [turnlock.ErrUnknownOutcome] if q had been asked.
func (s *sharer[Q, A]) do(ctx context.Context, timeout time.Duration, q Q, ask func(context.Context, ...Q) []A) (answer A, err error) {
	defer s.active.Add(-1)
	if s.active.Add(1) <= shareFrom {
		return ask(ctx, q)[0], nil
	}
	call, key := &shared[Q, A]{question: q}, strconv.FormatInt(time.Now().UnixNano()/int64(shareSpan), 36)
	err = s.queue.Do(ctx, key, call, func(ctx context.Context, b *combine.Batch[*shared[Q, A]]) error {
		if !b.Send() {
			return combine.ErrAgain
		}
		questions := make([]Q, len(b.Calls))
		for i, c := range b.Calls {
			questions[i] = c.question
		}
		ctx, cancel := context.WithTimeout(ctx, timeout)
		defer cancel()
		for i, a := range ask(ctx, questions...) {
			b.Calls[i].answer = a
		}
		return nil
	})
	if err != nil {
		return answer, err
	}
	return call.answer, nil
}
