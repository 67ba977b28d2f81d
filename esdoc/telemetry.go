package esdoc

import (
	"context"

	"github.com/turnlock/turnlock/internal/observe"
)

var fateOutcomes = [...]observe.Outcome{
	applied: observe.OK, conflicted: observe.Conflict, turnedAway: observe.Unavailable, refused: observe.Refused, unknown: observe.Unknown,
}

// Watch makes a document a [combine.Watched].
func (d document) Watch() *observe.Scope { return d.watch }

// wroteEvents reports the write that the events of one document shared.
func (x *Index) wroteEvents(ctx context.Context, h *history, s sent) {
	if x.watch == nil {
		return
	}
	o := fateOutcomes[s.fate]
	if s.fate == conflicted && !h.doc.exists() && !h.remembered {
		o = observe.Missed // most likely on the memory of a delete, and not on another writer
	}
	x.watch.WroteAs(ctx, "event", len(h.events), o)
	if o == observe.Conflict || o == observe.Missed {
		x.watch.Measure(ctx, observe.DocumentRetries, 1, "event", "")
	}
}
