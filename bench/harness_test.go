package main

import (
	"context"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
)

func TestTargetsApplyToTheBestPeer(t *testing.T) {
	figures := []figure{{ours, 30}, {"low", 10}, {"high", 20}}
	require.False(t, result{figures: figures, target: atLeast(1.5)}.missed())
	require.True(t, result{figures: figures, target: atLeast(2)}.missed())
	require.False(t, result{figures: figures, target: atMost(3)}.missed())
	require.True(t, result{figures: figures, target: atMost(2)}.missed())
	require.False(t, result{figures: figures, target: atMost(0)}.missed())
	require.True(t, result{figures: figures[:1], target: atMost(29)}.missed())
	require.True(t, result{figures: []figure{{ours, 0}, {"peer", 0}}, target: atLeast(1)}.missed())
}

func TestWaiterStarvedPastTheEndCounts(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		got, err := repeat(t.Context(), time.Second, 2, func(_ context.Context, worker, _ int) (time.Duration, error) {
			wait := []time.Duration{300 * time.Millisecond, 5 * time.Second}[worker]
			time.Sleep(wait)
			return wait, nil
		})
		require.NoError(t, err)
		require.Equal(t, sample{perSecond: 3, longestWait: 5 * time.Second}, got)
	})
}

func TestWorkloadChecksExclusion(t *testing.T) {
	run := func(d time.Duration, lock lockFunc) error {
		w := lockWorkload{clients: 1, goroutines: 16, readers: true}
		_, err := repeat(t.Context(), d, w.goroutines, w.operation([]lockFunc{lock}))
		return err
	}
	var mu sync.RWMutex
	correct := func(_ context.Context, _ string, shared bool) (unlockFunc, error) {
		var l sync.Locker = &mu
		if shared {
			l = mu.RLocker()
		}
		l.Lock()
		return func(context.Context) error { l.Unlock(); return nil }, nil
	}
	ignoresReaders := func(ctx context.Context, name string, shared bool) (unlockFunc, error) {
		if shared {
			return func(context.Context) error { return nil }, nil
		}
		return correct(ctx, name, false)
	}
	require.NoError(t, run(50*time.Millisecond, correct))
	require.ErrorIs(t, run(time.Minute, ignoresReaders), errOverlap)
}
