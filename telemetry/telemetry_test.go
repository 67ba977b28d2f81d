package telemetry_test

import (
	"context"
	"errors"
	"log/slog"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/otel/codes"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/trace"
	"go.uber.org/goleak"

	"github.com/turnlock/turnlock"
	"github.com/turnlock/turnlock/internal/observetest"
	"github.com/turnlock/turnlock/store"
	"github.com/turnlock/turnlock/store/memstore"
	"github.com/turnlock/turnlock/telemetry"
)

// What the other packages report is tested beside them, on their servers.
func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// flaky is a store in memory whose writes can be made to fail.
type flaky struct {
	*memstore.Store
	down atomic.Bool
}

func (s *flaky) Apply(ctx context.Context, changes []store.Change) ([]store.Result, error) {
	if s.down.Load() {
		return nil, errors.New("dial redis://ann:hunter2@127.0.0.1: connection refused")
	}
	return s.Store.Apply(ctx, changes)
}

func open(t testing.TB, s store.Store, tel *turnlock.Telemetry) *turnlock.Client {
	c, err := turnlock.New(s, turnlock.Config{Namespace: "shop", Telemetry: tel})
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, c.Close()) })
	return c
}

func lock(t *testing.T, c *turnlock.Client, name string, opts ...turnlock.Option) *turnlock.Lease {
	l, err := c.Lock(t.Context(), name, opts...)
	require.NoError(t, err)
	return l
}

func TestWaitsAndHoldsAreTimedByOutcome(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, rec := t.Context(), observetest.New(t)
		c := open(t, memstore.New(), rec.Telemetry)
		first := lock(t, c, "invoice/42")
		_, err := c.TryLock(ctx, "invoice/42")
		require.ErrorIs(t, err, turnlock.ErrBusy)
		short, cancel := context.WithTimeout(ctx, time.Second)
		defer cancel()
		_, err = c.Lock(short, "invoice/42")
		require.ErrorIs(t, err, context.DeadlineExceeded)

		go func() {
			time.Sleep(2 * time.Second)
			assert.Equal(t, 1.0, rec.Sum("lock.waiting", "mode=read"))
			assert.Equal(t, 1.0, rec.Sum("lock.held", "mode=write"))
			assert.NoError(t, first.Unlock(ctx))
		}()
		require.NoError(t, lock(t, c, "invoice/42", turnlock.Shared()).Unlock(ctx))

		assert.Equal(t, 1, rec.Count("lock.wait.duration", "namespace=shop", "mode=write", "outcome=ok"))
		assert.Equal(t, 1, rec.Count("lock.wait.duration", "outcome=busy"))
		assert.InDelta(t, 1, rec.Sum("lock.wait.duration", "outcome=timeout"), 0.001)
		assert.InDelta(t, 2, rec.Sum("lock.wait.duration", "mode=read", "outcome=ok"), 0.1)
		assert.InDelta(t, 3, rec.Sum("lock.hold.duration", "mode=write", "outcome=ok"), 0.001)
		assert.Zero(t, rec.Sum("lock.waiting"))
		assert.Zero(t, rec.Sum("lock.held"))
		assert.Zero(t, rec.Sum("lock.lost"))
		assert.Positive(t, rec.Count("store.duration", "operation=write", "outcome=ok"))
		assert.Equal(t, float64(rec.Count("store.duration")), rec.Sum("store.batch.size"), "each call had the one key")
		assert.NotContains(t, rec.Labels(), "invoice")
		assert.Empty(t, rec.Log())
	})
}

func TestWorkUnderALockIsAChildOfItsHold(t *testing.T) {
	rec := observetest.New(t)
	c := open(t, memstore.New(), rec.Telemetry)
	ctx, request := rec.Traces.Tracer("test").Start(t.Context(), "request")
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	var inside, ofLease trace.SpanContext
	var token int64
	require.NoError(t, c.WithLock(ctx, "invoice/42", func(ctx context.Context, l *turnlock.Lease) error {
		inside, ofLease, token = trace.SpanContextFromContext(ctx), trace.SpanContextFromContext(l.Context()), l.Token()
		cancel()
		assert.Error(t, ctx.Err(), "the caller's cancellation still reaches the callback")
		return nil
	}))
	waits := rec.Spans("turnlock.lock.wait", "name=invoice/42", "outcome=ok")
	holds := rec.Spans("turnlock.lock.hold", "name=invoice/42", "token="+strconv.FormatInt(token, 10))
	require.Len(t, waits, 1)
	require.Len(t, holds, 1)
	assert.Equal(t, request.SpanContext(), waits[0].Parent())
	assert.Equal(t, request.SpanContext(), holds[0].Parent())
	assert.Equal(t, holds[0].SpanContext(), inside)
	assert.Equal(t, holds[0].SpanContext(), ofLease)
	assert.Equal(t, codes.Unset, holds[0].Status().Code)
}

