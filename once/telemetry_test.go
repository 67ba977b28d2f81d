package once_test

import (
	"context"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/turnlock/turnlock"
	"github.com/turnlock/turnlock/internal/observetest"
	"github.com/turnlock/turnlock/once"
	"github.com/turnlock/turnlock/store/memstore"
)

func TestTelemetryTellsRunsFromReplaysAndTrouble(t *testing.T) {
	rec := observetest.New(t)
	client, err := turnlock.New(memstore.New(), turnlock.Config{Telemetry: rec.Telemetry})
	require.NoError(t, err)
	defer client.Close()
	do := func(key string, work func() error, opts ...once.Option) error {
		_, err := once.Do(t.Context(), client, "charge", key, func(context.Context, once.Attempt) (int, error) { return 1, work() }, opts...)
		return err
	}
	succeed := func() error { return nil }

	require.NoError(t, do("order-1", func() error {
		assert.ErrorIs(t, do("order-1", succeed, once.NoWait()), once.ErrInProgress)
		return nil
	}))
	require.NoError(t, do("order-1", succeed))
	require.ErrorIs(t, do("order-1", succeed, once.Payload([]byte("other"))), once.ErrMismatch)
	require.ErrorIs(t, do("order-2", func() error { return errDeclined }), errDeclined)
	require.Error(t, do("order-3", func() error { return once.Final(errDeclined) }))
	require.Panics(t, func() { _ = do("order-4", func() error { panic("bug") }) })
	require.ErrorIs(t, do("order-4", succeed), once.ErrUnknownOutcome)

	for _, outcome := range []string{"ok", "in_progress", "replayed", "mismatch", "failed", "declined", "panic", "unknown"} {
		assert.Equal(t, 1, rec.Count("once.duration", "outcome="+outcome), outcome)
	}
	assert.Contains(t, rec.Log(), `outcome of a request is unknown" namespace="" name=charge/order-4`)
	assert.NotContains(t, rec.Labels(), "order")
	calls, holds := rec.Spans("turnlock.once", "outcome=ok"), rec.Spans("turnlock.lock.hold", "name=charge/order-1", "mode=once")
	require.Len(t, calls, 1)
	require.Len(t, holds, 1)
	assert.Equal(t, calls[0].SpanContext(), holds[0].Parent())
}
