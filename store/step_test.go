package store_test

import (
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/turnlock/turnlock/store"
)

// The stores are held equal to Step, so these examples say what Step itself must do.

const (
	now    = int64(1_000_000)
	second = int64(time.Second / time.Microsecond)
	full   = store.MaxCapacity
)

func writer(id string) store.Join {
	return store.Join{ID: id, Count: 1, Weight: full, Capacity: full, TTL: time.Minute}
}

func join(r store.Record, joins ...store.Join) store.Record {
	return store.Step(r, store.Change{Joins: joins}, now)
}

func update(r store.Record, u store.Update) store.Record {
	return store.Step(r, store.Change{Updates: []store.Update{u}}, now)
}

func queue(ids ...string) (r store.Record) {
	for _, id := range ids {
		r = join(r, writer(id))
	}
	return r
}

func TestGrantedEntriesFitTheSmallestCapacitySoFar(t *testing.T) {
	for _, c := range []struct {
		shapes  [][2]int64
		granted int
	}{
		{[][2]int64{{full, full}, {1, full}}, 1},
		{[][2]int64{{1, full}, {1, full}, {full, full}, {1, full}}, 2},
		{[][2]int64{{2, 5}, {3, 5}, {1, 5}}, 2},
		{[][2]int64{{1, 2}, {1, 9}, {1, 9}}, 2},
		{[][2]int64{{2, 9}, {1, 2}, {1, 9}}, 1},
	} {
		var r store.Record
		for _, shape := range c.shapes {
			r.Entries = append(r.Entries, store.Entry{Weight: shape[0], Capacity: shape[1]})
		}
		require.Equal(t, c.granted, r.Granted(), c.shapes)
	}
}

func TestTicketsRiseWhenTheClockFalls(t *testing.T) {
	block := writer("a")
	block.Count = 3
	r := join(store.Record{}, block, writer("b"))
	r = store.Step(r, store.Change{Joins: []store.Join{writer("c")}}, now-second)
	require.Equal(t, []int64{now, now + 3, now + 4}, []int64{r.Entries[0].Ticket, r.Entries[1].Ticket, r.Entries[2].Ticket})
	require.Equal(t, now+4, r.Revision)
}

func TestJoinThatIsSentAgainOrMayNotWaitAddsNothing(t *testing.T) {
	r, try := queue("a"), writer("b")
	try.IfFits = true
	require.Equal(t, r.Entries, join(r, writer("a"), try).Entries)
}

func TestOnlyAWaitersLeaseIsCapped(t *testing.T) {
	r := queue("a", "b")
	require.Equal(t, now+60*second, r.Entries[0].Expires)
	require.Equal(t, now+store.WaiterTTL.Microseconds(), r.Entries[1].Expires)
}

func TestRenewalRevivesNothing(t *testing.T) {
	r := queue("a")
	renew := store.Change{Updates: []store.Update{{ID: "a", Ticket: now, TTL: time.Hour, Weight: full, Seats: 1}}}
	require.Len(t, store.Step(r, renew, r.Expires()-1).Entries, 1)
	require.Empty(t, store.Step(r, renew, r.Expires()).Entries)
}

func TestLateUpdatesNeitherShortenNorGrowAnEntry(t *testing.T) {
	r := update(queue("a"), store.Update{ID: "a", Ticket: now, Weight: 1, Seats: 1})
	require.EqualValues(t, 1, r.Entries[0].Weight)
	require.Equal(t, r.Entries, update(r, store.Update{ID: "a", Ticket: now, TTL: time.Second, Weight: full, Seats: 3}).Entries)
	require.Equal(t, r.Entries, update(r, store.Update{ID: "a", Ticket: now - 1, TTL: time.Hour, Freeze: true}).Entries)
}

func TestFrozenEntryCannotBeRenewed(t *testing.T) {
	r := update(queue("a"), store.Update{ID: "a", Ticket: now, TTL: time.Second, Weight: full, Seats: 1, Freeze: true})
	require.Equal(t, now+second, r.Expires())
	require.Equal(t, r.Entries, update(r, store.Update{ID: "a", Ticket: now, TTL: time.Hour, Weight: full, Seats: 1}).Entries)
}

func TestOnlyTheHeadPutsAndNeverOverAFinishedValue(t *testing.T) {
	put := func(r store.Record, id string, ticket int64, data string) store.Record {
		return store.Step(r, store.Change{Put: &store.Put{ID: id, Ticket: ticket, Data: []byte(data), Done: true, TTL: time.Hour}}, now)
	}
	r := queue("a", "b")
	require.Nil(t, put(r, "b", r.Entries[1].Ticket, "waiter").Value)
	require.Nil(t, put(r, "a", now-1, "duplicate").Value)
	r = put(put(r, "a", now, "first"), "a", now, "second")
	require.Equal(t, "first", string(r.Value.Data))
	require.NotNil(t, store.Step(r, store.Change{Forget: []string{"b"}}, now).Value)
	require.Nil(t, store.Step(r, store.Change{Forget: []string{"a"}}, now).Value)
}

func TestStepLeavesItsInputAlone(t *testing.T) {
	r := queue("a", "b", "c")
	before := slices.Clone(r.Entries)
	store.Step(r, store.Change{Leave: []string{"a"}, Updates: []store.Update{{ID: "b", Ticket: now + 1, Freeze: true}}}, now)
	require.Equal(t, before, r.Entries)
}

func TestReleaseWakesOnlyTheNextInLine(t *testing.T) {
	r := queue("a", "b", "c")
	require.Equal(t, map[string]bool{"b": true}, store.Woken(r, store.Step(r, store.Change{Leave: []string{"a"}}, now)))
}
