package serial

import (
	"context"
	"iter"
	"regexp"
	"sync"

	"github.com/turnlock/turnlock/mongodoc"
)

// DeadLetter is a task that could not be applied. It takes up room in the queue until it is
// requeued or discarded.
type DeadLetter[T any] struct {
	// ID names the letter to [Queue.Requeue] and [Queue.Discard].
	ID string
	// Key names the task's document.
	Key mongodoc.Key
	// Task is incomplete if the failure was that it can't be decoded.
	Task T
	// Reason is the text of the last error.
	Reason string
}

// DeadLetters yields the dead letters, oldest first. It stops after an error.
func (q *Queue[T, R]) DeadLetters(ctx context.Context) iter.Seq2[DeadLetter[T], error] {
	return func(yield func(DeadLetter[T], error) bool) {
		for from := "-"; ; {
			page, err := q.client.XRangeN(ctx, q.keys.dead(), from, "+", maxBatch).Result()
			if err != nil {
				yield(DeadLetter[T]{}, classify(err))
			}
			for _, m := range page {
				entry, _ := m.Values["t"].(string)
				reason, _ := m.Values["why"].(string)
				t := decodeTask(m.ID, entry)
				value, _ := unbox[T]("task", []byte(t.data))
				if !yield(DeadLetter[T]{m.ID, t.key, value, reason}, nil) {
					return
				}
				from = "(" + m.ID
			}
			if len(page) < maxBatch {
				return
			}
		}
	}
}

// Requeue moves a dead letter to the end of the queue, behind its document's later tasks. It
// is safe to repeat: a letter that is gone is no error.
func (q *Queue[T, R]) Requeue(ctx context.Context, id string) error {
	if err := checkLetter(id); err != nil {
		return err
	}
	found, err := q.client.XRange(ctx, q.keys.dead(), id, id).Result()
	if err != nil || len(found) == 0 {
		return classify(err)
	}
	entry, _ := found[0].Values["t"].(string)
	n := q.partitionOf(decodeTask(id, entry).key)
	keys := []string{q.keys.meta(), q.keys.dead(), q.keys.partition(n)}
	return written(q.conn.Run(ctx, deadScript, keys, format, id, q.keys.channel(), []byte{byte(n)}).Err())
}

// Discard deletes a dead letter. It is safe to repeat.
func (q *Queue[T, R]) Discard(ctx context.Context, id string) error {
	if err := checkLetter(id); err != nil {
		return err
	}
	return written(q.conn.Run(ctx, deadScript, []string{q.keys.meta(), q.keys.dead()}, format, id).Err())
}

var validLetter = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`^\d{1,19}-\d{1,19}$`) })

func checkLetter(id string) error {
	if !validLetter().MatchString(id) {
		return invalid("%.60q is not the id of a dead letter", id)
	}
	return nil
}
