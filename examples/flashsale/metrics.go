package main

import (
	"bufio"
	"context"
	"fmt"
	"net/http"
	"strings"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	exporter "go.opentelemetry.io/otel/exporters/prometheus"
	"go.opentelemetry.io/otel/sdk/metric"

	"github.com/turnlock/turnlock"
	"github.com/turnlock/turnlock/telemetry"
)

// newTelemetry returns telemetry, and the handler that serves its metrics to Prometheus.
func newTelemetry() (*turnlock.Telemetry, http.Handler, error) {
	registry := prometheus.NewRegistry()
	reader, err := exporter.New(exporter.WithRegisterer(registry), exporter.WithoutScopeInfo())
	if err != nil {
		return nil, nil, err
	}
	tel := telemetry.New(telemetry.Config{MeterProvider: metric.NewMeterProvider(metric.WithReader(reader))})
	return tel, promhttp.HandlerFor(registry, promhttp.HandlerOpts{}), nil
}

// showMetrics scrapes a server, and prints all but the histograms' buckets.
func showMetrics(ctx context.Context, server string) error {
	r, err := http.NewRequestWithContext(ctx, http.MethodGet, server+"/metrics", nil)
	if err != nil {
		return err
	}
	response, err := http.DefaultClient.Do(r)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return fmt.Errorf("%s: %s", r.URL, response.Status)
	}
	fmt.Println("# From", r.URL)
	lines := bufio.NewScanner(response.Body)
	for lines.Scan() {
		if line := lines.Text(); strings.HasPrefix(line, "turnlock_") && !strings.Contains(line, "_bucket{") {
			fmt.Println(line)
		}
	}
	return lines.Err()
}
