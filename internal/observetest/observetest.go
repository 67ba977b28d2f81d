// Package observetest gives tests the telemetry that OpenTelemetry's SDK would export.
package observetest

import (
	"bytes"
	"context"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/otel/attribute"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"

	"github.com/turnlock/turnlock"
	"github.com/turnlock/turnlock/telemetry"
)

// Recorder keeps what its Telemetry is told. Its methods flush that first.
type Recorder struct {
	Telemetry *turnlock.Telemetry
	// Traces is for spans of the test's own.
	Traces *sdktrace.TracerProvider

	t      testing.TB
	reader *sdkmetric.ManualReader
	spans  *tracetest.SpanRecorder
	log    buffer
}

type buffer struct {
	mu sync.Mutex
	b  bytes.Buffer
}

func (b *buffer) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.b.Write(p)
}

// New returns a recorder. Each of adjust may change its configuration.
func New(t testing.TB, adjust ...func(*telemetry.Config)) *Recorder {
	r := &Recorder{t: t, reader: sdkmetric.NewManualReader(), spans: tracetest.NewSpanRecorder()}
	r.Traces = sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(r.spans))
	cfg := telemetry.Config{
		MeterProvider: sdkmetric.NewMeterProvider(sdkmetric.WithReader(r.reader)), TracerProvider: r.Traces,
		Logger: slog.New(slog.NewTextHandler(&r.log, nil)),
	}
	for _, f := range adjust {
		f(&cfg)
	}
	r.Telemetry = telemetry.New(cfg)
	return r
}

func (r *Recorder) flush() { require.NoError(r.t, r.Telemetry.Flush(context.Background())) }

// Series is one series of a metric. A histogram's Value is its sum.
type Series struct {
	Name   string
	Labels []string // as in "outcome=ok", without the prefix "turnlock."
	Value  float64
	Count  int
	Bounds []float64
}

// All returns every series.
func (r *Recorder) All() (all []Series) {
	var data metricdata.ResourceMetrics
	require.NoError(r.t, r.reader.Collect(context.Background(), &data))
	for _, scope := range data.ScopeMetrics {
		for _, m := range scope.Metrics {
			name := strings.TrimPrefix(m.Name, "turnlock.")
			switch data := m.Data.(type) {
			case metricdata.Sum[int64]:
				for _, p := range data.DataPoints {
					all = append(all, Series{Name: name, Labels: texts(p.Attributes.ToSlice()), Value: float64(p.Value)})
				}
			case metricdata.Gauge[float64]:
				for _, p := range data.DataPoints {
					all = append(all, Series{Name: name, Labels: texts(p.Attributes.ToSlice()), Value: p.Value})
				}
			case metricdata.Histogram[float64]:
				for _, p := range data.DataPoints {
					all = append(all, Series{name, texts(p.Attributes.ToSlice()), p.Sum, int(p.Count), p.Bounds})
				}
			}
		}
	}
	return all
}

func texts(attrs []attribute.KeyValue) (list []string) {
	for _, a := range attrs {
		list = append(list, fmt.Sprintf("%s=%v", strings.TrimPrefix(string(a.Key), "turnlock."), a.Value.AsInterface()))
	}
	return list
}

func hasAll(have, want []string) bool {
	return !slices.ContainsFunc(want, func(label string) bool { return !slices.Contains(have, label) })
}

func (r *Recorder) total(name string, labels []string) (sum Series) {
	r.flush()
	for _, s := range r.All() {
		if s.Name == name && hasAll(s.Labels, labels) {
			sum.Value, sum.Count = sum.Value+s.Value, sum.Count+s.Count
		}
	}
	return sum
}

// Sum adds up the values of the series that have all the labels.
func (r *Recorder) Sum(name string, labels ...string) float64 { return r.total(name, labels).Value }

// Count adds up the counts of a histogram's series that have all the labels.
func (r *Recorder) Count(name string, labels ...string) int { return r.total(name, labels).Count }

// Spans returns the ended spans with this name and all the attributes.
func (r *Recorder) Spans(name string, attrs ...string) []sdktrace.ReadOnlySpan {
	r.flush()
	return slices.DeleteFunc(r.spans.Ended(), func(s sdktrace.ReadOnlySpan) bool {
		return s.Name() != name || !hasAll(texts(s.Attributes()), attrs)
	})
}

// Log returns the log so far.
func (r *Recorder) Log() string {
	r.flush()
	r.log.mu.Lock()
	defer r.log.mu.Unlock()
	return r.log.b.String()
}

// Labels returns the labels of all series, as one text.
func (r *Recorder) Labels() (text string) {
	r.flush()
	for _, s := range r.All() {
		text += fmt.Sprintln(s.Labels)
	}
	return text
}

// Everything returns the log, the labels and the content of the spans, as one text.
func (r *Recorder) Everything() string {
	text := r.Log() + r.Labels()
	for _, s := range r.spans.Ended() {
		text += fmt.Sprintln(s.Name(), texts(s.Attributes()), s.Status(), s.Events())
	}
	return text
}
