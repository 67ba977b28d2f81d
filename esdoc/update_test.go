package esdoc_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/turnlock/turnlock"
	"github.com/turnlock/turnlock/esdoc"
	"github.com/turnlock/turnlock/store/memstore"
)

func TestOneOfTwoWritersAtSequenceNumberZeroWins(t *testing.T) {
	f := newFixture(t, "")
	f.put("a", `{"stock":1}`)
	_, at := f.get("a")
	require.True(t, strings.HasPrefix(string(at), "0.1."), at)
	slow := f.intercepted(1, before(func() {
		_, err := esdoc.Replace(t.Context(), f.Index, "a", esdoc.RevisionAt(0, 1), item{Stock: 2})
		require.NoError(t, err)
	}))
	_, err := esdoc.Replace(t.Context(), slow, "a", at, item{Stock: 3})
	require.ErrorIs(t, err, turnlock.ErrConflict)
	require.Equal(t, `{"stock":2}`, f.stored("a"))
}

func TestCreateOnlyAndReplaceHaveOneWinner(t *testing.T) {
	f := newFixture(t, "")
	handles := []*esdoc.Index{f.Index, f.via(f.cluster.Perform, esdoc.Config{}), f.via(f.cluster.Perform, esdoc.Config{})}
	race := func(write func(*esdoc.Index, int64) error) {
		var winners, winner atomic.Int64
		together(t, 30, func(i int) error {
			err := write(handles[i%3], int64(i))
			if err == nil {
				winners.Add(1)
				winner.Store(int64(i))
			} else if !errors.Is(err, turnlock.ErrConflict) {
				return err
			}
			return nil
		})
		got, _ := f.get("a")
		require.EqualValues(t, 1, winners.Load())
		require.Equal(t, winner.Load(), got.Stock)
	}
	race(func(x *esdoc.Index, n int64) error {
		_, err := esdoc.Create(t.Context(), x, "a", item{Stock: n})
		return err
	})
	_, at := f.get("a")
	race(func(x *esdoc.Index, n int64) error {
		_, err := esdoc.Replace(t.Context(), x, "a", at, item{Stock: n})
		return err
	})
}

// They gather behind a call that changes nothing, so all find their revision in one read.
func TestReplacesThatShareAWriteHaveOneWinner(t *testing.T) {
	f, ctx := newFixture(t, ""), t.Context()
	at, err := esdoc.Create(ctx, f.Index, "a", item{})
	require.NoError(t, err)
	var started, done sync.WaitGroup
	var winners atomic.Int64
	_, _, err = esdoc.Update(ctx, f.Index, "a", func(*item) error {
		for n := range int64(20) {
			started.Add(1)
			done.Go(func() {
				started.Done()
				if _, err := esdoc.Replace(ctx, f.Index, "a", at, item{Stock: n}); !errors.Is(err, turnlock.ErrConflict) {
					winners.Add(1)
				}
			})
		}
		started.Wait()
		return nil
	})
	done.Wait()
	require.NoError(t, err)
	require.EqualValues(t, 1, winners.Load())
}

func TestEveryKindOfWriteEndsARevision(t *testing.T) {
	f, ctx := newFixture(t, ""), t.Context()
	lease := lockOn(t, memstore.New(), "name")
	for name, write := range map[string]func(id string, at esdoc.Revision) error{
		"foreign": func(id string, _ esdoc.Revision) error { f.put(id, `{"stock":5}`); return nil },
		"update": func(id string, _ esdoc.Revision) error {
			_, _, err := esdoc.Update(ctx, f.Index, id, increment)
			return err
		},
		"take": func(id string, _ esdoc.Revision) error { _, err := f.Take(ctx, id, "stock", 1); return err },
		"event": func(id string, _ esdoc.Revision) error {
			_, err := esdoc.PutIfNewer(ctx, f.Index, id, 1, item{})
			return err
		},
		"stamp": func(id string, _ esdoc.Revision) error {
			_, _, err := esdoc.Get[item](ctx, f.Index, id, esdoc.Fenced(lease))
			return err
		},
		"same": func(id string, at esdoc.Revision) error {
			_, err := esdoc.Replace(ctx, f.Index, id, at, item{Stock: 5})
			return err
		},
		"again": func(id string, at esdoc.Revision) error {
			require.NoError(t, f.Delete(ctx, id, at))
			_, err := esdoc.Create(ctx, f.Index, id, item{Stock: 5})
			return err
		},
	} {
		at, err := esdoc.Create(ctx, f.Index, name, item{Stock: 5})
		require.NoError(t, err)
		_, read := f.get(name)
		require.Equal(t, at, read)
		require.NoError(t, write(name, at))
		_, err = esdoc.Replace(ctx, f.Index, name, at, item{Stock: 99})
		require.ErrorIs(t, err, turnlock.ErrConflict, name)
		require.ErrorIs(t, f.Delete(ctx, name, at), turnlock.ErrConflict, name)
		require.NotContains(t, f.stored(name), "99")
	}
}

