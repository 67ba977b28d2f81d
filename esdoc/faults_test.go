package esdoc_test

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/turnlock/turnlock"
	"github.com/turnlock/turnlock/esdoc"
	"github.com/turnlock/turnlock/internal/estest"
	"github.com/turnlock/turnlock/internal/faultproxy"
)

func TestDroppedReplyAppliesOnce(t *testing.T) {
	f := newFixture(t, "")
	f.put("a", `{"stock":0}`)
	proxy := faultproxy.Start(t, f.cluster.Addr)
	x := f.via(estest.At(t, proxy.Addr).Perform, esdoc.Config{Timeout: 3 * time.Second})
	for i, drop := range []func(string) <-chan struct{}{proxy.CloseOnNextReply, proxy.DropNextReply} {
		dropped := drop("_bulk")
		got, at, err := esdoc.Update(t.Context(), x, "a", increment)
		<-dropped
		require.NoError(t, err)
		now, current := f.get("a")
		require.EqualValues(t, i+1, now.Stock)
		require.Equal(t, now, got)
		require.Equal(t, current, at)
	}
}

func TestConflictWithItsOwnWriteAppliesOnce(t *testing.T) {
	f, ctx := newFixture(t, ""), t.Context()
	for name, hook := range map[string]func(func()) interceptor{"lost": f.lost, "twice": f.twice} {
		_, err := esdoc.Create(ctx, f.intercepted(1, hook(nothing)), name, item{})
		require.NoError(t, err)
		_, at := f.get(name)
		_, err = esdoc.Replace(ctx, f.intercepted(1, hook(nothing)), name, at, item{Stock: 1})
		require.NoError(t, err)

		// More writes follow than the log has room for.
		got, at, err := esdoc.Update(ctx, f.intercepted(1, hook(func() {
			for range 260 {
				f.add(name, 10)
			}
		})), name, increment)
		require.NoError(t, err)
		require.EqualValues(t, 2, got.Stock)
		require.ErrorIs(t, f.Delete(ctx, name, at), turnlock.ErrConflict, "the revision is not that of the returned value")
		require.Equal(t, `{"stock":2602}`, f.stored(name))
		require.Less(t, len(f.do("GET", "/_source/"+name, "")), 300)
	}
}

func TestSharedRequestsKeepDocumentsApart(t *testing.T) {
	f := newFixture(t, `{"mappings":{"properties":{"stock":{"type":"short"}}}}`)
	const docs, rounds = 40, 10
	var requests, failures atomic.Int64
	x := f.via(func(req *http.Request) (*http.Response, error) {
		if requests.Add(1)%17 == 0 {
			return f.lost(nothing)(func() (*http.Response, error) { return f.cluster.Perform(req) })
		}
		return f.cluster.Perform(req)
	}, esdoc.Config{})
	together(t, docs, func(i int) error {
		id := fmt.Sprint(i)
		_, err := esdoc.Create(t.Context(), x, id, item{Name: id})
		for n := 0; n < rounds && err == nil; n++ {
			if _, err := x.Add(t.Context(), id, "stock", 1<<20); err != nil {
				failures.Add(1)
			}
			_, err = x.Add(t.Context(), id, "stock", int64(i+1))
		}
		return err
	})
	for i := range docs {
		require.Equal(t, fmt.Sprintf(`{"name":"%d","stock":%d}`, i, rounds*(i+1)), f.stored(fmt.Sprint(i)))
	}
	require.EqualValues(t, docs*rounds, failures.Load())
	require.Less(t, requests.Load(), int64(4*docs*rounds), "no request was shared")
}

func TestLateWriteIsNotAppliedAgain(t *testing.T) {
	f := newFixture(t, "")
	f.put("a", `{"stock":0}`)
	var late send
	_, err := f.intercepted(1, func(s send) (*http.Response, error) {
		late = s
		f.add("a", 10)
		return nil, io.ErrUnexpectedEOF
	}).Add(t.Context(), "a", "stock", 1)
	require.NoError(t, err)
	f.discard(late)
	require.Equal(t, `{"stock":11}`, f.stored("a"))
}

func TestErasedTraceIsAnUnknownOutcome(t *testing.T) {
	f, ctx := newFixture(t, ""), t.Context()
	for name, hook := range map[string]func(func()) interceptor{"lost": f.lost, "twice": f.twice} {
		for _, addedSince := range []int64{0, 10} {
			f.put(name, `{"stock":0}`)
			// Another program reads into a struct and writes that back, without the bookkeeping.
			_, err := f.intercepted(1, hook(func() {
				if f.put(name, f.stored(name)); addedSince > 0 {
					f.add(name, addedSince)
				}
			})).Add(ctx, name, "stock", 1)
			require.ErrorIs(t, err, turnlock.ErrUnknownOutcome)
			require.NotErrorIs(t, err, turnlock.ErrConflict)
			require.Equal(t, fmt.Sprintf(`{"stock":%d}`, 1+addedSince), f.stored(name))
		}
	}
	// One foreign write can't hide another, and partial updates keep the log.
	f.put("a", `{"stock":0}`)
	_, err := f.intercepted(1, before(func() { f.put("a", `{"stock":10}`) })).Add(ctx, "a", "stock", 1)
	require.NoError(t, err)
	_, err = f.intercepted(1, f.lost(func() {
		f.do("POST", "/_update/a", `{"script":"ctx._source.stock += 100"}`)
	})).Add(ctx, "a", "stock", 1)
	require.NoError(t, err)
	require.Equal(t, `{"stock":112}`, f.stored("a"))
}

