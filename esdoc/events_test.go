package esdoc_test

import (
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"slices"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/turnlock/turnlock"
	"github.com/turnlock/turnlock/esdoc"
)

// forgetful is an index that forgets a delete at once, as any does after a minute.
const forgetful = `{"settings":{"gc_deletes":"0s"}}`

func (f *fixture) putEvent(x *esdoc.Index, id string, version int64) bool {
	f.t.Helper()
	applied, err := esdoc.PutIfNewer(f.t.Context(), x, id, version, item{Stock: version})
	require.NoError(f.t, err)
	return applied
}

func (f *fixture) deleteEvent(x *esdoc.Index, id string, version int64) bool {
	f.t.Helper()
	applied, err := x.DeleteIfNewer(f.t.Context(), id, version)
	require.NoError(f.t, err)
	return applied
}

// forget waits until the server has no memory of a deleted document.
func (f *fixture) forget(id string) {
	for {
		err := f.cluster.Perform.Call(f.t.Context(), "PUT", "/"+f.name+"/_doc/"+id+"?version=0&version_type=external", item{}, nil)
		if err == nil {
			f.do("DELETE", "/_doc/"+id+"?version=0&version_type=external_gte", "")
			return
		}
		require.ErrorContains(f.t, err, "409")
	}
}

func TestLateEventNeverBringsADocumentBack(t *testing.T) {
	f := newFixture(t, forgetful)
	require.True(t, f.putEvent(f.Index, "a", 0))
	require.True(t, f.putEvent(f.Index, "a", 5))
	require.False(t, f.deleteEvent(f.Index, "a", 4))
	require.True(t, f.deleteEvent(f.Index, "a", 5))
	require.True(t, f.deleteEvent(f.Index, "early", 5))
	for _, id := range []string{"a", "early"} {
		f.forget(id)
		require.False(t, f.putEvent(f.Index, id, 3))
		require.False(t, f.putEvent(f.Index, id, 5))
		require.False(t, f.deleteEvent(f.Index, id, 5))
	}
	require.Zero(t, f.cluster.Count(t, "*"+f.name+"*"))
	require.True(t, f.putEvent(f.Index, "a", esdoc.MaxVersion-1))
	require.True(t, f.deleteEvent(f.Index, "a", esdoc.MaxVersion))
}

func TestEventsAndOtherWritesMix(t *testing.T) {
	f := newFixture(t, "")
	for range 5 {
		f.put("a", `{"name":"old"}`)
	}
	require.True(t, f.putEvent(f.Index, "a", 1))
	f.add("a", 10)
	require.False(t, f.putEvent(f.Index, "a", 1))
	require.Equal(t, `{"stock":11}`, f.stored("a"))
	require.True(t, f.putEvent(f.Index, "a", 2))

	require.True(t, f.deleteEvent(f.Index, "a", 3))
	_, err := esdoc.Create(t.Context(), f.Index, "a", item{Stock: 7})
	require.NoError(t, err)
	require.False(t, f.putEvent(f.Index, "a", 2))
	require.Equal(t, `{"stock":7}`, f.stored("a"))
}

func TestPutThatPausesAcrossADeleteLeavesNothing(t *testing.T) {
	f := newFixture(t, forgetful)
	f.putEvent(f.intercepted(1, before(func() {
		f.deleteEvent(f.Index, "a", 9)
		f.forget("a")
	})), "a", 1)
	require.Empty(t, f.stored("a"))
}

func TestPutWhoseWriterIsGoneCannotFollowADelete(t *testing.T) {
	f := newFixture(t, "")
	var late send
	require.False(t, f.putEvent(f.intercepted(1, func(s send) (*http.Response, error) {
		late = s
		f.deleteEvent(f.Index, "a", 9)
		return nil, io.ErrUnexpectedEOF
	}), "a", 1))
	f.discard(late)
	require.Empty(t, f.stored("a"))
}

func TestDeleteFindsADocumentCreatedMeanwhile(t *testing.T) {
	f := newFixture(t, "")
	for id, version := range map[string]int64{"older": 1, "newer": 10} {
		f.deleteEvent(f.interceptedAt("_bulk", 1, before(func() { f.putEvent(f.Index, id, version) })), id, 9)
	}
	require.Empty(t, f.stored("older"))
	require.Equal(t, `{"stock":10}`, f.stored("newer"))
}

func TestRedeliveryFinishesADeleteThatDiedHalfway(t *testing.T) {
	f := newFixture(t, "")
	f.putEvent(f.Index, "a", 1)
	_, err := f.intercepted(1, func(send) (*http.Response, error) {
		return &http.Response{StatusCode: http.StatusUnauthorized, Body: http.NoBody}, nil
	}).DeleteIfNewer(t.Context(), "a", 2)
	require.ErrorIs(t, err, turnlock.ErrUnknownOutcome)
	require.NotEmpty(t, f.stored("a"))
	f.deleteEvent(f.Index, "a", 2)
	require.Empty(t, f.stored("a"))
}