func TestRevisionOfADeletedIndexNeverMatches(t *testing.T) {
	f := newFixture(t, "")
	old, err := esdoc.Create(t.Context(), f.Index, "a", item{})
	require.NoError(t, err)
	f.do("DELETE", "", "")
	_, _, err = esdoc.Get[item](t.Context(), f.Index, "a")
	require.ErrorIs(t, err, turnlock.ErrNotFound)
	fresh, err := esdoc.Create(t.Context(), f.Index, "a", item{})
	require.NoError(t, err)
	require.Equal(t, old[:4], fresh[:4], "the sequence number and the term are the same")
	require.ErrorIs(t, f.Delete(t.Context(), "a", old), turnlock.ErrConflict)
	require.NoError(t, f.Delete(t.Context(), "a", ` W/"`+fresh+`" `))
}

func TestDeletedDocumentIsNotFoundAndStaysDeleted(t *testing.T) {
	f, ctx := newFixture(t, ""), t.Context()
	f.put("a", `{"stock":1}`)
	_, at := f.get("a")
	slow := f.intercepted(1, before(func() { require.NoError(t, f.Delete(ctx, "a", at)) }))
	_, _, err := esdoc.Update(ctx, slow, "a", increment)
	require.ErrorIs(t, err, turnlock.ErrNotFound)
	_, err = esdoc.Replace(ctx, f.Index, "a", at, item{})
	require.ErrorIs(t, err, turnlock.ErrNotFound)
	_, err = f.Add(ctx, "a", "stock", 1)
	require.ErrorIs(t, err, turnlock.ErrNotFound)
	require.ErrorIs(t, f.Delete(ctx, "a", at), turnlock.ErrNotFound)
	require.Empty(t, f.stored("a"))
}

func TestConcurrentUpdatesAreCombinedAndNoneIsLost(t *testing.T) {
	f := newFixture(t, "")
	f.put("a", `{"stock":0}`)
	handles := []*esdoc.Index{f.Index, f.via(f.cluster.Perform, esdoc.Config{}), f.via(f.cluster.Perform, esdoc.Config{})}
	var seen, revisions sync.Map
	errOwn := errors.New("own")
	together(t, 60, func(i int) error {
		for n := range 11 {
			got, at, err := esdoc.Update(t.Context(), handles[i%3], "a", func(v *item) error {
				if v.Stock++; n == 5 {
					return errOwn
				}
				return nil
			})
			if n == 5 && err == errOwn { //nolint:errorlint // it must come back as it is
				continue
			}
			if _, twice := seen.LoadOrStore(got.Stock, nil); err != nil || twice {
				return fmt.Errorf("stock %d: %w", got.Stock, err)
			}
			if _, twice := revisions.LoadOrStore(at, nil); twice && at != "0.0" {
				return fmt.Errorf("two states have the revision %s", at)
			}
		}
		return nil
	})
	require.Equal(t, `{"stock":600}`, f.stored("a"))
	var doc struct {
		Version int `json:"_version"`
	}
	require.NoError(t, json.Unmarshal([]byte(f.do("GET", "/_doc/a", "")), &doc))
	require.Less(t, doc.Version, 300, "the calls were not combined")
}

