package compare

import (
	"math"
	"sync/atomic"
	"time"
)

// bucketsPerE makes each bucket 1% wider than the last.
const bucketsPerE = 100

// A histogram counts durations in fixed memory, to within 1%. It is safe for concurrent use.
type histogram struct {
	counts [30 * bucketsPerE]atomic.Int64 // e^30 ns is three hours
}

func (h *histogram) add(d time.Duration) {
	h.counts[min(int(math.Log(float64(max(d, 1)))*bucketsPerE), len(h.counts)-1)].Add(1)
}

// quantile returns the least duration that a share q of all don't exceed, or 0 if there are none.
func (h *histogram) quantile(q float64) time.Duration {
	var total, seen int64
	for i := range h.counts {
		total += h.counts[i].Load()
	}
	for i := range h.counts {
		if seen += h.counts[i].Load(); seen > 0 && float64(seen) >= q*float64(total) {
			return time.Duration(math.Round(math.Exp((float64(i) + 0.5) / bucketsPerE)))
		}
	}
	return 0
}