func TestAnOutageShowsAsFailedRenewalsAndThenALoss(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		rec, s := observetest.New(t), &flaky{Store: memstore.New()}
		c := open(t, s, rec.Telemetry)
		assert.Contains(t, rec.All(), observetest.Series{Name: "lock.lost", Labels: []string{"namespace=shop", "outcome=expired"}},
			"the counter starts at zero, so that its first rise shows")
		l := lock(t, c, "migrate postgres://bob:hunter2@db", turnlock.TTL(3*time.Second))
		s.down.Store(true)
		time.Sleep(2 * time.Second)
		assert.Positive(t, rec.Sum("lock.renewal.failures"))
		assert.Positive(t, rec.Sum("store.retries"))
		assert.Zero(t, rec.Sum("lock.lost"))

		time.Sleep(2 * time.Second) // nobody looks at the lease
		assert.Equal(t, 1.0, rec.Sum("lock.lost", "outcome=expired"))
		s.down.Store(false)
		require.ErrorIs(t, l.Unlock(t.Context()), turnlock.ErrLost)
		require.NoError(t, lock(t, c, "other").Unlock(t.Context()))

		assert.Equal(t, 1.0, rec.Sum("lock.lost"))
		assert.Zero(t, rec.Sum("lock.held"))
		holds := rec.Spans("turnlock.lock.hold", "error.type=expired")
		require.Len(t, holds, 1)
		assert.Equal(t, codes.Error, holds[0].Status().Code)
		for _, line := range []string{"calls to the store are failing", "lease lost", "the store is answering again"} {
			assert.Equal(t, 1, strings.Count(rec.Log(), line), rec.Log())
		}
		assert.Contains(t, rec.Log(), "connection refused")
		assert.NotContains(t, rec.Everything(), "hunter2")
	})
}

func TestEachKindOfLossIsCountedOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		rec := observetest.New(t)
		c := open(t, memstore.New(), rec.Telemetry)
		revoked, overheld := lock(t, c, "a"), lock(t, c, "b", turnlock.MaxHold(time.Second))
		lock(t, c, "c")
		_, err := c.Revoke(t.Context(), "a")
		require.NoError(t, err)
		<-revoked.Context().Done()
		<-overheld.Context().Done()
		require.NoError(t, c.Close())
		for _, outcome := range []string{"revoked", "max_hold", "closed"} {
			assert.Equal(t, 1.0, rec.Sum("lock.lost", "outcome="+outcome), outcome)
			assert.Equal(t, 1, rec.Count("lock.hold.duration", "outcome="+outcome), outcome)
		}
	})
}

func TestLockGroupIsTheOnlyWayFromANameToALabel(t *testing.T) {
	rec := observetest.New(t, func(cfg *telemetry.Config) {
		cfg.LockGroup = func(name string) string { return name[:2] }
	})
	c := open(t, memstore.New(), rec.Telemetry)
	for _, name := range []string{"in/1", "in/2", "aé"} {
		require.NoError(t, c.Semaphore(name, 2).With(t.Context(), 1, func(context.Context, *turnlock.Lease) error { return nil }))
	}
	assert.Equal(t, 2, rec.Count("lock.hold.duration", "group=in", "mode=semaphore"))
	assert.Equal(t, 1, rec.Count("lock.wait.duration", "group=a?"), "half a character is mended")
}

// stuck is a log handler and a span exporter that wait until it is closed.
type stuck chan struct{}

func (s stuck) Enabled(context.Context, slog.Level) bool                   { <-s; return true }
func (s stuck) Handle(context.Context, slog.Record) error                  { return nil }
func (s stuck) WithAttrs([]slog.Attr) slog.Handler                         { return s }
func (s stuck) WithGroup(string) slog.Handler                              { return s }
func (s stuck) ExportSpans(context.Context, []sdktrace.ReadOnlySpan) error { <-s; return nil }
func (s stuck) Shutdown(context.Context) error                             { return nil }

func TestAStuckHandlerAndExporterDelayNoLease(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		gate, s := make(stuck), &flaky{Store: memstore.New()}
		rec := observetest.New(t, func(cfg *telemetry.Config) {
			cfg.Logger, cfg.TracerProvider = slog.New(gate), sdktrace.NewTracerProvider(sdktrace.WithSyncer(gate))
		})
		c := open(t, s, rec.Telemetry)
		const flood = 1100 // more records than are kept
		lock(t, c, "first", turnlock.MaxHold(time.Second))
		time.Sleep(2 * time.Second)
		for i := range flood {
			lock(t, c, strconv.Itoa(i), turnlock.MaxHold(time.Second))
		}
		l := lock(t, c, "kept", turnlock.TTL(time.Second))
		time.Sleep(5 * time.Second)
		require.NoError(t, l.Err(), "renewals go on")

		s.down.Store(true)
		synctest.Wait()
		end := l.TrustedUntil()
		<-l.Context().Done()
		assert.False(t, time.Now().After(end), "the trust timer is on time")
		synctest.Wait()
		var lost float64
		for _, series := range rec.All() {
			if series.Name == "lock.lost" {
				lost += series.Value
			}
		}
		assert.Equal(t, flood+2.0, lost, "metrics go on")

		start := time.Now()
		require.NoError(t, c.Close())
		assert.Less(t, time.Since(start), 5*time.Second)
		close(gate)
		assert.GreaterOrEqual(t, rec.Sum("telemetry.dropped", "operation=logs"), flood-1024.0)
	})
}

func TestCloseWaitsForTheLastReports(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		gate := make(stuck)
		c := open(t, memstore.New(), telemetry.New(telemetry.Config{Logger: slog.New(gate)}))
		lock(t, c, "a")
		time.AfterFunc(time.Second, func() { close(gate) })
		start := time.Now()
		require.NoError(t, c.Close())
		assert.Equal(t, time.Second, time.Since(start))
	})
}

func TestNilAndZeroAreOff(t *testing.T) {
	for _, tel := range []*turnlock.Telemetry{nil, {}} {
		require.NoError(t, lock(t, open(t, memstore.New(), tel), "a").Unlock(t.Context()))
		assert.NoError(t, tel.Flush(t.Context()))
	}
}
