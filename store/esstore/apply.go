package esstore

import (
	"context"
	"net/http"
	"slices"
	"time"

	"github.com/turnlock/turnlock/internal/esrest"
	"github.com/turnlock/turnlock/store"
)

// fewChanges run quickly enough, as scripts, to give a reading of the clock.
const fewChanges = 8

// task is a change on its way.
type task struct {
	change *store.Change
	result *store.Result
}

// Apply implements [store.Store].
func (s *Store) Apply(ctx context.Context, changes []store.Change) ([]store.Result, error) {
	results := make([]store.Result, len(changes))
	tasks := make([]task, len(changes))
	for i := range changes {
		tasks[i] = task{&changes[i], &results[i]}
	}
	if _, ok := s.shortcut.clock.now(); !ok && len(tasks) > 0 {
		n := len(tasks)
		if n > fewChanges {
			n = 1
		}
		sent := time.Now()
		if _, err := s.send(ctx, tasks[:n], 0); err != nil {
			return nil, err
		}
		s.shortcut.setClock(results[0].Time, sent)
		tasks = tasks[n:]
	}
	now, _ := s.shortcut.clock.now()
	for ; len(tasks) > 0; now = 0 {
		again, err := s.send(ctx, tasks, now)
		if err != nil {
			for _, t := range tasks {
				*t.result = store.Result{Err: err}
			}
		}
		tasks = again
	}
	return results, nil
}

// send makes one bulk request. Given the time, it takes the shortcut where it can, and returns
// the tasks for which that failed.
func (s *Store) send(ctx context.Context, tasks []task, now int64) (again []task, err error) {
	actions := make([]esrest.Action, len(tasks))
	for i, t := range tasks {
		var ok bool
		if actions[i], t.result.Snapshot, ok = s.shortcut.try(t.change, now); !ok {
			actions[i] = scripted(t.change)
		}
	}
	outcomes, err := s.bulk(ctx, actions)
	for i, o := range outcomes {
		t, script := tasks[i], actions[i].Op == "update"
		switch {
		case o.Status == http.StatusConflict && !script:
			again = append(again, t)
		case o.Err != nil:
			*t.result = store.Result{Err: o.Err}
		case script:
			*t.result = decode(o.Get.Source)
			fallthrough
		default:
			s.shortcut.learn(t.change.Key, *t.result, o.Position)
		}
	}
	return again, err
}

// bulk sets the index up again if it has been deleted.
func (s *Store) bulk(ctx context.Context, actions []esrest.Action) ([]esrest.Outcome, error) {
	const query = "?require_alias=true&filter_path=items.*.status,items.*.error,items.*._seq_no,items.*._primary_term,items.*._version,items.*.get._source"
	outcomes, err := s.client.Bulk(ctx, s.alias, query, actions...)
	if slices.ContainsFunc(outcomes, func(o esrest.Outcome) bool { return o.Err.Has(esrest.IndexMissing) }) {
		if err := s.setUp(ctx); err != nil {
			return nil, err
		}
		return s.client.Bulk(ctx, s.alias, query, actions...)
	}
	return outcomes, err
}
