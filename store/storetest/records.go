package storetest

import (
	"bytes"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/turnlock/turnlock/store"
)

func writer(id string, ttl time.Duration) store.Join {
	return store.Join{ID: id, Count: 1, Weight: store.MaxCapacity, Capacity: store.MaxCapacity, TTL: ttl}
}

func joining(key string, joins ...store.Join) store.Change {
	return store.Change{Key: key, Joins: joins}
}

// fill joins n new keys, and returns them.
func (m *model) fill(prefix string, n int, ttl time.Duration) (keys []string) {
	var changes []store.Change
	for i := range n {
		keys = append(keys, fmt.Sprint(prefix, i))
		changes = append(changes, joining(keys[i], writer("id", ttl)))
	}
	m.apply(m.t, changes...)
	return keys
}

// list returns the keys on all pages, once each, and checks their records.
func (m *model) list(prefix string) (keys []string) {
	for cursor, more := "", true; more; more = cursor != "" {
		page, err := m.store.List(m.ctx, prefix, cursor)
		require.NoError(m.t, err)
		for _, item := range page.Items {
			if !item.Empty() {
				require.Equal(m.t, plain(m.records[item.Key]), plain(item.Record))
				requireRecent(m.t, item.Time)
				keys = append(keys, item.Key)
			}
		}
		cursor = page.Next
	}
	slices.Sort(keys)
	return slices.Compact(keys)
}

func (e contract) ReadNeverExpiresAnEntry(t *testing.T) {
	m := e.model()
	expires := m.apply(t, joining("key", writer("id", time.Millisecond)))[0].Expires()
	e.until("the entry's time is up", func() bool {
		results, err := m.store.Read(e.ctx, []string{"key"})
		require.NoError(t, err)
		return results[0].Time > expires
	})
	m.requireStored(t, "absent", "key", "absent too")
	require.Equal(t, []string{"key"}, m.list(""))
	require.True(t, m.apply(t, store.Change{Key: "key"})[0].Empty())
}

// A store may save time by not looking at the tail of a queue.
func (e contract) WaiterExpiresAtTheTailOfAQueueThatNothingTouches(t *testing.T) {
	m := e.model()
	m.apply(t, joining("key", writer("a", time.Hour), writer("b", time.Hour), writer("c", time.Hour), writer("d", 300*time.Millisecond)))
	e.until("the last waiter is gone", func() bool { return len(m.apply(t, store.Change{Key: "key"})[0].Entries) < 4 })
}

func (e contract) ListPagesThroughEveryKey(t *testing.T) {
	m := e.model()
	keys := m.fill("many/", 2100, time.Hour)
	m.fill("many", 3, time.Hour)
	m.requireStored(t, keys...)
	slices.Sort(keys)
	require.Equal(t, keys, m.list("many/"))
}

func (e contract) ListTakesItsPrefixLiterally(t *testing.T) {
	m := e.model()
	var keys []string
	var changes []store.Change
	for _, text := range awkward {
		keys = append(keys, text, text+"\U0010ffff~")
	}
	slices.Sort(keys)
	for _, key := range keys {
		changes = append(changes, joining(key, writer("id", time.Hour)))
	}
	m.apply(t, changes...)
	for _, prefix := range append([]string{""}, awkward...) {
		want := slices.DeleteFunc(slices.Clone(keys), func(key string) bool { return !strings.HasPrefix(key, prefix) })
		require.Equal(t, want, m.list(prefix), "prefix %q", prefix)
	}
}

func (e contract) SweepRemovesOnlyDeadRecords(t *testing.T) {
	m := e.model()
	sweeper, ok := m.store.(store.Sweeper)
	if !ok {
		t.Skip("the server removes dead records by itself")
	}
	marked := writer("id", time.Microsecond)
	marked.MarkTTL = time.Hour
	reader := store.Join{ID: "first", Count: 1, Weight: 1, Capacity: 2, TTL: time.Microsecond}
	second := store.Join{ID: "second", Count: 1, Weight: 1, Capacity: 2, TTL: time.Hour}
	m.apply(t, joining("live/value", marked), joining("live/second", reader, second))
	live := append(m.fill("live/", 50, time.Hour), "live/value", "live/second")
	marked.MarkTTL = time.Microsecond
	m.apply(t, joining("dead/value", marked))
	m.fill("dead/", 1500, time.Microsecond)

	e.until("the dead records are gone", func() bool {
		for more := true; more; {
			var err error
			more, err = sweeper.Sweep(e.ctx)
			require.NoError(t, err)
		}
		return len(m.list("dead/")) == 0
	})
	m.requireStored(t, live...)
	m.apply(t, joining("dead/0", writer("next", time.Hour)))
}

// A burst of tickets puts the revision ahead of the clock, which then can't hide a
// revision that was forgotten.
func (e contract) RevisionOutlivesAnIdleRecord(t *testing.T) {
	m := e.model()
	for range 10 {
		burst := store.Change{Key: "key"}
		for i := range 200 {
			j := writer(fmt.Sprint(i), time.Microsecond)
			j.Count = store.MaxSeats
			burst.Joins = append(burst.Joins, j)
		}
		m.apply(t, burst)
		m.apply(t, store.Change{Key: "key"})
		if sweeper, ok := m.store.(store.Sweeper); ok {
			_, err := sweeper.Sweep(e.ctx)
			require.NoError(t, err)
		}
	}
}

