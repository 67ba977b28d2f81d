package telemetry_test

import (
	"os"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/turnlock/turnlock/internal/observe"
	"github.com/turnlock/turnlock/internal/observetest"
	"github.com/turnlock/turnlock/store/memstore"
)

func TestTheManualListsEveryMetric(t *testing.T) {
	manual, err := os.ReadFile("../docs/telemetry.md")
	require.NoError(t, err)
	for _, m := range observe.Metrics {
		assert.Contains(t, string(manual), "| `"+m.Name+"` |")
	}
}

// The SDK's own buckets start at 5, which would put every duration in seconds into the first.
func TestHistogramsBringTheirOwnBuckets(t *testing.T) {
	for _, m := range observe.Metrics {
		assert.Equal(t, m.Instrument == observe.Histogram, len(m.Buckets) >= 10 && slices.IsSorted(m.Buckets), m.Name)
	}
	rec := observetest.New(t)
	lock(t, open(t, memstore.New(), rec.Telemetry), "a")
	all := rec.All()
	i := slices.IndexFunc(all, func(s observetest.Series) bool { return s.Name == "lock.wait.duration" })
	require.GreaterOrEqual(t, i, 0)
	assert.Subset(t, all[i].Bounds, []float64{0.0001, 1, 3600})
}
