// Package observe is what the other packages report to. It doesn't import OpenTelemetry:
// package telemetry supplies that as a [Backend], so only programs that ask for it link it.
//
// When telemetry is off every pointer here is nil, and every method returns at once.
package observe

import (
	"context"
	"log/slog"
	"time"
)

// How much each background queue keeps. Those for metrics and spans have room for the loss
// of 100,000 leases at once.
const (
	maxReports = 1 << 17
	maxLogs    = 1 << 10
)

// Backend takes measurements and spans. Its methods are called concurrently.
type Backend interface {
	// Measure adds value to a counter or a histogram.
	Measure(ctx context.Context, m *Metric, value float64, l Labels)
	// Poll calls read at each collection, until stop is called. read returns a value for
	// each of the gauges, or nil.
	Poll(gauges []*Metric, l Labels, read func(context.Context) []float64) (stop func())
	// Start begins a span, and returns nil for one that isn't recorded. A root span begins a
	// trace of its own.
	Start(ctx context.Context, name string, root bool) (context.Context, Span)
}

// Span is a span that is being recorded.
type Span interface {
	// End may wait for an exporter.
	End(at time.Time, l Labels, details []slog.Attr)
}

// Labels are all the labels that a metric can have. Each has few values: there is no place
// here for a name, a key or an id. Empty ones are left out.
type Labels struct {
	Namespace, Mode, Group string
	System, Collection     string
	Queue                  string
	Operation              string
	Outcome                Outcome
}

// Telemetry is a backend and a logger, with the queues that keep their delays away from
// leases. Those are apart so that a slow log handler or span exporter holds up nothing else.
type Telemetry struct {
	backend Backend
	logger  *slog.Logger
	group   func(name string) string

	reports, spans, logs mailbox
}

// New returns the telemetry for a backend. group may be nil.
func New(backend Backend, logs slog.Handler, group func(name string) string) *Telemetry {
	t := &Telemetry{backend: backend, group: group}
	t.logger = slog.New(handler{logs, &t.logs})
	count := func(signal string) func(int) {
		return func(n int) { backend.Measure(context.Background(), Dropped, float64(n), Labels{Operation: signal}) }
	}
	t.reports.limit, t.reports.overflowed = maxReports, count("metrics")
	t.spans.limit, t.spans.overflowed = maxReports, count("spans")
	t.logs.limit, t.logs.overflowed = maxLogs, func(n int) {
		count("logs")(n)
		slog.New(logs).Warn("turnlock: log records came too fast and were dropped", "records", n)
	}
	return t
}

// Flush waits until all that was reported before the call has been handed to the providers
// and the logger, or until ctx ends.
func (t *Telemetry) Flush(ctx context.Context) error {
	if t == nil || t.backend == nil {
		return nil
	}
	for _, m := range []*mailbox{&t.reports, &t.spans, &t.logs} { // a report may add to the others
		if err := m.flush(ctx); err != nil {
			return err
		}
	}
	return nil
}

// Scope is one client's, collection's or queue's way to report. Nil reports nothing.
type Scope struct {
	t        *Telemetry
	labels   Labels
	classify func(error) Outcome
}

// NewScope returns nil if t is nil or zero. classify names the outcome of a call's error.
func NewScope(t *Telemetry, l Labels, classify func(error) Outcome) *Scope {
	if t == nil || t.backend == nil {
		return nil
	}
	return &Scope{t, l, classify}
}

// Telemetry returns what the scope was made from.
func (s *Scope) Telemetry() *Telemetry {
	if s == nil {
		return nil
	}
	return s.t
}

// Logger returns a logger that never waits and hides passwords, or nil.
func (s *Scope) Logger() *slog.Logger {
	if s == nil {
		return nil
	}
	return s.t.logger
}

// Lock returns the scope of one request for a lock.
func (s *Scope) Lock(name, mode string) *Scope {
	if s == nil {
		return nil
	}
	lock := *s
	lock.labels.Mode = mode
	if s.t.group != nil {
		lock.labels.Group = s.t.group(name)
	}
	return &lock
}

// Measure adds value to a counter or a histogram.
func (s *Scope) Measure(ctx context.Context, m *Metric, value float64, operation string, o Outcome) {
	if s != nil {
		s.t.backend.Measure(ctx, m, value, s.with(operation, o))
	}
}

func (s *Scope) with(operation string, o Outcome) Labels {
	l := s.labels
	l.Operation, l.Outcome = operation, o
	return l
}

// Count adds one to a counter, under the outcome of err.
func (s *Scope) Count(ctx context.Context, m *Metric, operation string, err error) {
	if s != nil {
		s.Measure(ctx, m, 1, operation, s.classify(err))
	}
}

// Wrote reports a conditional write that the given number of calls shared.
func (s *Scope) Wrote(ctx context.Context, operation string, calls int, err error) {
	if s != nil {
		s.WroteAs(ctx, operation, calls, s.classify(err))
	}
}

// WroteAs is [Scope.Wrote] with a known outcome.
func (s *Scope) WroteAs(ctx context.Context, operation string, calls int, o Outcome) {
	s.Measure(ctx, DocumentWrites, 1, operation, o)
	s.Measure(ctx, DocumentBatch, float64(calls), operation, "")
}

// Poll is [Backend.Poll]. The scope must not be nil.
func (s *Scope) Poll(gauges []*Metric, read func(context.Context) []float64) (stop func()) {
	return s.t.backend.Poll(gauges, s.labels, read)
}

// Later has report called in the background, in order. It runs nothing of the user's and never
// waits, so it is the one thing that may be called under the engine's lock. The scope must
// not be nil.
func (s *Scope) Later(report func()) { s.t.reports.post(report) }
