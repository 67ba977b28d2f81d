package mongodoc

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"

	"github.com/turnlock/turnlock"
	"github.com/turnlock/turnlock/internal/bounds"
	"github.com/turnlock/turnlock/internal/combine"
	"github.com/turnlock/turnlock/internal/observe"
	"github.com/turnlock/turnlock/store"
)

// Item is a line of a cart.
type Item struct {
	// ID is the _id of the document that has the stock.
	ID any
	// Quantity must be positive.
	Quantity int64
}

// ShortageError is an [ErrInsufficient] for one item of a cart.
type ShortageError struct {
	// Item has the ID as the caller gave it, and the quantity of all its lines.
	Item Item
	// Available is how many were left.
	Available int64
}

// Error names the item and both quantities.
func (e *ShortageError) Error() string {
	return fmt.Sprintf("%d of %v are wanted and %d are left", e.Item.Quantity, e.Item.ID, e.Available)
}

// Unwrap returns [ErrInsufficient].
func (e *ShortageError) Unwrap() error { return ErrInsufficient }

// cartLine is the stored form of an [Item].
type cartLine struct {
	ID       bson.RawValue `bson:"id"`
	Quantity int64         `bson:"n"`
	key      string
	given    any
}

// Reserve takes every item of a cart out of stock for an order, or takes nothing and returns
// a [*ShortageError] or [turnlock.ErrNotFound]. Lines for the same item add up. The stock of
// expired reservations counts as available.
//
// An order that is reserved or confirmed with the same cart is a replay, and with another cart
// a [turnlock.ErrConflict]. One that was released or has expired gives a [*ReservationError].
//
// Concurrent calls outside a transaction are decided in order of arrival, and share one.
func (r *Reservations) Reserve(ctx context.Context, order string, cart ...Item) (Reservation, error) {
	lines, err := r.linesOf(cart)
	if err = cmp.Or(checkOrder(order), err); err != nil {
		return Reservation{}, err
	}
	ctx, report := r.stock.watch.Start(ctx, observe.Document, "reserve", order)
	defer report.End()
	call := &reserveCall{order: order, lines: lines}
	if combinable(ctx) {
		if err := r.carts.Do(ctx, "", call, r.reserveTogether); err != nil {
			return verdict{}.result(report, order, err)
		}
	}
	if !call.decided {
		err = r.tx.Run(ctx, func(ctx context.Context) error { return r.reserve(ctx, call) })
	}
	return call.result(report, order, err)
}

// reserveCall is one call of Reserve.
type reserveCall struct {
	order   string
	lines   []cartLine
	decided bool
	verdict
}

// sharedAttempts take about half a second. After them each call goes on by itself, so that an
// item that someone else's transaction holds doesn't stop the carts without it.
const sharedAttempts = 10

func (r *Reservations) reserveTogether(ctx context.Context, b *combine.Batch[*reserveCall]) error {
	if !b.Send() {
		return combine.ErrAgain
	}
	err := r.tx.run(ctx, min(sharedAttempts, r.tx.opts.Attempts), func(ctx context.Context) error { return r.reserve(ctx, b.Calls...) })
	r.stock.watch.Wrote(ctx, "reserve", len(b.Calls), err)
	if errors.Is(err, turnlock.ErrUnknownOutcome) || errors.Is(err, context.DeadlineExceeded) {
		return err
	}
	for _, call := range b.Calls {
		call.decided = err == nil
	}
	return nil
}

// linesOf returns one line for each item, in an order that doesn't depend on the cart's.
func (r *Reservations) linesOf(cart []Item) ([]cartLine, error) {
	if len(cart) == 0 || len(cart) > MaxCart {
		return nil, invalid("the cart has %d items; give from 1 to %d", len(cart), MaxCart)
	}
	byKey := make(map[string]cartLine, len(cart))
	for _, item := range cart {
		id, err := r.stock.id(item.ID)
		if err != nil {
			return nil, err
		}
		before := byKey[id.key].Quantity
		if item.Quantity <= 0 || item.Quantity > math.MaxInt64-before {
			return nil, invalid("the quantity of %s is %d; it must be positive, and its lines must add up to an int64", id, item.Quantity)
		}
		byKey[id.key] = cartLine{id.value, before + item.Quantity, id.key, item.ID}
	}
	lines := make([]cartLine, 0, len(byKey))
	for _, key := range slices.Sorted(maps.Keys(byKey)) {
		lines = append(lines, byKey[key])
	}
	return lines, nil
}

// reserve decides the calls in memory, and then writes. What it read can't go stale: the
// transaction writes to every item that it takes from, and so conflicts with any other writer.
func (r *Reservations) reserve(ctx context.Context, calls ...*reserveCall) error {
	orders := make([]string, len(calls))
	for i, call := range calls {
		orders[i] = call.order
	}
	recs, err := r.load(ctx, orders...)
	if err != nil {
		return err
	}
	var wanted []cartLine
	for _, call := range calls {
		if recs[call.order] == nil {
			wanted = append(wanted, call.lines...)
		}
	}
	stock, err := r.countStock(ctx, summed(wanted))
	if err != nil {
		return err
	}
	var fresh []*reservationRecord
	var taken []cartLine
	for _, call := range calls {
		if rec := recs[call.order]; rec != nil {
			call.verdict = rec.replay(call.lines)
		} else if err := stock.take(call.lines); err != nil {
			call.verdict = verdict{refusal: err}
		} else {
			rec = &reservationRecord{
				Order: call.order, Format: store.Format, Stock: r.stockName(), State: Reserved, Items: call.lines,
				Expires: stock.now.Add(r.opts.TTL).Truncate(time.Millisecond),
			}
			recs[call.order], call.verdict = rec, verdict{Reservation: rec.public(false)}
			fresh, taken = append(fresh, rec), append(taken, call.lines...)
		}
	}
	if err := r.moveStock(ctx, taken, -1); err != nil || len(fresh) == 0 {
		return err
	}
	_, err = r.records.InsertMany(ctx, fresh)
	return writeError(ctx, err)
}