func (e contract) QueueStopsAtMaxEntries(t *testing.T) {
	m := e.model()
	reader := func(i int) store.Join {
		return store.Join{ID: fmt.Sprint(i), Count: 1, Weight: 1, Capacity: store.MaxCapacity, TTL: time.Hour}
	}
	var all []store.Join
	for i := range store.MaxEntries - 1 {
		all = append(all, reader(i))
	}
	// As a batch, which is the quick way to make a record on some stores.
	m.apply(t, joining("key", all...), joining("b", reader(0)), joining("c", reader(0)))
	full := m.apply(t, joining("key", reader(-1), reader(-2)))[0]
	require.Equal(t, store.MaxEntries, len(full.Entries))
	require.Equal(t, "-1", full.Entries[store.MaxEntries-1].ID)
	full = m.apply(t, store.Change{Key: "key", Leave: []string{"0"}, Joins: []store.Join{reader(-2), reader(-3)}})[0]
	require.Equal(t, "-2", full.Entries[store.MaxEntries-1].ID)
}

func (e contract) LargestValuesFitInOneBatch(t *testing.T) {
	m := e.model()
	keys := m.fill("key", 4, time.Hour)
	var puts []store.Change
	for i, key := range keys {
		put := &store.Put{Data: bytes.Repeat([]byte{byte(i)}, store.MaxValue), Done: true, TTL: time.Hour}
		puts = append(puts, aim(store.Change{Put: put}, key, m.records[key]))
	}
	results, err := m.store.Apply(e.ctx, puts)
	require.NoError(t, err)
	read, err := m.store.Read(e.ctx, keys)
	require.NoError(t, err)
	for i, r := range append(results, read...) {
		require.NoError(t, r.Err)
		require.True(t, r.Finished() && bytes.Equal(puts[i%len(keys)].Put.Data, r.Value.Data))
	}
}

func (e contract) RacingBatchesLoseNoJoin(t *testing.T) {
	const racers = 6
	var connections []store.Store
	for range racers {
		connections = append(connections, e.open())
	}
	for round := range 10 {
		var keys []string
		for i := range 1 + round {
			keys = append(keys, fmt.Sprint(round, "/", i))
		}
		answers := make([][]store.Result, racers)
		var race errgroup.Group
		for i, s := range connections {
			var batch []store.Change
			for _, key := range keys {
				batch = append(batch, joining(key, store.Join{ID: fmt.Sprint(i), Count: 2, Weight: 1, Capacity: racers, TTL: time.Hour}))
			}
			race.Go(func() (err error) { answers[i], err = s.Apply(e.ctx, batch); return err })
		}
		require.NoError(t, race.Wait())
		final, err := connections[0].Read(e.ctx, keys)
		require.NoError(t, err)
		for k, record := range final {
			require.Len(t, record.Entries, racers)
			for i := 1; i < racers; i++ {
				require.GreaterOrEqual(t, record.Entries[i].Ticket, record.Entries[i-1].Ticket+2)
			}
			for i, answer := range answers {
				seen := answer[k].Entries
				require.NoError(t, answer[k].Err)
				require.Equal(t, record.Entries[:len(seen)], seen, "an answer showed a state that never was")
				require.True(t, slices.ContainsFunc(seen, func(e store.Entry) bool { return e.ID == fmt.Sprint(i) }))
			}
		}
	}
}

func (e contract) NewerFormatIsRefusedAndLeftAlone(t *testing.T) {
	if e.backend.PlantNewer == nil {
		t.Skip("no other release can write to the store")
	}
	s := e.open()
	stored := e.backend.PlantNewer(t, e.url, "newer")
	planted := stored()
	require.NotEmpty(t, planted)
	refused := func(err error) {
		t.Helper()
		require.ErrorIs(t, err, store.ErrRefused)
		require.ErrorContains(t, err, "upgrade Turnlock")
		require.Equal(t, planted, stored())
	}
	// Alone, among new keys, and among keys that exist.
	for _, others := range []int{0, 4, 4} {
		for _, c := range []store.Change{joining("newer", writer("id", time.Hour)), {Key: "newer", Leave: []string{"id"}}, {Key: "newer"}} {
			batch := []store.Change{c}
			for i := range others {
				batch = append(batch, joining(fmt.Sprint(i), writer("id", time.Hour)))
			}
			results, err := s.Apply(e.ctx, batch)
			require.NoError(t, err)
			refused(results[0].Err)
			for _, r := range results[1:] {
				require.NoError(t, r.Err)
				require.Len(t, r.Entries, 1)
			}
		}
	}
	results, err := s.Read(e.ctx, []string{"newer", "0"})
	require.NoError(t, err)
	refused(results[0].Err)
	require.NoError(t, results[1].Err)
	page, err := s.List(e.ctx, "new", "")
	for err == nil && page.Next != "" {
		page, err = s.List(e.ctx, "new", page.Next)
	}
	refused(err)
	if sweeper, ok := s.(store.Sweeper); ok {
		_, err := sweeper.Sweep(e.ctx)
		require.NoError(t, err)
		require.Equal(t, planted, stored())
	}
}
