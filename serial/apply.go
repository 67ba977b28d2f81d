package serial

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"go.mongodb.org/mongo-driver/v2/mongo"

	"github.com/turnlock/turnlock"
	"github.com/turnlock/turnlock/internal/observe"
	"github.com/turnlock/turnlock/mongodoc"
)

const (
	// batchTime ends a batch of slow tasks early, so that their results don't wait for each
	// other and a conflict wastes little.
	batchTime = 50 * time.Millisecond
	// firstRetry is the pause after a task's first failure. It doubles six times.
	firstRetry = 100 * time.Millisecond

	codeUnauthorized = 13

	passedOver = "the document's position had passed this task, so it may have been applied: " +
		"Redis has gone back to older data or to an earlier time, or another queue has the same name"
	copied = "the task has had its turn, and Redis has lost the outcome"
)

// apply finishes one or more tasks from the start of a document's batch, and returns their
// outcomes. It returns none only once ctx has ended.
func (t *term) apply(ctx context.Context, tasks []*task) []outcome {
	for wait := pauses(); ctx.Err() == nil; {
		first := tasks[0]
		if first.failures > 0 && first.failures < t.opts.Attempts {
			sleep(ctx, time.Until(first.retryAt))
		}
		outcomes, err := t.attempt(ctx, tasks)
		refusal, refused := errors.AsType[refusedWriteError](err)
		switch {
		case len(outcomes) > 0:
			return outcomes
		case refused && len(tasks) > 1:
			tasks = tasks[:len(tasks)/2] // to find the task at fault
		case refused && first.failures >= t.opts.Attempts:
			// The document doesn't take even a position, and so no stale worker's write either.
			return []outcome{first.ended(statusFailed, first.failure.Error())}
		case refused:
			t.failed(ctx, first, refusal.error)
		case errors.Is(err, turnlock.ErrConflict):
			t.watch.Count(ctx, observe.QueueRetries, "", err)
			sleep(ctx, wait.NextBackOff()/10)
		case err != nil:
			t.watch.Count(ctx, observe.QueueRetries, "", err)
			t.trouble(ctx, err)
			sleep(ctx, wait.NextBackOff())
		}
	}
	return nil
}

// refusedWriteError is the server's objection to a document's new state, as by a validator.
type refusedWriteError struct{ error }

func (t *term) failed(ctx context.Context, task *task, err error) {
	task.retryAt = time.Now().Add(firstRetry << min(task.failures, 6))
	task.failure = err
	task.failures++
	if task.failures < t.opts.Attempts {
		t.watch.Measure(ctx, observe.QueueRetries, 1, "", observe.Failed)
	}
	t.opts.Logger.WarnContext(ctx, "serial: a task failed", "document", string(task.key), "attempt", task.failures, "of", t.opts.Attempts, "error", err)
}

// attempt reads the document, runs tasks and writes once. With neither outcomes nor an error,
// the first task failed and has attempts left.
func (t *term) attempt(ctx context.Context, tasks []*task) ([]outcome, error) {
	select {
	case t.slots <- struct{}{}:
		defer func() { <-t.slots }()
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	ctx, report := t.watch.Start(ctx, observe.Apply, "", string(tasks[0].key))
	defer report.End()
	outcomes, err := t.readAndWrite(ctx, tasks)
	report.Number("turnlock.tasks", int64(len(outcomes)))
	if report.Result(err) == nil && len(outcomes) == 0 {
		report.Set(observe.Failed)
	}
	return outcomes, err
}

func (t *term) readAndWrite(ctx context.Context, tasks []*task) ([]outcome, error) {
	draft, err := t.docs.Draft(ctx, tasks[0].key, t.name)
	// A task that ends without a write leaves no position to stop a stale worker. But if the
	// lease outlasted the read, no later worker had ended a task by then.
	if err := t.lease.Err(); err != nil {
		return nil, err
	}
	var at progress
	if err == nil {
		at, err = decodeProgress(draft.Checkpoint())
	}
	switch {
	case errors.Is(err, turnlock.ErrNotFound):
		return endAll(tasks, statusNotFound, err), nil
	case errors.Is(err, turnlock.ErrInvalid):
		return endAll(tasks, statusFailed, err), nil
	case err != nil:
		return nil, fmt.Errorf("serial: reading %s: %w", tasks[0].key, err)
	}

	outcomes := t.advance(ctx, draft, &at, tasks)
	if len(outcomes) == 0 || ctx.Err() != nil {
		return nil, ctx.Err()
	}
	// Even if every task was a repeat: what the read showed may not be committed.
	switch err = draft.Save(ctx, at.encode()); {
	case err == nil:
		t.watch.Measure(ctx, observe.QueueBatch, float64(len(outcomes)), "apply", "")
		return outcomes, nil
	case errors.Is(err, turnlock.ErrInvalid), errors.Is(err, turnlock.ErrRefused) && !unauthorized(err):
		return nil, refusedWriteError{err}
	}
	return nil, err
}

func unauthorized(err error) bool {
	server, ok := errors.AsType[mongo.ServerError](err)
	return ok && server.HasErrorCode(codeUnauthorized)
}

func endAll(tasks []*task, s status, why error) (outcomes []outcome) {
	for _, t := range tasks {
		outcomes = append(outcomes, t.ended(s, why.Error()))
	}
	return outcomes
}

// advance applies tasks to the draft and to its progress, up to one that has to be tried again.
func (t *term) advance(ctx context.Context, draft *mongodoc.Draft, at *progress, tasks []*task) (outcomes []outcome) {
	at.outcomes = slices.DeleteFunc(at.outcomes, func(o outcome) bool { return tasks[0].at.after(o.at) })
	start := time.Now()
	for _, task := range tasks {
		if !task.at.after(at.last) {
			outcomes = append(outcomes, at.recall(task))
			continue
		}
		o, ok := t.handleTask(ctx, draft, at, task)
		if !ok {
			break
		}
		at.pass(task, o)
		outcomes = append(outcomes, o)
		if time.Since(start) > batchTime {
			break
		}
	}
	return outcomes
}

// handleTask reports false if the task is not finished.
func (t *term) handleTask(ctx context.Context, draft *mongodoc.Draft, at *progress, task *task) (outcome, bool) {
	if at.hasSeen(task) {
		return task.ended(statusCopy, copied), true
	}
	if task.failures < t.opts.Attempts {
		result, err := t.handle(ctx, draft, task)
		if err == nil {
			return outcome{task.at, task.call, statusApplied, result}, true
		}
		if rejection, ok := errors.AsType[*RejectedError](err); ok {
			return task.ended(statusRejected, rejection.Reason), true
		}
		if ctx.Err() == nil {
			t.failed(ctx, task, err)
		}
	}
	if task.failures < t.opts.Attempts {
		return outcome{}, false
	}
	return task.ended(statusFailed, task.failure.Error()), true
}
