package esstore

import (
	"encoding/json"
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/turnlock/turnlock/internal/esrest"
	"github.com/turnlock/turnlock/internal/estest"
	"github.com/turnlock/turnlock/store"
)

func TestCarriedClockNeverLagsPastTheClockStep(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var s shortcut
		for _, trip := range []time.Duration{0, clockTrip, clockStep + time.Microsecond} {
			sent := time.Now()
			time.Sleep(trip)
			s.setClock(sent.UnixMicro(), sent)
			now, ok := s.clock.now()
			require.True(t, ok)
			require.Equal(t, trip > clockTrip, now == 0)
			time.Sleep(clockLife - 1)
			now, _ = s.clock.now()
			require.True(t, now == 0 || time.Since(time.UnixMicro(now)) <= clockStep && now <= time.Now().UnixMicro())
			time.Sleep(time.Nanosecond)
			_, ok = s.clock.now()
			require.False(t, ok)
		}
		_, fresh := (&reading{1, time.Now()}).ageAt(time.Now(), time.Now().Add(clockStep).UnixNano())
		require.False(t, fresh, "a reading outlived a suspend")
	})
}

func TestShortcutLeavesCloseCallsToTheScript(t *testing.T) {
	var s shortcut
	const now = 1e15
	taken := func(left time.Duration, c store.Change) bool {
		record := store.Record{Entries: []store.Entry{{ID: "id", Expires: now + left.Microseconds()}}}
		s.learn("", store.Result{Snapshot: store.Snapshot{Record: record}}, esrest.Position{Term: 1, Version: 1})
		_, _, ok := s.try(&c, now)
		return ok
	}
	require.True(t, taken(time.Second, store.Change{}))
	require.False(t, taken(clockStep, store.Change{}))
	require.False(t, taken(time.Second, store.Change{Updates: []store.Update{{Freeze: true}}}))
}

// openFast returns a store whose next Apply may take the shortcut, however slow the machine is.
func openFast(t *testing.T, url string) func(store.Change) store.Result {
	s, err := Open(t.Context(), url)
	require.NoError(t, err)
	t.Cleanup(func() { _ = s.Close() })
	return func(c store.Change) store.Result {
		s.shortcut.clock.set(time.Now().UnixMicro())
		results, err := s.Apply(t.Context(), []store.Change{c})
		require.NoError(t, err)
		require.NoError(t, results[0].Err)
		return results[0]
	}
}

func reader(key, id string) store.Change {
	return store.Change{Key: key, Joins: []store.Join{{ID: "same-client-" + id, Count: 1, Weight: 1, Capacity: 9, TTL: time.Hour}}}
}

func TestShortcutNeverOverwritesAnotherClient(t *testing.T) {
	t.Parallel()
	cluster := estest.Shared(t)
	url := cluster.URL + "?index=" + cluster.Name(t)
	a, b := openFast(t, url), openFast(t, url)
	a(reader("key", "1"))
	b(reader("other", "1"))
	require.Len(t, b(reader("key", "2")).Entries, 2, "it took the key for new")
	require.Len(t, a(reader("key", "3")).Entries, 3, "it took the key for its own")
}

func TestShortcutAndScriptWriteTheSameDocuments(t *testing.T) {
	t.Parallel()
	cluster := estest.Shared(t)
	index := cluster.Name(t)
	apply := openFast(t, cluster.URL+"?index="+index)
	marked := reader("a b/2", "1")
	marked.Joins[0].Mark, marked.Joins[0].MarkTTL = []byte("mark"), 2*time.Hour
	for _, c := range []store.Change{{Key: "a b/0"}, reader("a b/1", "1"), marked} {
		_, err := cluster.Perform.Bulk(t.Context(), index, "", scripted(&c))
		require.NoError(t, err)
		written := cluster.Do(t, "GET", fmt.Sprint("/", index, "/_source/", esrest.Hashed(c.Key).ID), "")
		require.JSONEq(t, written, string(source(c.Key, decode(json.RawMessage(written)).Snapshot)))
		apply(c)
	}
}