func TestCancelDuringBackOffIsTheContextsError(t *testing.T) {
	f := newFixture(t, "")
	f.put("a", `{"stock":0}`)
	ctx, cancel := context.WithCancel(t.Context())
	runs := 0
	_, _, err := esdoc.Update(ctx, f.via(f.cluster.Perform, esdoc.Config{}), "a", func(v *item) error {
		f.add("a", 1)
		if v.Name, runs = "never", runs+1; runs == 3 {
			cancel()
		}
		return nil
	})
	require.ErrorIs(t, err, context.Canceled)
	require.NotErrorIs(t, err, turnlock.ErrUnknownOutcome)
	require.Equal(t, `{"stock":3}`, f.stored("a"))
}

func TestWhatTheTypeDoesNotKnowSurvives(t *testing.T) {
	f := newFixture(t, `{"mappings":{"dynamic":false}}`)
	type line struct {
		ID  string `json:"id,omitempty"`
		Qty int    `json:"qty"`
	}
	type order struct {
		Note    string `json:"note,omitempty"`
		Count   int    `json:"count"`
		Unset   int    `json:"unset"`
		Address struct {
			City string `json:"city"`
		} `json:"address"`
		Lines, Bare []line
	}
	f.put("a", `{"big": 123456789012345678901.50, "note": "x", "Count": 1, "address": {"city": "a", "zip": "1"},
		"Lines": [{"id": "x", "qty": 1, "tax": 1}, {"id": "y", "qty": 1, "tax": 2}], "Bare": [{"qty": 1, "tax": 3}, {"qty": 2, "tax": 4}]}`)
	_, _, err := esdoc.Update(t.Context(), f.Index, "a", func(o *order) error {
		o.Note, o.Count, o.Address.City, o.Lines, o.Bare[1].Qty = "", 2, "b", []line{{"y", 5}, {"z", 6}}, 7
		return nil
	})
	require.NoError(t, err)
	want := `{"Bare":[{"qty":1,"tax":3},{"qty":7,"tax":4}],"Count":2,"Lines":[{"id":"y","qty":5,"tax":2},{"id":"z","qty":6}],` +
		`"address":{"city":"b","zip":"1"},"big":123456789012345678901.50}`
	require.Equal(t, want, f.stored("a"))

	_, _, err = esdoc.Update(t.Context(), f.Index, "a", func(o *order) error { o.Bare = []line{{Qty: 9}}; return nil })
	require.ErrorIs(t, err, turnlock.ErrInvalid)
	require.ErrorContains(t, err, `"Bare"`)

	_, at := f.get("a")
	whole, same, err := esdoc.Update(t.Context(), f.Index, "a", func(*map[string]any) error { return nil })
	require.NoError(t, err)
	require.Equal(t, at, same, "an update that changes nothing wrote")
	require.NotContains(t, whole, esdoc.DefaultField)
	_, err = esdoc.Replace(t.Context(), f.Index, "a", at, map[string]any{"big": whole["big"], esdoc.DefaultField: "stale"})
	require.NoError(t, err)
	require.Equal(t, `{"big":123456789012345678901.50}`, f.stored("a"))
}

func TestReadsAskForVectorsUntilTheServerObjects(t *testing.T) {
	f := newFixture(t, "")
	f.put("a", `{"stock":0}`)
	var queries []string
	x := f.via(func(req *http.Request) (*http.Response, error) {
		queries = append(queries, req.URL.RawQuery)
		return f.cluster.Perform(req)
	}, esdoc.Config{})
	for range 2 {
		_, _, err := esdoc.Get[item](t.Context(), x, "a")
		require.NoError(t, err)
	}
	require.Equal(t, []string{"_source_exclude_vectors=false", "", ""}, queries)
}

func TestIndexWithoutSourceIsRefused(t *testing.T) {
	f := newFixture(t, `{"mappings":{"_source":{"enabled":false}}}`)
	f.put("a", `{"stock":5}`)
	f.do("POST", "/_refresh", "")
	_, err := f.Add(t.Context(), "a", "stock", 1)
	require.ErrorIs(t, err, turnlock.ErrRefused)
	require.ErrorContains(t, err, "_source")
}

