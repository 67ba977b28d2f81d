package telemetry

import (
	"context"
	"strings"
	"sync"
	"sync/atomic"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"

	"github.com/turnlock/turnlock/internal/observe"
)

// maxSeries bounds the cache of label sets, which a careless LockGroup could grow for ever.
const maxSeries = 4096

// meter is the metrics' half of an [observe.Backend].
type meter struct {
	api metric.Meter
	// These don't change after newMeter.
	recorders map[*observe.Metric]func(context.Context, float64, *series)
	gauges    map[*observe.Metric]metric.Float64ObservableGauge

	series sync.Map // from observe.Labels to *series
	cached atomic.Int32
}

// series is a set of labels in the forms that instruments take. Making it costs more than a
// measurement does.
type series struct {
	add    []metric.AddOption
	record []metric.RecordOption
}

func newMeter(api metric.Meter) *meter {
	m := &meter{
		api: api, recorders: map[*observe.Metric]func(context.Context, float64, *series){},
		gauges: map[*observe.Metric]metric.Float64ObservableGauge{},
	}
	for _, def := range observe.Metrics {
		// An instrument comes with the error, and works: a view's conflict shouldn't stop a service.
		if err := m.create(def); err != nil {
			otel.Handle(err)
		}
	}
	return m
}

func (m *meter) create(def *observe.Metric) (err error) {
	unit, help := metric.WithUnit(def.Unit), metric.WithDescription(def.Help)
	var sum interface {
		Add(context.Context, int64, ...metric.AddOption)
	}
	switch def.Instrument {
	case observe.Counter:
		sum, err = m.api.Int64Counter(def.Name, unit, help)
	case observe.Level:
		sum, err = m.api.Int64UpDownCounter(def.Name, unit, help)
	case observe.Gauge:
		m.gauges[def], err = m.api.Float64ObservableGauge(def.Name, unit, help)
		return err
	case observe.Histogram:
		h, err := m.api.Float64Histogram(def.Name, unit, help, metric.WithExplicitBucketBoundaries(def.Buckets...))
		m.recorders[def] = func(ctx context.Context, v float64, s *series) { h.Record(ctx, v, s.record...) }
		return err
	}
	m.recorders[def] = func(ctx context.Context, v float64, s *series) { sum.Add(ctx, int64(v), s.add...) }
	return err
}

func (m *meter) Measure(ctx context.Context, def *observe.Metric, value float64, l observe.Labels) {
	cached, _ := m.series.Load(l)
	s, ok := cached.(*series)
	if !ok {
		set := metric.WithAttributes(attributes(l)...)
		s = &series{[]metric.AddOption{set}, []metric.RecordOption{set}}
		if m.cached.Load() < maxSeries {
			m.cached.Add(1)
			m.series.Store(l, s)
		}
	}
	m.recorders[def](ctx, value, s)
}

func (m *meter) Poll(defs []*observe.Metric, l observe.Labels, read func(context.Context) []float64) (stop func()) {
	gauges := make([]metric.Observable, len(defs))
	for i, def := range defs {
		gauges[i] = m.gauges[def]
	}
	set := metric.WithAttributes(attributes(l)...)
	registration, err := m.api.RegisterCallback(func(ctx context.Context, o metric.Observer) error {
		for i, value := range read(ctx) {
			o.ObserveFloat64(m.gauges[defs[i]], value, set)
		}
		return nil
	}, gauges...)
	if err != nil {
		otel.Handle(err)
		return func() {}
	}
	return func() { _ = registration.Unregister() }
}

func attributes(l observe.Labels) (list []attribute.KeyValue) {
	for _, label := range [...][2]string{
		{"turnlock.namespace", l.Namespace}, {"turnlock.mode", l.Mode}, {"turnlock.group", l.Group},
		{"db.system.name", l.System}, {"db.collection.name", l.Collection}, {"turnlock.queue", l.Queue},
		{"turnlock.operation", l.Operation}, {"turnlock.outcome", string(l.Outcome)},
	} {
		if label[1] != "" {
			list = append(list, text(label[0], label[1]))
		}
	}
	return list
}

// text mends invalid UTF-8, over which an exporter would refuse a whole batch.
func text(key, value string) attribute.KeyValue {
	return attribute.String(key, strings.ToValidUTF8(value, "?"))
}
