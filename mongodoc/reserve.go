package mongodoc

import (
	"context"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"

	"github.com/turnlock/turnlock"
	"github.com/turnlock/turnlock/store"
)

// Item is a line of a cart.
type Item struct {
	// ID is the _id of the document that has the stock.
	ID       any
	Quantity int64
}

// ShortageError is an [ErrInsufficient] for one item of a cart.
type ShortageError struct {
	// Item has the ID as the caller gave it, and the quantity of all its lines.
	Item      Item
	Available int64
}

func (e *ShortageError) Error() string {
	return fmt.Sprintf("%d of %v are wanted and %d are left", e.Item.Quantity, e.Item.ID, e.Available)
}

// Unwrap returns [ErrInsufficient].
func (e *ShortageError) Unwrap() error { return ErrInsufficient }

// cartLine is the stored form of an [Item].
type cartLine struct {
	ID       bson.RawValue `bson:"id"`
	Quantity int64         `bson:"n"`
	given    any
}

// Reserve takes every item of a cart out of stock for an order, or takes nothing and returns
// a [*ShortageError] or [turnlock.ErrNotFound]. Lines for the same item add up. The stock of
// expired reservations counts as available.
//
// An order that is reserved or confirmed with the same cart is a replay, and with another cart
// a [turnlock.ErrConflict]. One that was released or has expired gives a [*ReservationError].
func (r *Reservations) Reserve(ctx context.Context, order string, cart ...Item) (Reservation, error) {
	lines, err := r.linesOf(cart)
	if err != nil {
		return Reservation{}, err
	}
	return r.decide(ctx, order, func(ctx context.Context, rec *reservationRecord) (verdict, error) {
		same := func(a, b cartLine) bool { return a.Quantity == b.Quantity && keyOf(a.ID) == keyOf(b.ID) }
		switch {
		case rec == nil:
			return r.reserve(ctx, order, lines)
		case rec.State != Reserved && rec.State != Confirmed:
			return rec.wrongState(), nil
		case !slices.EqualFunc(rec.Items, lines, same):
			return verdict{refusal: fmt.Errorf("%w: the order has another cart", turnlock.ErrConflict)}, nil
		}
		return verdict{Reservation: rec.public(true)}, nil
	})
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
		byKey[id.key] = cartLine{id.value, before + item.Quantity, item.ID}
	}
	lines := make([]cartLine, 0, len(byKey))
	for _, key := range slices.Sorted(maps.Keys(byKey)) {
		lines = append(lines, byKey[key])
	}
	return lines, nil
}

// reserve checks the whole cart before it writes. The check can't go stale: the transaction
// writes to every document that it relied on, and so conflicts with any other writer.
func (r *Reservations) reserve(ctx context.Context, order string, lines []cartLine) (verdict, error) {
	stock, now, err := r.readStock(ctx, lines)
	if err != nil {
		return verdict{}, err
	}
	reclaim := map[string]*reservationRecord{}
	for _, line := range lines {
		id := docID{line.ID, keyOf(line.ID)}
		raw, ok := stock[id.key]
		if !ok {
			return verdict{refusal: fmt.Errorf("item %s %w", id, turnlock.ErrNotFound)}, nil
		}
		count, err := loadNumber(r.field, lookup(raw, r.field))
		if err != nil {
			return verdict{refusal: fmt.Errorf("item %s: %w", id, err)}, nil
		}
		available := count.value
		if available < line.Quantity {
			// Each holds at least one, so no more can be needed than are missing.
			recs, err := r.lapsed(ctx, now, doc("items.id", doc("$eq", id.value)), line.Quantity-max(available, line.Quantity-math.MaxInt32))
			if err != nil {
				return verdict{}, err
			}
			for _, rec := range recs {
				reclaim[rec.Order], available = rec, available+rec.quantityOf(id)
			}
		}
		if available < line.Quantity {
			return verdict{refusal: &ShortageError{Item{line.given, line.Quantity}, available}}, nil
		}
	}
	if len(reclaim) > 0 {
		if err := r.settle(ctx, Expired, slices.Collect(maps.Values(reclaim))...); err != nil {
			return verdict{}, err
		}
	}
	if err := r.moveStock(ctx, lines, -1); err != nil {
		return verdict{}, err
	}
	rec := reservationRecord{
		Order: order, Format: store.Format, Stock: r.stockName(), State: Reserved, Items: lines,
		Expires: now.Add(r.opts.TTL).Truncate(time.Millisecond),
	}
	_, err = r.records.InsertOne(ctx, rec)
	return verdict{Reservation: rec.public(false)}, writeError(ctx, err)
}

func (rec *reservationRecord) quantityOf(id docID) int64 {
	for _, line := range rec.Items {
		if keyOf(line.ID) == id.key {
			return line.Quantity
		}
	}
	return 0
}

// readStock returns the items' documents by key, and the server's time if there are any.
func (r *Reservations) readStock(ctx context.Context, lines []cartLine) (map[string]bson.Raw, time.Time, error) {
	ids := make([]bson.RawValue, len(lines))
	for i, line := range lines {
		ids[i] = line.ID
	}
	root, _, _ := strings.Cut(r.field, ".")
	found, err := r.stock.findByID(ctx, r.stock.latest, ids, nil, root)
	var now time.Time
	for _, raw := range found {
		now = r.stock.timeOfRead(raw)
	}
	return found, now, err
}

// moveStock adds sign times each line to its item. An item that has been deleted is left out.
func (r *Reservations) moveStock(ctx context.Context, lines []cartLine, sign int64) error {
	if len(lines) == 0 {
		return nil
	}
	writes := make([]mongo.WriteModel, len(lines))
	for i, line := range lines {
		writes[i] = mongo.NewUpdateOneModel().SetFilter(docID{value: line.ID}.filter()).
			SetUpdate(doc("$inc", bson.D{{Key: r.field, Value: smallest(sign * line.Quantity)}, r.stock.bump()}))
	}
	_, err := r.stock.coll.BulkWrite(ctx, writes)
	return writeError(ctx, err)
}