func TestExactlyTheStockIsSold(t *testing.T) {
	f := newFixture(t, "")
	f.put("a", `{"stock":100}`)
	handles := []*esdoc.Index{f.Index, f.via(f.cluster.Perform, esdoc.Config{})}
	var sold atomic.Int64
	together(t, 300, func(i int) error {
		_, err := handles[i%2].Take(t.Context(), "a", "stock", 1)
		if err == nil {
			sold.Add(1)
		} else if !errors.Is(err, esdoc.ErrInsufficient) {
			return err
		}
		return nil
	})
	require.EqualValues(t, 100, sold.Load())
	require.Equal(t, `{"stock":0}`, f.stored("a"))
}

func TestBoundsAndPaths(t *testing.T) {
	f, ctx := newFixture(t, `{"mappings":{"dynamic":false}}`), t.Context()
	f.put("a", `{"n":5.0,"flat.n":2,"deep":{"n":3},"half":0.5,"text":"7","max":9223372036854775807}`)
	gives := func(want int64) func(int64, error) {
		return func(got int64, err error) { t.Helper(); require.NoError(t, err); require.Equal(t, want, got) }
	}
	fails := func(want error) func(int64, error) {
		return func(_ int64, err error) { t.Helper(); require.ErrorIs(t, err, want) }
	}
	gives(-1)(f.Take(ctx, "a", "n", 6, esdoc.Floor(-1)))
	gives(1)(f.Take(ctx, "a", "flat.n", 1))
	gives(4)(f.Add(ctx, "a", "deep.n", 1, esdoc.Ceiling(4)))
	gives(2)(f.Add(ctx, "a", "new.n", 2))
	fails(esdoc.ErrOverLimit)(f.Add(ctx, "a", "deep.n", 1, esdoc.Ceiling(4)))
	fails(esdoc.ErrOverLimit)(f.Add(ctx, "a", "max", 1))
	fails(esdoc.ErrInsufficient)(f.Take(ctx, "a", "n", math.MaxInt64))
	for _, field := range []string{"half", "text", "deep", "n.x", "", "a..b", " n", "_turnlock.floor"} {
		fails(turnlock.ErrInvalid)(f.Add(ctx, "a", field, 1))
	}
	fails(turnlock.ErrInvalid)(f.Take(ctx, "a", "n", 0))
	fails(turnlock.ErrInvalid)(f.Add(ctx, "a", "n", -1))
	fails(turnlock.ErrInvalid)(f.Take(ctx, "a", "n", 1, esdoc.Ceiling(1)))
	_, err := f.Take(ctx, "a", "flat.n", 2)
	refusal, _ := errors.AsType[*esdoc.BoundError](err)
	require.Equal(t, &esdoc.BoundError{Field: "flat.n", Value: 1, Delta: -2}, refusal)
	require.Equal(t, `{"deep":{"n":4},"flat.n":1,"half":0.5,"max":9223372036854775807,"n":-1,"new":{"n":2},"text":"7"}`, f.stored("a"))
}

