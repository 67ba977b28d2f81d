package esdoc

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/turnlock/turnlock"
	"github.com/turnlock/turnlock/internal/esrest"
	"github.com/turnlock/turnlock/store"
)

// How events are settled.
//
// A document keeps the version of its last put, and is only written as read. The version of a
// delete can't stay in the index, where searches would find it, so it goes to a tombstone in
// another. No write covers both, which leaves one race: a put finds neither document nor
// tombstone, a delete runs, and the put then creates the document. Two rules end it.
//
//  1. A delete writes the tombstone and then looks for the document. A put creates the document
//     and then looks for the tombstone. So one sees the other, and removes the document.
//  2. The server remembers a delete for a minute, even one of a document that wasn't there. A
//     put first tries a kind of create that fails on that memory. So the document doesn't show
//     even briefly, nor stay if its writer dies.

// history is the events of one document, in order of arrival.
type history struct {
	ref    esrest.Ref
	events []*event

	doc       *state
	tombstone mark
	// last is the event that the write of this round is for, if any.
	last *event
	// decided says that the outcomes stand, and only the document is left to check.
	decided bool
	// writeID is in the log of each put that we send, and before is what that put replaced.
	writeID int64
	before  mark
	// remembered says that the server has a delete in mind.
	remembered bool
	// reburying says that the tombstone is ours, and its answer was lost.
	reburying bool
	wrote     bool
	done      bool
	trouble   error
}

func (x *Index) tombstones() esrest.OwnIndex {
	return esrest.OwnIndex{Alias: "turnlock-deleted-" + x.name, Properties: `{"at": {"type": "date", "format": "epoch_millis"}}`}
}

// settle gives an outcome to each event that has none.
func (x *Index) settle(ctx context.Context, events []*event) {
	var open []*history
	byRef := map[esrest.Ref]*history{}
	for _, e := range events {
		if e.Err != nil {
			continue
		}
		if byRef[e.ref] == nil {
			byRef[e.ref] = &history{ref: e.ref, writeID: randomID(), trouble: errors.New("no answer")}
			open = append(open, byRef[e.ref])
		}
		byRef[e.ref].events = append(byRef[e.ref].events, e)
	}
	_ = x.persist(ctx, func(ctx context.Context) (bool, error) {
		for progress := true; progress && len(open) > 0; {
			progress = x.round(ctx, open)
			open = slices.DeleteFunc(open, func(h *history) bool { return h.done })
		}
		return len(open) == 0, nil
	})
	for _, h := range open {
		kind := turnlock.ErrUnavailable
		if h.wrote {
			kind = turnlock.ErrUnknownOutcome
		}
		h.fail(failed(ctx, kind, h.trouble))
	}
}

// round reads, decides and writes once. It reports whether the next may follow without a pause.
func (x *Index) round(ctx context.Context, open []*history) (progress bool) {
	var burying, writing []*history
	for _, h := range x.look(ctx, open) {
		if h.decide(); h.last != nil && h.last.deleted {
			burying = append(burying, h)
		} else {
			writing = append(writing, h)
		}
	}
	writing = append(writing, x.bury(ctx, burying)...)

	var actions []esrest.Action
	writing = slices.DeleteFunc(writing, func(h *history) bool {
		action, needed := x.next(h)
		if h.done = !needed; needed {
			actions = append(actions, action)
		}
		return !needed
	})
	for i, s := range x.send(ctx, x.name, "", actions...) {
		x.wroteEvents(ctx, writing[i], s)
		progress = writing[i].hear(s) || progress
	}
	return progress
}

// look reads documents and tombstones, and returns the histories for which that worked.
func (x *Index) look(ctx context.Context, open []*history) (seen []*history) {
	refs := make([]esrest.Ref, 0, 2*len(open))
	for _, h := range open {
		doc, tombstone := h.ref, esrest.Hashed(keyOf(h.ref))
		doc.Only, tombstone.Index = x.field, x.tombstones().Alias
		refs = append(refs, doc, tombstone)
	}
	var docs []esrest.Doc
	var err error
	if !x.tombstonesReady.Load() {
		err = x.client.Ensure(ctx, x.tombstones())
		x.tombstonesReady.Store(err == nil)
	}
	if err == nil {
		docs, err = x.client.Get(ctx, x.name, refs...)
	}
	for i, h := range open {
		err := err
		if err == nil {
			err = x.take(h, docs[2*i], docs[2*i+1])
		}
		if h.survives(err) {
			seen = append(seen, h)
		}
	}
	return seen
}

func (x *Index) take(h *history, doc, tombstone esrest.Doc) (err error) {
	for _, failure := range []*esrest.Error{doc.Err, tombstone.Err} {
		if failure != nil {
			return failure
		}
	}
	var written struct{ Format, By int64 }
	if _ = json.Unmarshal(tombstone.Source, &written); written.Format > store.Format {
		return store.NewerFormat(int(written.Format))
	}
	switch h.reburying = written.By == h.writeID && !h.decided; {
	case !tombstone.Found:
		h.tombstone = unmarked
	case !h.reburying: // else decide as before, and commit it by writing it again
		h.tombstone = mark{tombstone.Version, true}
	}
	h.doc, err = x.parse(doc)
	return err
}

