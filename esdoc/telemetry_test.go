package esdoc_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/turnlock/turnlock/esdoc"
	"github.com/turnlock/turnlock/internal/observetest"
)

func TestTelemetryShowsConflictsRefusalsAndStaleEvents(t *testing.T) {
	f, rec := newFixture(t, "{}"), observetest.New(t)
	ctx, x := t.Context(), f.via(f.cluster.Perform, esdoc.Config{Telemetry: rec.Telemetry})
	f.put("kettle", `{"stock": 1}`)

	runs := 0
	_, _, err := esdoc.Update(ctx, x, "kettle", func(i *item) error {
		if runs++; runs == 1 {
			f.add("kettle", 1)
		}
		return increment(i)
	})
	require.NoError(t, err)
	assert.Equal(t, 1.0, rec.Sum("document.writes", "db.system.name=elasticsearch", "db.collection.name="+f.name, "outcome=conflict"))
	assert.Equal(t, 1.0, rec.Sum("document.writes", "outcome=ok"))
	assert.Equal(t, 1.0, rec.Sum("document.retries"))
	assert.Len(t, rec.Spans("turnlock.document update", "id=kettle", "outcome=ok"), 1)

	_, err = x.Take(ctx, "kettle", "stock", 100)
	require.ErrorIs(t, err, esdoc.ErrInsufficient)
	assert.Equal(t, 1, rec.Count("document.duration", "operation=take", "outcome=declined"))

	_, err = esdoc.Apply(ctx, x, []esdoc.Event[item]{{ID: "mug", Version: 1}, {ID: "mug", Version: 2}})
	require.NoError(t, err)
	applied, err := esdoc.PutIfNewer(ctx, x, "mug", 1, item{})
	require.NoError(t, err)
	require.False(t, applied)
	assert.Equal(t, 2.0, rec.Sum("document.batch.size", "operation=event"))
	assert.Equal(t, 1, rec.Count("document.duration", "operation=events", "outcome=ok"))
	assert.Equal(t, 1, rec.Count("document.duration", "operation=event", "outcome=replayed"))
	assert.NotContains(t, rec.Labels(), "kettle")
}
