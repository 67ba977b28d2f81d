package oncetest

import (
	"os"
	"runtime"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/turnlock/turnlock/once"
	"github.com/turnlock/turnlock/store"
)

// ManyKeys checks that keys with a short retention leave nothing behind. It measures the
// whole process, so no other test may be running. With TURNLOCK_LONG set it uses 100,000
// keys, whatever the argument.
//
// A store that is not a [store.Sweeper] removes dead records by means of its own, which its
// own tests must check. Here they only have to be dead.
func ManyKeys(t *testing.T, dial Dial, keys int) {
	if os.Getenv("TURNLOCK_LONG") != "" {
		keys = 100_000
	}
	r := newRig(t, dial)
	s := r.store()
	client := r.clientOn(s)
	const workers = 256
	use := func(scope string, keys int) {
		var g errgroup.Group
		for worker := range workers {
			g.Go(func() (err error) {
				for key := worker; key < keys && err == nil; key += workers {
					_, err = once.Do(t.Context(), client, scope, strconv.Itoa(key), returns("result"), once.Retain(time.Millisecond))
					err = fleeting(err)
				}
				return err
			})
		}
		require.NoError(t, g.Wait())
	}
	use("warm-up", 4*workers)
	heapBefore, goroutinesBefore := heap(), runtime.NumGoroutine()
	use("many", keys)

	sweeper, sweeps := s.(store.Sweeper)
	require.EventuallyWithT(t, func(c *assert.CollectT) {
		for more := sweeps; more; {
			var err error
			more, err = sweeper.Sweep(t.Context())
			require.NoError(c, err)
		}
		for cursor, more := "", true; more; more = cursor != "" {
			page, err := s.List(t.Context(), r.namespace, cursor)
			require.NoError(c, err)
			for _, item := range page.Items {
				require.False(c, sweeps || item.Expires() > item.Time, "%s is still there", item.Key)
			}
			cursor = page.Next
		}
		// A key that the client kept would cost over 500 bytes. A Go map keeps its slots.
		assert.Less(c, heap()-heapBefore, int64(512<<10+100*keys))
		assert.LessOrEqual(c, runtime.NumGoroutine(), goroutinesBefore+10)
	}, patience, 10*time.Millisecond)
}

func heap() int64 {
	runtime.GC()
	runtime.GC() // empties sync.Pools
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc)
}