func TestIDsAndRoutingMayHaveAnyCharacters(t *testing.T) {
	f, ctx := newFixture(t, `{"settings":{"number_of_shards":3},"mappings":{"_routing":{"required":true}}}`), t.Context()
	ids := []string{"a/b", "a%2Fb", "..", "_search", "?x=1#y", " ", "a\n{\"delete\":{}}", "\x00", `"\`, "é😀", "01", "1", "a+b", strings.Repeat("é", 256)}
	for i, id := range ids {
		routed := esdoc.Routing(ids[(i+1)%len(ids)])
		_, err := esdoc.Create(ctx, f.Index, id, item{Name: id}, routed)
		require.NoError(t, err)
		got, at, err := esdoc.Update(ctx, f.Index, id, increment, routed)
		require.NoError(t, err)
		require.Equal(t, item{id, 1}, got)
		require.NoError(t, f.Delete(ctx, id, at, routed))
		applied, err := f.DeleteIfNewer(ctx, id, 2, routed)
		require.True(t, applied, err)
		for version, want := range []bool{false, false, false, true} {
			applied, err = esdoc.PutIfNewer(ctx, f.Index, id, int64(version), item{}, routed)
			require.NoError(t, err)
			require.Equal(t, want, applied)
		}
	}
	require.Equal(t, len(ids), f.cluster.Count(t, f.name))
	_, _, err := esdoc.Get[item](ctx, f.Index, "1")
	require.ErrorIs(t, err, turnlock.ErrRefused)
	require.ErrorContains(t, err, "routing is required")
}

func TestBadInputIsNamed(t *testing.T) {
	f, ctx := newFixture(t, `{"mappings":{"dynamic":false}}`), t.Context()
	bad := func(fault string, err error) {
		t.Helper()
		require.ErrorIs(t, err, turnlock.ErrInvalid)
		require.ErrorContains(t, err, fault)
	}
	second := func(_ any, err error) error { return err }
	f.put("a", `{"stock":"many"}`)
	bad("0 bytes", second(esdoc.Create(ctx, f.Index, "", item{})))
	bad("513 bytes", second(esdoc.Create(ctx, f.Index, strings.Repeat("x", 513), item{})))
	bad("UTF-8", second(esdoc.Create(ctx, f.Index, "\xff", item{})))
	bad("JSON object", second(esdoc.Create(ctx, f.Index, "b", []int{1})))
	bad("JSON object", second(esdoc.Create[*item](ctx, f.Index, "b", nil)))
	bad("NaN", second(esdoc.Create(ctx, f.Index, "b", map[string]float64{"x": math.NaN()})))
	bad("not a revision", f.Delete(ctx, "a", ""))
	bad("doesn't fit", second(esdoc.Replace(ctx, f.Index, "a", "0.1", item{})))
	bad("lease is nil", second(f.Take(ctx, "a", "n", 1, esdoc.Fenced(nil))))
	bad("version is -1", second(f.DeleteIfNewer(ctx, "a", -1)))
	bad("can't be fenced", second(f.DeleteIfNewer(ctx, "a", 1, esdoc.Fenced(nil))))
	bad("index name", second(esdoc.New(f.cluster.Perform, "logs-*", esdoc.Config{})))
	bad("top level", second(esdoc.New(f.cluster.Perform, "logs", esdoc.Config{Field: "a.b"})))
	bad("must start with", second(esdoc.Dial("http://"+f.cluster.Addr)))
	require.Equal(t, 1, f.cluster.Count(t, f.name))
}

func TestForeignOrNewerBookkeepingIsLeftAlone(t *testing.T) {
	f := newFixture(t, `{"mappings":{"dynamic":false}}`)
	for source, fault := range map[string]string{`{"format":2,"writes":"x"}`: "upgrade Turnlock", `"mine"`: "Config.Field", `{"a":1}`: "Config.Field"} {
		f.put("a", `{"_turnlock":`+source+`}`)
		_, err := f.Add(t.Context(), "a", "stock", 1)
		require.ErrorIs(t, err, turnlock.ErrRefused)
		require.ErrorContains(t, err, fault)
		_, err = f.DeleteIfNewer(t.Context(), "a", 1)
		require.ErrorContains(t, err, fault)
		require.Equal(t, "{}", f.stored("a"))
	}
}

func TestStrictMappingsErrorHasTheRemedy(t *testing.T) {
	f := newFixture(t, `{"mappings":{"dynamic":"strict","properties":{"stock":{"type":"byte"}}}}`)
	f.put("a", `{"stock":0}`)
	_, err := f.Add(t.Context(), "a", "stock", 1)
	require.ErrorIs(t, err, turnlock.ErrRefused)
	_, remedy, _ := strings.Cut(err.Error(), "PUT /"+f.name+"/_mapping ")
	f.do("PUT", "/_mapping", remedy)

	// A change that the mapping rejects fails only its own caller.
	together(t, 40, func(i int) error {
		_, err := f.Add(t.Context(), "a", []string{"stock", "other"}[i%2], 1)
		if i%2 == 1 && errors.Is(err, turnlock.ErrRefused) && !strings.Contains(err.Error(), "PUT") {
			return nil
		}
		return err
	})
	require.Equal(t, `{"stock":20}`, f.stored("a"))
}
