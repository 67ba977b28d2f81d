package mongodoc

import (
	"context"
	"errors"
	"strconv"
	"strings"
	"sync"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/turnlock/turnlock"
	"github.com/turnlock/turnlock/internal/combine"
	"github.com/turnlock/turnlock/internal/observe"
)

// A guarded update is decided in Go, from a value of its field, and written under the
// widest condition that leads to the same decisions. For a batch of takes that is "the
// stock is at least their sum", so other processes' writes seldom get in its way.
//
// The first attempt doesn't read. It guesses a value with which every call succeeds, and
// lets the condition test the guess.

// A rule is one family of guarded updates. C is the type of a call's arguments and answer.
// Its methods and those of a model are exported because linters lose track of them otherwise.
type rule[C any] interface {
	// Guess returns a model of a value with which the calls are likely to succeed.
	Guess(field string, calls []*guarded[C]) model[C]
	// Load returns the model of a stored value, which is zero if the field is missing.
	Load(field string, value bson.RawValue) (model[C], error)
	// Paths returns what Load needs of the field.
	Paths(field string, calls []*guarded[C]) []string
}

// A model plays calls on one field.
type model[C any] interface {
	// Apply plays a call. An error is a refusal, and changes nothing.
	Apply(call *C) (changed bool, err error)
	// Report puts the present value in a call's answer.
	Report(call *C)
	// Write returns the condition under which the calls so far fare the same, and their update.
	Write() (condition, update bson.D)
}

// wholeField is the Paths method of a rule that needs all of its field.
type wholeField[C any] struct{}

func (wholeField[C]) Paths(field string, _ []*guarded[C]) []string { return []string{field} }

// guarded is one call.
type guarded[C any] struct {
	call C
	op   operation
	// counts says that the answer has a number in it that the condition leaves open.
	counts bool

	changed, replayed bool
	refusal           error
}

// guardRun is what the calls of one lane share.
type guardRun[C any] struct {
	c     *Collection
	r     *request
	rule  rule[C]
	field string
	lane  string
}

// guard runs a call, and returns its refusal or another error. Only after nil or a refusal,
// as decided reports, may the call be read. kind names the call for telemetry.
func guard[C any](ctx context.Context, c *Collection, kind string, queue *combine.Queue[*guarded[C]], rule rule[C], r *request, field string, g *guarded[C]) (decided bool, err error) {
	if err := c.checkPath(field); err != nil {
		return false, err
	}
	ctx, report := c.watch.Start(ctx, observe.Document, kind, r.id.key)
	defer report.End()
	run := &guardRun[C]{c, r, rule, field, r.lane() + "\x00" + field}
	if combinable(ctx) {
		err = queue.Do(ctx, run.lane, g, run.attempt)
	} else {
		err = combine.Alone(ctx, g, run.attempt)
	}
	if err != nil {
		return false, c.named(r.id, report.Result(err))
	}
	return true, c.named(r.id, report.Answer(g.replayed, g.refusal))
}

func (run *guardRun[C]) attempt(ctx context.Context, b *combine.Batch[*guarded[C]]) error {
	if b.Retries > 0 {
		run.c.watch.Measure(ctx, observe.DocumentRetries, 1, "guarded", "")
	}
	var ops []operation
	for _, g := range b.Calls {
		if g.op.named() {
			ops = append(ops, g.op)
		}
	}
	if last := run.c.hints.get(run.lane); b.Retries == 0 && !last.readFirst {
		return run.tryGuess(ctx, b, ops, last.spill)
	}
	return run.tryRead(ctx, b, ops)
}

func (run *guardRun[C]) tryGuess(ctx context.Context, b *combine.Batch[*guarded[C]], ops []operation, spill int64) error {
	known, err := run.c.recall(ctx, ops, bson.RawValue{}, spill)
	if err != nil {
		return err
	}
	m := run.rule.Guess(run.field, b.Calls)
	p := play(m, b.Calls, known)
	// Only a stored value can show why a call is refused.
	if p.changes == 0 || p.refusals > 0 {
		return combine.ErrAgain
	}
	condition, update := m.Write()
	filter := append(run.r.id.filter(), condition...)
	if len(ops) > 0 {
		filter = append(filter, run.c.hasRoom(len(ops)))
	}
	return run.commit(ctx, b, filter, update, p, known, observe.Missed)
}

func (run *guardRun[C]) tryRead(ctx context.Context, b *combine.Batch[*guarded[C]], ops []operation) error {
	c := run.c
	// Now and then the condition is the whole document, which always holds if nobody writes.
	// The server may see a narrow one differently, through a collation or an array on the path.
	whole := b.Retries%4 == 3
	var fields bson.D
	if !whole {
		fields = run.projection(b.Calls, len(ops) > 0)
	}
	raw, err := c.read(ctx, run.r, fields)
	if err != nil {
		return err
	}
	book := raw.Lookup(c.field)
	if len(ops) > 0 {
		if spilled, err := c.spillIfFull(ctx, run.r.id, book, len(ops)); err != nil {
			return err
		} else if spilled {
			return combine.ErrAgain
		}
	}
	known, err := c.recall(ctx, ops, book, spillOf(book))
	if err != nil {
		return err
	}
	value := lookup(raw, run.field)
	m, err := run.rule.Load(run.field, value)
	if err != nil {
		return err
	}
	p := play(m, b.Calls, known)
	c.hints.put(run.lane, hint{spill: known.spill, readFirst: p.changes == 0 || value.Type == bson.TypeDouble || value.Type == bson.TypeDecimal128})
	switch {
	case p.refusals == int64(len(b.Calls)):
		return nil
	case p.changes == 0:
		return c.flush(ctx)
	}
	condition, update := m.Write()
	filter := append(run.r.id.filter(), condition...)
	if whole {
		rev, err := c.revisionOf(raw)
		if err != nil {
			return err
		}
		filter = c.unchanged(run.r.id, rev)
	}
	return run.commit(ctx, b, filter, update, p, known, observe.Conflict)
}