// replay answers a Reserve for an order that has a record.
func (rec *reservationRecord) replay(lines []cartLine) verdict {
	same := func(stored, asked cartLine) bool {
		return stored.Quantity == asked.Quantity && keyOf(stored.ID) == asked.key
	}
	switch {
	case rec.State != Reserved && rec.State != Confirmed:
		return rec.wrongState()
	case !slices.EqualFunc(rec.Items, lines, same):
		return verdict{refusal: fmt.Errorf("%w: the order has another cart", turnlock.ErrConflict)}
	}
	return verdict{Reservation: rec.public(true)}
}

// summed returns one line for each item. A sum stops at the largest int64.
func summed(lines []cartLine) (sums []cartLine) {
	at := map[string]int{}
	for _, line := range lines {
		line.key = keyOf(line.ID)
		if i, ok := at[line.key]; ok {
			sums[i].Quantity, _ = bounds.Sum(sums[i].Quantity, line.Quantity)
		} else {
			at[line.key], sums = len(sums), append(sums, line)
		}
	}
	return sums
}

// inventory is the stock of some items, by key, as a transaction sees it.
type inventory struct {
	left     map[string]int64
	unusable map[string]error
	now      time.Time // on the server
}

// take takes all the lines or none.
func (inv inventory) take(lines []cartLine) error {
	for _, line := range lines {
		if err := inv.unusable[line.key]; err != nil {
			return fmt.Errorf("item %s: %w", line.key, err)
		}
		if left := inv.left[line.key]; left < line.Quantity {
			return &ShortageError{Item{line.given, line.Quantity}, left}
		}
	}
	for _, line := range lines {
		inv.left[line.key] -= line.Quantity
	}
	return nil
}

// countStock counts the wanted items. Where there are too few, it expires reservations first.
func (r *Reservations) countStock(ctx context.Context, wanted []cartLine) (inventory, error) {
	inv := inventory{left: map[string]int64{}, unusable: map[string]error{}}
	if len(wanted) == 0 {
		return inv, nil
	}
	root, _, _ := strings.Cut(r.field, ".")
	found, err := r.stock.findByID(ctx, r.stock.latest, idsOf(wanted), nil, root)
	if err != nil {
		return inv, err
	}
	for _, line := range wanted {
		if raw, ok := found[line.key]; !ok {
			inv.unusable[line.key] = turnlock.ErrNotFound
		} else if count, err := loadNumber(r.field, lookup(raw, r.field)); err != nil {
			inv.unusable[line.key] = err
		} else {
			inv.left[line.key], inv.now = count.value, r.stock.timeOfRead(raw)
		}
	}
	for _, line := range wanted {
		left := inv.left[line.key]
		if left >= line.Quantity || inv.unusable[line.key] != nil {
			continue
		}
		// Each holds at least one, so no more can be needed than units are missing.
		recs, err := r.expire(ctx, inv.now, doc("items.id", doc("$eq", line.ID)), line.Quantity-max(left, line.Quantity-math.MaxInt32))
		if err != nil {
			return inv, err
		}
		for _, rec := range recs {
			for _, back := range rec.Items {
				inv.left[keyOf(back.ID)] += back.Quantity
			}
		}
	}
	return inv, nil
}

// moveStock adds sign times each line to its item. An item that has been deleted is left out.
func (r *Reservations) moveStock(ctx context.Context, lines []cartLine, sign int64) error {
	if lines = summed(lines); len(lines) == 0 {
		return nil
	}
	c, writes := r.stock, make([]mongo.WriteModel, len(lines))
	for i, line := range lines {
		writes[i] = mongo.NewUpdateOneModel().SetFilter(c.admitted(&request{}, docID{value: line.ID}.filter())).
			SetUpdate(doc("$inc", bson.D{{Key: r.field, Value: smallest(sign * line.Quantity)}, c.bump()}))
	}
	result, err := c.coll.BulkWrite(ctx, writes)
	if err != nil || result.MatchedCount == int64(len(writes)) {
		return writeError(ctx, err)
	}
	found, err := c.findByID(ctx, c.latest, idsOf(lines), nil, c.book("format"))
	for key, raw := range found {
		if err := c.admit(&request{}, raw); err != nil {
			return fmt.Errorf("item %s: %w", key, err)
		}
	}
	return err
}

func idsOf(lines []cartLine) []bson.RawValue {
	ids := make([]bson.RawValue, len(lines))
	for i, line := range lines {
		ids[i] = line.ID
	}
	return ids
}