// survives reports whether err is nil. A refusal ends the history.
func (h *history) survives(err error) bool {
	if err != nil {
		if h.trouble = err; errors.Is(err, turnlock.ErrRefused) || errors.Is(err, turnlock.ErrUnsafe) {
			h.fail(err)
		}
	}
	return err == nil
}

func (h *history) fail(err error) {
	if h.wrote && !errors.Is(err, turnlock.ErrUnknownOutcome) {
		err = fmt.Errorf("%w: %s", turnlock.ErrUnknownOutcome, err.Error())
	}
	for _, e := range h.events {
		e.Outcome = Outcome{Err: err}
	}
	h.done = true
}

// stored returns the version of the document.
func (h *history) stored() mark {
	if version := h.doc.book.Event; version != nil {
		return mark{version: *version}
	}
	return unmarked
}

// decide works out the outcomes, and the event to write.
func (h *history) decide() {
	was := h.last
	if h.last = nil; h.decided {
		return
	}
	newest := h.stored()
	if was != nil && was.mark == newest && h.doc.book.has(h.writeID) {
		newest = h.before // our own put, whose answer was lost: writing it again commits it
	}
	if h.before = newest; h.tombstone.after(newest) {
		newest = h.tombstone
	}
	for _, e := range h.events {
		if e.Applied = e.after(newest); e.Applied {
			newest, h.last = e.mark, e
		}
	}
}

// bury writes the tombstones of deletes, and returns the histories for which that worked.
func (x *Index) bury(ctx context.Context, open []*history) (buried []*history) {
	actions := make([]esrest.Action, len(open))
	for i, h := range open {
		body := fmt.Appendf(nil, `{"format":%d,"at":%d,"by":%d}`, store.Format, time.Now().UnixMilli(), h.writeID)
		actions[i] = esrest.Action{Op: "index", Ref: esrest.Hashed(keyOf(h.ref)), Body: body, Version: &h.last.version, VersionType: "external"}
		if h.reburying {
			actions[i].VersionType = "external_gte"
		}
	}
	for i, s := range x.send(ctx, x.tombstones().Alias, "?require_alias=true", actions...) {
		h := open[i]
		h.wrote = h.wrote || s.fate == applied || s.unanswered
		if s.fate == conflicted { // this delete or a newer one is there, as the next round will see
			continue
		}
		if esrest.Failure(s.err).Has(esrest.IndexMissing) {
			x.tombstonesReady.Store(false)
		} else if h.survives(s.err) {
			h.tombstone, h.last, h.decided = h.last.mark, nil, true
			buried = append(buried, h)
		}
	}
	return buried
}

// next returns the write that brings the document in line.
func (x *Index) next(h *history) (action esrest.Action, needed bool) {
	// With this version, an index fails on any document and any remembered delete, and a delete
	// removes no document but is remembered.
	lowest := int64(1)
	remove := esrest.Action{Op: "delete", Ref: h.ref}
	switch {
	case h.last != nil:
		put := h.doc.with(h.last.data)
		put.book.Event = &h.last.version
		if action = x.write(h.ref, put, h.writeID); !h.doc.exists() && !h.remembered {
			action.Op, action.Version, action.VersionType = "index", &lowest, "external"
		}
		return action, true
	case h.doc.exists():
		// Something other than an event may have created the document since the delete.
		deletes := slices.ContainsFunc(h.events, func(e *event) bool { return e.mark == h.tombstone })
		return remove.At(h.doc.read.base), h.tombstone.after(h.stored()) && (h.stored() != unmarked || deletes)
	default:
		remove.Version, remove.VersionType = &lowest, "external"
		return remove, !h.remembered && slices.ContainsFunc(h.events, func(e *event) bool { return e.deleted && e.mark == h.tombstone })
	}
}

// hear takes the result of the document's write, and reports whether that was a step forward.
func (h *history) hear(s sent) (progress bool) {
	h.wrote = h.wrote || s.fate == applied || s.unanswered
	switch {
	case s.fate == applied:
		h.decided, h.done = true, h.last == nil || h.doc.exists()
		return true
	case s.fate == conflicted:
		progress = !h.remembered && !h.doc.exists()
		h.remembered, h.trouble = !h.doc.exists(), s.err
		return progress
	case s.fate == refused && h.last != nil && !h.wrote:
		// The fault may be this put's alone, such as a field that the mapping rejects.
		h.last.Outcome = Outcome{Err: s.err}
		h.events = slices.DeleteFunc(h.events, func(e *event) bool { return e == h.last })
		h.done = len(h.events) == 0
		return true
	}
	return h.survives(s.err)
}
