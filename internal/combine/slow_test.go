package combine

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func slowly(d time.Duration) Change[page] {
	return func(p page) (page, bool, error) { time.Sleep(d); return write("slow")(p) }
}

// traffic repeats each function until it is stopped.
func traffic(loops ...func()) (stop func()) {
	var stopped atomic.Bool
	var running sync.WaitGroup
	for _, loop := range loops {
		running.Go(func() {
			for !stopped.Load() {
				loop()
			}
		})
	}
	return func() { stopped.Store(true); running.Wait() }
}

// quick returns a loop of quick updates, which counts those that succeed.
func (s *scene) quick(ctx context.Context, done *atomic.Int64) func() {
	return func() {
		if _, err := s.updater.Update(ctx, "key", &s.register, func(p page) (page, bool, error) { return p, true, nil }); err == nil {
			done.Add(1)
		}
		time.Sleep(10 * time.Millisecond)
	}
}

func TestASlowCallbackGetsItsTurnAmongQuickOnes(t *testing.T) {
	for _, d := range []time.Duration{100 * time.Millisecond, 1500 * time.Millisecond, 4 * time.Second} {
		t.Run(fmt.Sprint(d), func(t *testing.T) {
			play(t, func(t *testing.T, s *scene) {
				ctx, cancel := context.WithTimeout(t.Context(), 3*d)
				defer cancel()
				var done atomic.Int64
				defer traffic(s.quick(ctx, &done), s.quick(ctx, &done))()
				_, err := s.updater.Update(ctx, "key", &s.register, slowly(d))
				require.NoError(t, err)
				assert.Equal(t, []string{"slow"}, s.now().lines)
			})
		})
	}
}

// Another process writes so often that the slow call can't win.
func TestACallbackTooSlowToWinDoesNotTakeOthersWithIt(t *testing.T) {
	for _, d := range []time.Duration{100 * time.Millisecond, 1500 * time.Millisecond, 6 * time.Second} {
		t.Run(fmt.Sprint(d), func(t *testing.T) {
			play(t, func(t *testing.T, s *scene) {
				ctx, cancel := context.WithTimeout(t.Context(), 2*d+3*time.Second)
				defer cancel()
				var done atomic.Int64
				other := func() { time.Sleep(50 * time.Millisecond); s.overtake(1) }
				defer traffic(other, s.quick(ctx, &done))()
				_, err := s.updater.Update(ctx, "key", &s.register, slowly(d))
				assert.ErrorIs(t, err, context.DeadlineExceeded)
				assert.Greater(t, done.Load(), int64(100), "quick updates")
				assert.Empty(t, s.now().lines)
			})
		})
	}
}