func TestLostAnswerAndADeleteIsAnUnknownOutcome(t *testing.T) {
	f, ctx := newFixture(t, ""), t.Context()
	at, err := esdoc.Create(ctx, f.Index, "a", item{})
	require.NoError(t, err)
	require.ErrorIs(t, f.intercepted(1, f.lost(nothing)).Delete(ctx, "a", at), turnlock.ErrUnknownOutcome)

	_, err = esdoc.Create(ctx, f.Index, "a", item{})
	require.NoError(t, err)
	_, err = f.intercepted(1, f.lost(func() {
		f.do("DELETE", "/_doc/a", "")
		_, err := esdoc.Create(ctx, f.Index, "a", item{Stock: 50})
		require.NoError(t, err)
	})).Add(ctx, "a", "stock", 1)
	require.ErrorIs(t, err, turnlock.ErrUnknownOutcome)
	require.Equal(t, `{"stock":50}`, f.stored("a"))
}

// The vendors' clients resend after a lost answer, and report only the second one.
func TestAClientsOwnResendIsNoticed(t *testing.T) {
	f := newFixture(t, "")
	at, err := esdoc.Create(t.Context(), f.Index, "a", item{})
	require.NoError(t, err)
	x := f.via(func(req *http.Request) (*http.Response, error) {
		f.discard(func() (*http.Response, error) { return f.cluster.Perform(req) })
		req.Body, _ = req.GetBody()
		return f.cluster.Perform(req)
	}, esdoc.Config{})
	require.ErrorIs(t, x.Delete(t.Context(), "a", at), turnlock.ErrUnknownOutcome, "it was this call that deleted it")
	require.Empty(t, f.stored("a"))
}

// A replica may lag behind the write that caused a conflict.
func TestLaggingReadDoesNotHideTheWrite(t *testing.T) {
	f := newFixture(t, "")
	f.put("a", `{"stock":0}`)
	old := f.do("POST", "/_mget", `{"ids":["a"]}`)
	reads, writes := 0, 0
	x := f.via(func(req *http.Request) (*http.Response, error) {
		if strings.HasSuffix(req.URL.Path, "_mget") {
			if reads += min(writes, 1); reads == 1 {
				return &http.Response{StatusCode: http.StatusOK, Body: io.NopCloser(strings.NewReader(old))}, nil
			}
		} else if writes++; writes == 1 {
			f.discard(func() (*http.Response, error) { return f.cluster.Perform(req.WithContext(t.Context())) })
			req.Body, _ = req.GetBody()
		}
		return f.cluster.Perform(req)
	}, esdoc.Config{})
	_, err := x.Add(t.Context(), "a", "stock", 1)
	require.NoError(t, err)
	require.Equal(t, `{"stock":1}`, f.stored("a"))
	require.Equal(t, 3, writes, "each read must be proved by a write")
}

func TestCopiedDocumentStillTellsConflicts(t *testing.T) {
	f := newFixture(t, "")
	f.put("a", `{"stock":0,"_turnlock":{"format":1,"floor":900,"writes":[[1,2,950,3]]}}`) // as a reindex leaves it
	_, err := f.intercepted(1, before(func() { f.add("a", 10); f.add("a", 10) })).Add(t.Context(), "a", "stock", 1)
	require.NoError(t, err)
	require.Equal(t, `{"stock":21}`, f.stored("a"))
}

// With this block, which a full disk sets, the server answers each item with 429 inside a 200.
func TestTooManyRequestsIsWaitedOut(t *testing.T) {
	f, ctx := newFixture(t, ""), t.Context()
	f.put("a", `{"stock":0}`)
	block := func(on string) { f.do("PUT", "/_settings", `{"index.blocks.read_only_allow_delete":`+on+`}`) }
	lifted := func() *esdoc.Index { block("true"); return f.intercepted(3, before(func() { block("null") })) }
	_, err := lifted().Add(ctx, "a", "stock", 1)
	require.NoError(t, err)
	applied, err := esdoc.PutIfNewer(ctx, lifted(), "b", 1, item{})
	require.True(t, applied, err)

	_, err = f.intercepted(1, func(send) (*http.Response, error) { // as a gateway turns a whole request away
		return &http.Response{StatusCode: http.StatusTooManyRequests, Body: http.NoBody}, nil
	}).Add(ctx, "a", "stock", 1)
	require.NoError(t, err)
	require.Equal(t, `{"stock":2}`, f.stored("a"))
}

func TestOutageSaysWhetherTheWriteLeft(t *testing.T) {
	f := newFixture(t, "")
	f.put("a", `{"stock":0}`)
	proxy := faultproxy.Start(t, f.cluster.Addr)
	away := estest.At(t, proxy.Addr)
	proxy.Close()
	x := f.via(func(req *http.Request) (*http.Response, error) {
		if strings.HasSuffix(req.URL.Path, "_mget") {
			return f.cluster.Perform(req)
		}
		return away.Perform(req)
	}, esdoc.Config{Timeout: 500 * time.Millisecond})
	_, err := x.Add(t.Context(), "a", "stock", 1)
	require.ErrorIs(t, err, turnlock.ErrUnavailable)
	require.NotErrorIs(t, err, turnlock.ErrUnknownOutcome)
	require.NotErrorIs(t, err, context.DeadlineExceeded)

	ctx, cancel := context.WithCancel(t.Context())
	_, err = f.intercepted(1, f.lost(cancel)).Add(ctx, "a", "stock", 1)
	require.ErrorIs(t, err, turnlock.ErrUnknownOutcome)
	require.ErrorIs(t, err, context.Canceled)
	require.Equal(t, `{"stock":1}`, f.stored("a"))
}
