package telemetry

import (
	"context"
	"log/slog"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/trace"

	"github.com/turnlock/turnlock/internal/observe"
)

// tracer is the spans' half of an [observe.Backend].
type tracer struct{ api trace.Tracer }

func (t tracer) Start(ctx context.Context, name string, root bool) (context.Context, observe.Span) {
	var opts []trace.SpanStartOption
	if root {
		opts = append(opts, trace.WithNewRoot())
	}
	ctx, s := t.api.Start(ctx, name, opts...)
	if !s.IsRecording() {
		return ctx, nil
	}
	return ctx, span{s}
}

type span struct{ api trace.Span }

func (s span) End(at time.Time, l observe.Labels, details []slog.Attr) {
	list := attributes(l)
	for _, d := range details {
		if d.Value.Kind() == slog.KindInt64 {
			list = append(list, attribute.Int64(d.Key, d.Value.Int64()))
		} else {
			list = append(list, text(d.Key, d.Value.String()))
		}
	}
	if l.Outcome.Fault() {
		list = append(list, text("error.type", string(l.Outcome)))
		s.api.SetStatus(codes.Error, string(l.Outcome))
	}
	s.api.SetAttributes(list...)
	s.api.End(trace.WithTimestamp(at))
}