// projection names the fields that an attempt reads.
func (run *guardRun[C]) projection(calls []*guarded[C], withOps bool) bson.D {
	paths := run.rule.Paths(run.field, calls)
	// A projection can't index an array.
	if parts := strings.Split(run.field, "."); len(parts) > 1 {
		for i, part := range parts[1:] {
			if _, err := strconv.Atoi(part); err == nil {
				paths = []string{strings.Join(parts[:i+1], ".")}
				break
			}
		}
	}
	paths = append(paths, run.c.book("format"), run.c.book("fence"))
	if withOps {
		paths = append(paths, run.c.book("ops"), run.c.book("amounts"), run.c.book("spill"))
	}
	fields := make(bson.D, len(paths))
	for i, path := range paths {
		fields[i] = bson.E{Key: path, Value: 1}
	}
	return fields
}

// commit makes the write, and leaves the final answers in the calls. unmatched is what to report
// if the filter matches nothing.
func (run *guardRun[C]) commit(ctx context.Context, b *combine.Batch[*guarded[C]], filter, update bson.D, p played, known memory, unmatched observe.Outcome) error {
	c := run.c
	update = run.r.fence.stamp(withOperator(update, "$inc", bson.E{Key: c.version, Value: smallest(p.changes)}))
	filter, update = c.record(c.admitted(run.r, filter), update, p, known.spill)
	if ctx.Err() != nil || !b.Send() {
		return combine.ErrAgain
	}
	var matched bool
	var err error
	if p.counts {
		matched, err = run.writeAndCount(ctx, b.Calls, filter, update, known)
	} else {
		matched, err = c.updateOne(ctx, filter, update)
	}
	c.wrote(ctx, "guarded", len(b.Calls), matched, unmatched, err)
	switch {
	case errors.Is(err, turnlock.ErrRefused):
		return combine.Split(err)
	case err != nil || matched:
		return err
	case b.Retries < 2:
		return combine.ErrAgain
	default:
		return combine.ErrLater
	}
}

// writeAndCount plays the calls again, from the value that the write found.
func (run *guardRun[C]) writeAndCount(ctx context.Context, calls []*guarded[C], filter, update bson.D, known memory) (bool, error) {
	raw, err := run.c.findAndUpdate(ctx, filter, update, run.projection(calls, false), options.Before, writeError)
	if errors.Is(err, turnlock.ErrNotFound) {
		return false, nil
	} else if err != nil {
		return false, err
	}
	if m, err := run.rule.Load(run.field, lookup(raw, run.field)); err == nil { // the condition has checked its type
		play(m, calls, known)
	}
	return true, nil
}

// played sums up a batch.
type played struct {
	changes, refusals int64
	counts            bool
	// assumed are the operations that were taken for new, and done those that changed something.
	assumed, done []operation
}

// play answers the calls in order.
func play[C any](m model[C], calls []*guarded[C], known memory) (p played) {
	var batch map[opKey]int64
	for _, g := range calls {
		g.changed, g.replayed, g.refusal = false, false, nil
		amount, seen := known.amounts[g.op.key]
		if !seen {
			amount, seen = batch[g.op.key]
		}
		if seen {
			g.refusal = g.op.sameAs(amount)
			g.changed, g.replayed = g.refusal == nil, g.refusal == nil
		} else if g.changed, g.refusal = m.Apply(&g.call); g.changed {
			p.changes++
		}
		m.Report(&g.call)
		if p.counts = p.counts || g.counts; g.refusal != nil {
			p.refusals++
		}
		if g.op.named() && !seen {
			if p.assumed = append(p.assumed, g.op); g.changed {
				if batch == nil {
					batch = make(map[opKey]int64, len(calls))
				}
				p.done, batch[g.op.key] = append(p.done, g.op), g.op.amount
			}
		}
	}
	return p
}

// hint is what a lane's last read suggests to its next batch. A wrong one costs a round trip.
type hint struct {
	spill int64
	// readFirst says that a guess would probably fail, as it does once an item is sold out.
	readFirst bool
}

const maxHints = 4096

type hints struct {
	mu     sync.Mutex
	byLane map[string]hint
}

func (h *hints) get(lane string) hint {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.byLane[lane]
}

func (h *hints) put(lane string, value hint) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if value == (hint{}) {
		delete(h.byLane, lane)
		return
	}
	if h.byLane == nil || len(h.byLane) >= maxHints {
		h.byLane = map[string]hint{}
	}
	h.byLane[lane] = value
}
