package esdoc

import (
	"context"
	"errors"
	"fmt"

	"github.com/turnlock/turnlock/internal/combine"
	"github.com/turnlock/turnlock/internal/esrest"
	"github.com/turnlock/turnlock/internal/observe"
)

// MaxVersion is the highest version of an event that the servers can keep.
const MaxVersion = 9_200_000_000_000_000_000

// Apply sends this many events at a time, or fewer if they are large.
const (
	chunkEvents = 1000
	chunkBytes  = 5 << 20
)

// Event says what a document was at one version of its source.
type Event[T any] struct {
	// ID names the document, together with the [Routing], which may be empty.
	ID, Routing string
	// Version rises with each change in the source, from 0 to [MaxVersion]. Of a put and a
	// delete with the same version, the delete is the newer.
	Version int64
	// Deleted says that the document was gone. Doc is then ignored.
	Deleted bool
	// Doc is the whole document.
	Doc T
}

// Outcome is what became of an [Event].
type Outcome struct {
	// Applied is false, with no error, if this event or a newer one had been seen before.
	Applied bool
	// Err says that the event must be delivered again, which is always safe.
	Err error
}

// PutIfNewer replaces or creates a whole document, unless an event with this version or a
// higher one has put or deleted it. It reports whether it did. A document that no event has
// written is older than every event. After any error, deliver the event again.
func PutIfNewer[T any](ctx context.Context, x *Index, id string, version int64, doc T, opts ...Option) (bool, error) {
	return applyOne(ctx, x, Event[T]{ID: id, Version: version, Doc: doc}, opts)
}

// DeleteIfNewer deletes a document, unless an event with a higher version has put it. It
// remembers the version for good, in the hidden index turnlock-deleted-NAME, even if there is
// no document yet. It reports whether the event was the newest so far.
func (x *Index) DeleteIfNewer(ctx context.Context, id string, version int64, opts ...Option) (bool, error) {
	return applyOne(ctx, x, Event[struct{}]{ID: id, Version: version, Deleted: true}, opts)
}

func applyOne[T any](ctx context.Context, x *Index, given Event[T], opts []Option) (bool, error) {
	r, err := newRequest(given.ID, 0, opts)
	if err != nil {
		return false, x.named(given.ID, err)
	}
	given.Routing = r.Routing
	e := given.encode(x)
	if e.Err != nil {
		return false, x.named(given.ID, e.Err)
	}
	ctx, report := x.watch.Start(ctx, observe.Document, "event", given.ID)
	defer report.End()
	err = x.events.Do(ctx, keyOf(e.ref), e, func(ctx context.Context, b *combine.Batch[*event]) error {
		if !b.Send() {
			return combine.ErrAgain
		}
		x.settle(ctx, b.Calls)
		return nil
	})
	if err != nil {
		return false, report.Result(x.named(given.ID, err))
	}
	return e.Applied, report.Answer(!e.Applied && e.Err == nil, x.named(given.ID, e.Err))
}

// Apply is [PutIfNewer] and [Index.DeleteIfNewer] for any number of events, in a few bulk
// requests. It returns an outcome for each, as if they had been applied one by one in the
// given order. One that fails doesn't stop the others. The error is nil only if none failed.
func Apply[T any](ctx context.Context, x *Index, events []Event[T]) ([]Outcome, error) {
	ctx, report := x.watch.Start(ctx, observe.Document, "events", "")
	defer report.End()
	report.Number("turnlock.events", int64(len(events)))
	outcomes := make([]Outcome, 0, len(events))
	var failures int
	var first error
	for len(outcomes) < len(events) {
		var chunk []*event
		for size := 0; len(outcomes)+len(chunk) < len(events) && len(chunk) < chunkEvents && size < chunkBytes; {
			chunk = append(chunk, events[len(outcomes)+len(chunk)].encode(x))
			size += len(chunk[len(chunk)-1].data)
		}
		x.settle(ctx, chunk)
		for _, e := range chunk {
			if e.Err = x.named(e.ref.ID, e.Err); e.Err != nil {
				if failures++; first == nil {
					first = e.Err
				}
			}
			outcomes = append(outcomes, e.Outcome)
		}
	}
	if report.Result(first) != nil {
		return outcomes, fmt.Errorf("%d of %d events failed, the first with: %w", failures, len(events), first)
	}
	return outcomes, nil
}

// event is an [Event] on its way.
type event struct {
	ref esrest.Ref
	mark
	data []byte
	Outcome
}

func (given *Event[T]) encode(x *Index) *event {
	e := &event{ref: esrest.Ref{ID: given.ID, Routing: given.Routing}, mark: mark{given.Version, given.Deleted}}
	if !given.Deleted {
		e.data, e.Err = x.encode(&given.Doc)
	}
	if given.Version < 0 || given.Version > MaxVersion {
		e.Err = invalid("the version is %d, and must be from 0 to %d", given.Version, int64(MaxVersion))
	}
	e.Err = errors.Join(checkRef(e.ref), e.Err)
	return e
}

// mark is a place in a document's history.
type mark struct {
	version int64
	deleted bool
}

// unmarked is before every event.
var unmarked = mark{version: -1}

func (m mark) after(other mark) bool {
	return m.version > other.version || m.version == other.version && m.deleted && !other.deleted
}
