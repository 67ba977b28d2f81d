// Package telemetry reports what Turnlock does to OpenTelemetry and to log/slog.
//
// Put the result of [New] in the Telemetry field of each configuration:
//
//	tel := telemetry.New(telemetry.Config{})
//	client, err := stores.OpenWith(ctx, url, turnlock.Config{Telemetry: tel})
//	orders, err := mongodoc.New(coll, mongodoc.Config{Telemetry: tel})
//
// This is the only package that imports OpenTelemetry, and it imports only the API.
// docs/telemetry.md lists the metrics, spans and log records.
package telemetry

import (
	"cmp"
	"log/slog"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/metric"
	"go.opentelemetry.io/otel/trace"

	"github.com/turnlock/turnlock"
	"github.com/turnlock/turnlock/internal/observe"
)

// scope is the instrumentation scope of all metrics and spans.
const scope = "github.com/turnlock/turnlock"

// Config says where reports go. The zero value sends them to the program's defaults.
type Config struct {
	// MeterProvider gets the metrics. Nil means [otel.GetMeterProvider].
	MeterProvider metric.MeterProvider
	// TracerProvider gets the spans. Nil means [otel.GetTracerProvider].
	TracerProvider trace.TracerProvider
	// Logger gets lost leases, outages and other trouble. Nil means [slog.Default], as it is
	// when New is called.
	Logger *slog.Logger
	// LockGroup, if set, gives the label turnlock.group of a lock's metrics, such as "invoice"
	// for the name "invoice/42". Each result is a time series, so it must have few. It is called
	// concurrently.
	LockGroup func(name string) string
}

// New returns the value for the Telemetry field of any number of clients, collections, indices
// and queues. It needs no closing. Some reports are made in the background: closing a client
// waits for them, and so does the method Flush(ctx).
func New(cfg Config) *turnlock.Telemetry {
	if cfg.MeterProvider == nil {
		cfg.MeterProvider = otel.GetMeterProvider()
	}
	if cfg.TracerProvider == nil {
		cfg.TracerProvider = otel.GetTracerProvider()
	}
	backend := struct {
		*meter
		tracer
	}{newMeter(cfg.MeterProvider.Meter(scope)), tracer{cfg.TracerProvider.Tracer(scope)}}
	return observe.New(backend, cmp.Or(cfg.Logger, slog.Default()).Handler(), cfg.LockGroup)
}