func TestEventWithALostAnswerIsReportedAsApplied(t *testing.T) {
	f := newFixture(t, "")
	for name, hook := range map[string]func(func()) interceptor{"lost": f.lost, "twice": f.twice} {
		require.True(t, f.putEvent(f.intercepted(1, hook(nothing)), name, 1))
		require.True(t, f.putEvent(f.intercepted(1, hook(nothing)), name, 2))
		require.True(t, f.deleteEvent(f.interceptedAt("_bulk", 1, hook(nothing)), name, 3))
		require.Empty(t, f.stored(name))
	}
}

func TestDroppedIndexOfTombstonesIsMadeAgain(t *testing.T) {
	f := newFixture(t, "")
	require.True(t, f.deleteEvent(f.Index, "a", 1))
	f.cluster.Do(t, "DELETE", "/turnlock-deleted-"+f.name+"-records", "")
	require.True(t, f.deleteEvent(f.Index, "b", 2))
	require.False(t, f.putEvent(f.via(f.cluster.Perform, esdoc.Config{}), "b", 1))
}

func TestBulkHasAnOutcomeForEachEvent(t *testing.T) {
	f := newFixture(t, `{"mappings":{"properties":{"stock":{"type":"byte"}}}}`)
	outcomes, err := esdoc.Apply(t.Context(), f.Index, []esdoc.Event[item]{
		{ID: "a", Version: 2, Doc: item{Stock: 2}},
		{ID: "a", Version: 1, Doc: item{Stock: 1}},
		{ID: "a", Version: 3, Doc: item{Stock: 1000}},
		{ID: "", Version: 1},
		{ID: "b", Version: 1},
		{ID: "b", Version: 2, Deleted: true},
		{ID: "b", Version: 2, Deleted: true},
	})
	require.ErrorContains(t, err, "2 of 7 events failed")
	require.ErrorIs(t, outcomes[2].Err, turnlock.ErrRefused)
	require.ErrorIs(t, outcomes[3].Err, turnlock.ErrInvalid)
	outcomes[2].Err, outcomes[3].Err = nil, nil
	require.Equal(t, []esdoc.Outcome{{Applied: true}, {}, {}, {}, {Applied: true}, {Applied: true}, {}}, outcomes)
	require.Equal(t, `{"stock":2}`, f.stored("a"))
	require.Empty(t, f.stored("b"))
}

func TestShuffledRepeatedEventsEndRight(t *testing.T) {
	for name, definition := range map[string]string{"default": "", "forgetful": forgetful} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t, definition)
			const docs, versions, consumers = 150, 8, 6
			random := rand.New(rand.NewPCG(1, 2))
			var events []esdoc.Event[item]
			want := map[string]string{}
			for i := range docs * versions {
				e := esdoc.Event[item]{ID: fmt.Sprint(i % docs), Version: int64(i), Deleted: random.IntN(3) == 0, Doc: item{Stock: int64(i)}}
				if events, want[e.ID] = append(events, e), ""; !e.Deleted {
					want[e.ID] = fmt.Sprintf(`{"stock":%d}`, i)
				}
			}
			events = slices.Repeat(events, 2)
			random.Shuffle(len(events), func(i, j int) { events[i], events[j] = events[j], events[i] })

			// One consumer takes more than fits in one request, one goes singly, and some answers are lost.
			shares := append([][]esdoc.Event[item]{events[:1100], events[1100:1200]}, slices.Collect(slices.Chunk(events[1200:], 300))...)
			var requests atomic.Int64
			x := f.via(func(req *http.Request) (*http.Response, error) {
				if requests.Add(1)%13 == 0 {
					return f.lost(nothing)(func() (*http.Response, error) { return f.cluster.Perform(req) })
				}
				return f.cluster.Perform(req)
			}, esdoc.Config{})
			together(t, consumers, func(i int) (err error) {
				size := []int{1100, 1, 20, 20, 50, 300}[i]
				for batch := range slices.Chunk(shares[i], size) {
					_, failure := esdoc.Apply(t.Context(), x, batch)
					err = errors.Join(err, failure)
				}
				return err
			})
			for id, source := range want {
				require.Equal(t, source, f.stored(id), id)
			}
		})
	}
}

func TestConcurrentCopiesOfAnEventApplyOnce(t *testing.T) {
	f := newFixture(t, "")
	handles := []*esdoc.Index{f.Index, f.via(f.cluster.Perform, esdoc.Config{})}
	var applied atomic.Int64
	together(t, 50, func(i int) error {
		ok, err := esdoc.PutIfNewer(t.Context(), handles[i%2], "a", 1, item{})
		if ok {
			applied.Add(1)
		}
		return err
	})
	require.EqualValues(t, 1, applied.Load())
}
