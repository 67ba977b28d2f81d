package storetest

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/turnlock/turnlock/store"
)

// contract tests a store's own methods, with no client.
type contract struct{ *env }

// model follows a store that nothing else writes to, and checks each of its answers.
type model struct {
	*env
	store   store.Store
	records map[string]store.Record
	runs    int
}

func (e *env) model() *model {
	return &model{env: e, store: e.open(), records: map[string]store.Record{}}
}

// apply requires that the store does what store.Step does at the time that it reports.
func (m *model) apply(t require.TestingT, changes ...store.Change) []store.Result {
	results, err := m.store.Apply(m.ctx, changes)
	require.NoError(t, err)
	require.Len(t, results, len(changes))
	for i, c := range changes {
		got, before := results[i], m.records[c.Key]
		require.NoError(t, got.Err)
		require.False(t, got.Tentative)
		requireRecent(t, got.Time)
		if before.Finished() && len(before.Entries) == 0 && got.Revision == before.Revision {
			// A step that leaves a finished value as it is, and adds nothing, need not be written.
			want := store.Step(before, c, got.Time)
			want.Revision = before.Revision
			require.Equal(t, plain(before), plain(want), "a step on %q was skipped: %+v", c.Key, c)
			require.Equal(t, plain(before), plain(got.Record))
			continue
		}
		// Keys may share a counter, so a step may start from a higher revision than its key's.
		ahead := got.Revision - store.Step(before, c, got.Time).Revision
		require.GreaterOrEqual(t, ahead, int64(0), "the step on %q started below max(previous+1, now)", c.Key)
		require.Less(t, got.Revision, int64(1<<53))
		before.Revision = max(before.Revision, got.Time-1) + ahead
		want := store.Step(before, c, got.Time)
		if len(before.Entries) > 100 { // too long to show
			before.Entries = nil
		}
		require.Equal(t, plain(want), plain(got.Record), "at %d\nbefore: %+v\nchange: %+v\nput: %+v", got.Time, before, c, c.Put)
		m.records[c.Key] = want
	}
	return results
}

// requireRecent catches a time in the wrong unit, or none.
func requireRecent(t require.TestingT, micros int64) {
	require.WithinDuration(t, time.Now(), time.UnixMicro(micros), time.Minute)
}

// requireStored requires that a read shows the last step's records, expired entries included.
func (m *model) requireStored(t require.TestingT, keys ...string) {
	results, err := m.store.Read(m.ctx, keys)
	require.NoError(t, err)
	require.Len(t, results, len(keys))
	for i, key := range keys {
		require.NoError(t, results[i].Err)
		if want := m.records[key]; want.Empty() {
			require.True(t, results[i].Empty(), "%q has %+v", key, results[i])
		} else {
			require.Equal(t, plain(want), plain(results[i].Record), "%q", key)
			requireRecent(t, results[i].Time)
		}
	}
}

// plain removes the difference between nil and empty.
func plain(r store.Record) store.Record {
	r.Entries = append([]store.Entry{}, r.Entries...)
	if r.Value != nil {
		v := *r.Value
		v.Data = append([]byte{}, v.Data...)
		r.Value = &v
	}
	return r
}

// run applies random batches to n new keys. Some changes are earlier ones, sent again.
func (m *model) run(t *rapid.T, n, steps int) {
	m.runs++
	keys := rapid.SliceOfNDistinct(rapid.SampledFrom(awkward), n, n, rapid.ID).Draw(t, "keys")
	for i := range keys {
		keys[i] += fmt.Sprintf("#%d#%s", m.runs, keys[i])
	}
	sent := map[string][]store.Change{}
	for step := range steps {
		// A store may take another path for keys that are new, and for changes that only join.
		onlyJoins := seldom.Draw(t, "onlyJoins") != (step == 0)
		var batch []store.Change
		for _, key := range rapid.Permutation(keys).Draw(t, "order")[:n-rapid.IntRange(0, n-1).Draw(t, "left out")] {
			if earlier := sent[key]; len(earlier) > 0 && seldom.Draw(t, "resend") {
				batch = append(batch, earlier[len(earlier)-1-rapid.IntRange(0, len(earlier)-1).Draw(t, "age")])
			} else {
				batch = append(batch, aim(drawChange(t, anyID, onlyJoins), key, m.records[key]))
			}
			sent[key] = append(sent[key], batch[len(batch)-1])
		}
		m.apply(t, batch...)
	}
	m.requireStored(t, keys...)
}

