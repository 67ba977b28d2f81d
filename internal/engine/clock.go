package engine

import (
	"sync/atomic"
	"time"

	"github.com/turnlock/turnlock/internal/turn"
)

const (
	// epoch keeps every reading, and a lease's length before it, above zero.
	epoch = 365 * 24 * time.Hour
	// jump is the least disagreement between the two clocks that counts as one.
	jump = 10 * time.Millisecond
)

// clock is the monotonic clock plus every forward jump of the wall clock. The
// monotonic clock alone stands still while the machine is suspended, and the store's
// doesn't. A wall clock that is set back is ignored.
type clock struct {
	read    func() (monotonic, wall time.Duration)
	gap     atomic.Int64 // wall less monotonic, as last accepted
	skipped atomic.Int64
}

func systemClock() func() (monotonic, wall time.Duration) {
	start := time.Now()
	return func() (monotonic, wall time.Duration) {
		t := time.Now()
		return t.Sub(start), time.Duration(t.UnixNano() - start.UnixNano())
	}
}

func (c *clock) now() turn.Time {
	gap := c.gap.Load()
	monotonic, wall := c.read()
	if d := wall - monotonic - time.Duration(gap); d.Abs() > jump {
		// Add first, so that nobody reads a time without the jump in it.
		forward := int64(max(d, 0))
		c.skipped.Add(forward)
		if !c.gap.CompareAndSwap(gap, int64(wall-monotonic)) {
			c.skipped.Add(-forward)
		}
	}
	return epoch + monotonic + time.Duration(c.skipped.Load())
}
