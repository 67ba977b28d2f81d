package serial_test

import (
	"context"
	"errors"
	"runtime"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/turnlock/turnlock/internal/observetest"
	"github.com/turnlock/turnlock/serial"
)

func TestTelemetryShowsTheBacklogWithNoWorkerAndThenTheLag(t *testing.T) {
	t.Parallel()
	rec := observetest.New(t)
	s := newSite(t, serial.Options{Telemetry: rec.Telemetry}, "card")
	q := s.open()
	for _, task := range []int{1, 2, -1} {
		require.NoError(t, q.Submit(s.ctx, "card", task))
	}
	require.EventuallyWithT(t, func(t *assert.CollectT) {
		assert.Equal(t, 3.0, rec.Sum("queue.pending", "queue="+s.name))
		assert.GreaterOrEqual(t, rec.Sum("queue.oldest"), 0.05)
	}, patience, 10*time.Millisecond)

	ctx, stop := context.WithCancel(s.ctx)
	var working sync.WaitGroup
	defer working.Wait()
	defer stop()
	working.Go(func() {
		assert.NoError(t, serial.Work(ctx, q, func(ctx context.Context, doc *journal, n int) (int, error) {
			switch n {
			case -1:
				return 0, errors.New("calling https://ann:hunter2@bank.example failed")
			case 0:
				return 0, serial.Reject("zero")
			}
			return appendTask(ctx, doc, n)
		}, serial.WorkOptions{Attempts: 2}))
	})
	_, err := q.Do(s.ctx, "card", 0)
	require.ErrorIs(t, err, serial.ErrRejected)
	require.EventuallyWithT(t, func(t *assert.CollectT) {
		assert.Equal(t, 4, rec.Count("queue.lag"))
		assert.Equal(t, 1.0, rec.Sum("queue.dead"))
	}, patience, 10*time.Millisecond)

	assert.Zero(t, rec.Sum("queue.pending"))
	assert.Zero(t, rec.Sum("queue.oldest"))
	assert.Equal(t, 2, rec.Count("queue.lag", "outcome=ok"))
	assert.GreaterOrEqual(t, rec.Sum("queue.lag", "outcome=ok"), 0.05)
	assert.Equal(t, 1, rec.Count("queue.lag", "outcome=failed"))
	assert.Equal(t, 1.0, rec.Sum("queue.retries", "outcome=failed"))
	assert.Equal(t, 4.0, rec.Sum("queue.batch.size", "operation=submit"))
	assert.Equal(t, 4.0, rec.Sum("queue.batch.size", "operation=apply"))
	assert.Equal(t, 1, rec.Count("queue.call.duration", "operation=do", "outcome=declined"))
	assert.Positive(t, rec.Sum("lock.held", "namespace=serial."+s.name))
	batches := rec.Spans("turnlock.queue.apply")
	require.NotEmpty(t, batches)
	assert.False(t, batches[0].Parent().IsValid(), "or one trace would last as long as the partition's lease")
	assert.Equal(t, 2, strings.Count(rec.Log(), "a task failed"))
	assert.NotContains(t, rec.Everything(), "hunter2")
	assert.NotContains(t, rec.Labels(), "card")
}

func TestAQueueThatIsNoLongerUsedIsNoLongerPolled(t *testing.T) {
	t.Parallel()
	rec := observetest.New(t)
	s := newSite(t, serial.Options{Telemetry: rec.Telemetry}, "card")
	q := s.open()
	require.NoError(t, q.Submit(s.ctx, "card", 1))
	require.Eventually(t, func() bool { return rec.Sum("queue.pending") == 1 }, patience, 10*time.Millisecond)
	runtime.KeepAlive(q)
	assert.Eventually(t, func() bool { runtime.GC(); return rec.Sum("queue.pending") == 0 }, patience, 10*time.Millisecond)
}