var checking sync.Mutex

// check runs one property at a time, since rapid's generators can't be shared.
func check(t *testing.T, property func(*rapid.T)) {
	checking.Lock()
	defer checking.Unlock()
	rapid.Check(t, property)
}

func (e contract) ApplyEqualsStep(t *testing.T) {
	m := e.model()
	check(t, func(t *rapid.T) { m.run(t, 1, 10) })
}

func (e contract) BatchedApplyEqualsStep(t *testing.T) {
	m := e.model()
	check(t, func(t *rapid.T) { m.run(t, rapid.SampledFrom([]int{8, 4, 2}).Draw(t, "n"), 5) })
}

// watch listens as a client until the test ends.
func (e *env) watch(w store.Watcher, client string) <-chan store.Item {
	items, ready := make(chan store.Item, 1000), make(chan struct{})
	ended := make(chan error, 1)
	ctx, cancel := context.WithCancel(e.ctx)
	go func() {
		ended <- w.Watch(ctx, client, sync.OnceFunc(func() { close(ready) }), func(key string, s store.Snapshot) {
			items <- store.Item{Key: key, Snapshot: s}
		})
	}()
	e.t.Cleanup(func() { cancel(); _ = receive(e.t, ended) })
	receive(e.t, ready)
	return items
}

func (e contract) WatchWakesTheClientsThatAStepConcerns(t *testing.T) {
	m := e.model()
	w, ok := m.store.(store.Watcher)
	if !ok {
		t.Skip("the store's clients poll")
	}
	heard := map[string]<-chan store.Item{}
	for _, client := range clientIDs {
		heard[client] = e.watch(w, client)
	}
	type step struct {
		after     store.Snapshot
		must, may map[string]bool
	}
	check(t, func(t *rapid.T) {
		m.runs++
		key := fmt.Sprint(rapid.SampledFrom(awkward).Draw(t, "key"), "#", m.runs)
		steps := map[int64]step{}
		apply := func(maker string, c store.Change) store.Snapshot {
			before := m.records[key]
			after := m.apply(t, aim(c, key, before))[0].Snapshot
			s := step{after: after, must: store.Woken(before, after.Record)}
			s.may = maps.Clone(s.must)
			delete(s.must, maker)
			for _, client := range clientIDs { // a finishing put may wake all, even if it is a repeat
				s.may[client] = s.may[client] || c.Put != nil && c.Put.Done
			}
			steps[after.Revision] = s
			return after
		}
		for i := range 12 {
			maker := rapid.SampledFrom(clientIDs).Draw(t, "maker")
			apply(maker, drawChange(t, entryIDs(maker), i < 3))
		}
		// A last step wakes everybody, so each client knows when it has heard all.
		var join, freeze store.Change
		for _, client := range clientIDs {
			join.Joins = append(join.Joins, writer(client+"last", time.Hour))
			freeze.Updates = append(freeze.Updates, store.Update{ID: client + "last", Weight: store.MaxCapacity, Seats: 1, Freeze: true})
		}
		apply("", join)
		last := apply("", freeze).Revision
		for _, client := range clientIDs {
			var told []int64
			for !slices.Contains(told, last) {
				if item := receive(t, heard[client]); item.Key == key {
					s := steps[item.Revision]
					require.True(t, s.may[client], "%q was woken for nothing by %+v", client, item)
					require.Equal(t, plain(s.after.Record), plain(item.Record))
					require.Equal(t, s.after.Time, item.Time)
					told = append(told, item.Revision)
				}
			}
			for revision, s := range steps {
				require.True(t, !s.must[client] || slices.Contains(told, revision), "%q was not told of %+v", client, s.after)
			}
		}
	})
}
