package telemetry_test

import (
	"context"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	"strings"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	exporter "go.opentelemetry.io/otel/exporters/prometheus"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"

	"github.com/turnlock/turnlock"
	"github.com/turnlock/turnlock/stores"
	"github.com/turnlock/turnlock/telemetry"
)

// This serves metrics to Prometheus, with locks grouped by the start of their names.
func Example() {
	ctx := context.Background()
	registry := prometheus.NewRegistry()
	reader, err := exporter.New(exporter.WithRegisterer(registry), exporter.WithoutScopeInfo())
	if err != nil {
		log.Fatal(err)
	}
	tel := telemetry.New(telemetry.Config{
		MeterProvider: sdkmetric.NewMeterProvider(sdkmetric.WithReader(reader)),
		LockGroup:     func(name string) string { kind, _, _ := strings.Cut(name, "/"); return kind },
	})
	client, err := stores.OpenWith(ctx, "memory:", turnlock.Config{Telemetry: tel})
	if err != nil {
		log.Fatal(err)
	}
	defer client.Close()

	_ = client.WithLock(ctx, "invoice/42", func(context.Context, *turnlock.Lease) error {
		_, err := client.TryLock(ctx, "invoice/42")
		return err
	})

	metrics := promhttp.HandlerFor(registry, promhttp.HandlerOpts{}) // mount it at /metrics
	scrape := httptest.NewRecorder()
	metrics.ServeHTTP(scrape, httptest.NewRequest(http.MethodGet, "/metrics", nil))
	for line := range strings.Lines(scrape.Body.String()) {
		if strings.HasPrefix(line, "turnlock_lock_wait_duration_seconds_count") {
			fmt.Print(line)
		}
	}
	// Output:
	// turnlock_lock_wait_duration_seconds_count{turnlock_group="invoice",turnlock_mode="write",turnlock_outcome="busy"} 1
	// turnlock_lock_wait_duration_seconds_count{turnlock_group="invoice",turnlock_mode="write",turnlock_outcome="ok"} 1
}
