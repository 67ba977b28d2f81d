package telemetry_test

import (
	"context"
	"os/exec"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"

	"github.com/turnlock/turnlock"
	"github.com/turnlock/turnlock/internal/observe"
	"github.com/turnlock/turnlock/once"
	"github.com/turnlock/turnlock/store/memstore"
	"github.com/turnlock/turnlock/telemetry"
)

func lockAndUnlock(c *turnlock.Client) error {
	l, err := c.Lock(context.Background(), "a")
	if err != nil {
		return err
	}
	return l.Unlock(context.Background())
}

func replay(c *turnlock.Client) error {
	_, err := once.Do(context.Background(), c, "s", "k", func(context.Context, once.Attempt) (string, error) { return "x", nil })
	return err
}

// Telemetry accounts for none of these allocations, and must not come to.
func TestOffAddsNoAllocation(t *testing.T) {
	c := open(t, memstore.New(), nil)
	assert.LessOrEqual(t, testing.AllocsPerRun(500, func() { require.NoError(t, lockAndUnlock(c)) }), 19.0)
	assert.LessOrEqual(t, testing.AllocsPerRun(500, func() { require.NoError(t, replay(c)) }), 22.0)

	ctx, off := t.Context(), observe.NewScope(nil, observe.Labels{}, nil)
	assert.Zero(t, testing.AllocsPerRun(100, func() {
		ctx, call := off.Lock("a", "write").Start(ctx, observe.Document, "update", "id")
		defer call.End()
		call.Text("key", "value")
		call.Number("key", 1)
		off.Wrote(ctx, "update", 1, call.Answer(false, turnlock.ErrConflict))
		off.Measure(ctx, observe.DocumentRetries, 1, "update", "")
	}))
}

func TestOnlyThisPackageLinksOpenTelemetryAndNeverItsSDK(t *testing.T) {
	linked := func(packages ...string) string {
		out, err := exec.CommandContext(t.Context(), "go", append([]string{"list", "-deps"}, packages...)...).CombinedOutput()
		require.NoError(t, err, "%s", out)
		return string(out)
	}
	assert.NotContains(t, linked("../stores", "../once/...", "../mongodoc", "../esdoc", "../serial"), "go.opentelemetry.io")
	own := linked(".")
	assert.Contains(t, own, "go.opentelemetry.io/otel/metric")
	assert.NotContains(t, own, "go.opentelemetry.io/otel/sdk")
}

func BenchmarkCost(b *testing.B) {
	meters := sdkmetric.NewMeterProvider(sdkmetric.WithReader(sdkmetric.NewManualReader()))
	traces := sdktrace.NewTracerProvider(sdktrace.WithBatcher(tracetest.NewNoopExporter()))
	defer func() { assert.NoError(b, traces.Shutdown(context.Background())) }()
	for _, setup := range []struct {
		name string
		tel  *turnlock.Telemetry
	}{
		{"off", nil},
		{"metrics", telemetry.New(telemetry.Config{MeterProvider: meters})},
		{"spans", telemetry.New(telemetry.Config{MeterProvider: meters, TracerProvider: traces})},
	} {
		for name, work := range map[string]func(*turnlock.Client) error{"lock": lockAndUnlock, "replay": replay} {
			b.Run(name+"/"+setup.name, func(b *testing.B) {
				c := open(b, memstore.New(), setup.tel)
				b.ReportAllocs()
				for b.Loop() {
					if err := work(c); err != nil {
						b.Fatal(err)
					}
				}
			})
		}
	}
}
