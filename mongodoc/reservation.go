package mongodoc

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"
	"unicode/utf8"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"
	"go.mongodb.org/mongo-driver/v2/mongo/readconcern"
	"go.mongodb.org/mongo-driver/v2/mongo/readpref"
	"go.mongodb.org/mongo-driver/v2/mongo/writeconcern"

	"github.com/turnlock/turnlock"
	"github.com/turnlock/turnlock/internal/combine"
	"github.com/turnlock/turnlock/internal/observe"
	"github.com/turnlock/turnlock/store"
)

// Defaults and limits of [Reservations].
const (
	DefaultReservationTTL    = 15 * time.Minute
	DefaultReservationRetain = 30 * 24 * time.Hour
	// MaxCart is the most items in a cart.
	MaxCart = 1000
)

// ReservationState is where an order stands. Only Reserved ever changes.
type ReservationState string

// The states.
const (
	Reserved  ReservationState = "reserved"
	Confirmed ReservationState = "confirmed"
	Released  ReservationState = "released"
	Expired   ReservationState = "expired"
)

// ReservationError is an [ErrWrongState] for an order.
type ReservationError struct {
	// Order is the order's id.
	Order string
	// State is the one that ruled the call out.
	State ReservationState
}

// Error names the state.
func (e *ReservationError) Error() string { return "the reservation is " + string(e.State) }

// Unwrap returns [ErrWrongState].
func (e *ReservationError) Unwrap() error { return ErrWrongState }

// Reservation is an order's hold on stock.
type Reservation struct {
	// State is the one after the call.
	State ReservationState
	// Expires is on the server's clock. It is zero for an order released before it was reserved.
	Expires time.Time
	// Replayed says that the call changed nothing, because its work had been done before.
	Replayed bool
}

// ReservationOptions sets up [Reservations]. The zero value is ready to use.
type ReservationOptions struct {
	// Collection holds the reservations, in the stock's database, and nothing else. Empty means
	// the name of the stock's collection followed by "_reservations".
	Collection string
	// TTL is how long a reservation waits to be confirmed. Zero means [DefaultReservationTTL].
	TTL time.Duration
	// Retain is how long an order id is remembered after it was confirmed, released or
	// expired. Zero means [DefaultReservationRetain].
	Retain time.Duration
	// Tx limits each call's transaction.
	Tx TxOptions
}

// Reservations holds carts of several items for orders, all or nothing. Every call is safe
// to repeat, so after [turnlock.ErrUnknownOutcome] make it again. Inside a transaction a
// call is a part of it, and a refusal leaves it usable. It is safe for concurrent use.
type Reservations struct {
	stock   *Collection
	field   string
	records *mongo.Collection
	tx      *Transactor
	opts    ReservationOptions
	carts   combine.Queue[*reserveCall]
}

// Reservations returns the reservations on the stock that this collection's documents have
// in field, which may be a dotted path. It creates their collection and its indexes, and
// refuses a standalone server.
func (c *Collection) Reservations(ctx context.Context, field string, opts ReservationOptions) (*Reservations, error) {
	opts.Collection = cmp.Or(opts.Collection, c.coll.Name()+"_reservations")
	opts.TTL, opts.Retain = cmp.Or(opts.TTL, DefaultReservationTTL), cmp.Or(opts.Retain, DefaultReservationRetain)
	for name, d := range map[string]time.Duration{"TTL": opts.TTL, "Retain": opts.Retain} {
		if d < time.Millisecond || d > turnlock.MaxDuration {
			return nil, invalid("ReservationOptions.%s is %v, and must be from 1ms to ten years", name, d)
		}
	}
	if opts.Collection == c.coll.Name() {
		return nil, invalid("reservations need a collection of their own, not %q", opts.Collection)
	}
	if err := c.checkPath(field); err != nil {
		return nil, err
	}
	db := c.coll.Database()
	tx, err := c.transactor(opts.Tx)
	if err != nil {
		return nil, err
	}
	r := &Reservations{stock: c, field: field, tx: tx, opts: opts, records: db.Collection(opts.Collection, options.Collection().
		SetWriteConcern(writeconcern.Majority()).SetReadConcern(readconcern.Majority()).SetReadPreference(readpref.Primary()).
		SetRegistry(bson.NewRegistry()).SetBSONOptions(&options.BSONOptions{}))}
	ctx, cancel := c.bounded(mongo.NewSessionContext(ctx, nil))
	defer cancel()
	if err := tx.checkServer(ctx); err != nil {
		return nil, err
	}
	holding := doc("state", Reserved)
	_, err = r.records.Indexes().CreateMany(ctx, []mongo.IndexModel{
		{Keys: bson.D{{Key: "items.id", Value: 1}, {Key: "expires", Value: 1}}, Options: options.Index().SetPartialFilterExpression(holding)},
		{Keys: doc("expires", 1), Options: options.Index().SetPartialFilterExpression(holding)},
		{Keys: doc("purge", 1), Options: options.Index().SetExpireAfterSeconds(0)},
	})
	if err != nil {
		return nil, fmt.Errorf("mongodoc: indexing %s: %w", opts.Collection, readError(ctx, err))
	}
	return r, nil
}

// reservationRecord is the stored form of a reservation.
type reservationRecord struct {
	Order   string           `bson:"_id"`
	Format  int              `bson:"v"`
	Stock   string           `bson:"stock"` // the collection and the field
	State   ReservationState `bson:"state"`
	Items   []cartLine       `bson:"items,omitempty"`
	Expires time.Time        `bson:"expires,omitempty"`
	// Purge is set only once no stock is held, so the TTL index never loses any.
	Purge time.Time `bson:"purge,omitempty"`
}

func (r *Reservations) stockName() string { return r.stock.coll.Name() + "/" + r.field }

func (rec *reservationRecord) public(replayed bool) Reservation {
	return Reservation{State: rec.State, Expires: rec.Expires, Replayed: replayed}
}

// load returns the records that exist of some orders, having expired those whose time is up.
func (r *Reservations) load(ctx context.Context, orders ...string) (map[string]*reservationRecord, error) {
	var found []struct {
		Order  string    `bson:"_id"`
		Record bson.Raw  `bson:"record"`
		Now    time.Time `bson:"now"`
	}
	opts := options.Find().SetBatchSize(int32(len(orders) + 1)).SetProjection(bson.D{{Key: "record", Value: "$$ROOT"}, {Key: "now", Value: "$$NOW"}})
	if err := findAll(ctx, r.records, doc("_id", doc("$in", orders)), opts, &found); err != nil {
		return nil, err
	}
	recs := make(map[string]*reservationRecord, len(found))
	var lapsed []*reservationRecord
	for _, f := range found {
		if version, _ := f.Record.Lookup("v").AsInt64OK(); version > store.Format {
			return nil, store.NewerFormat(int(version))
		}
		rec := new(reservationRecord)
		if err := bson.Unmarshal(f.Record, rec); err != nil || rec.Stock != r.stockName() {
			return nil, fmt.Errorf("%w: %s has this id for something other than a reservation of %s",
				turnlock.ErrRefused, r.records.Name(), r.stockName())
		}
		if recs[f.Order] = rec; rec.State == Reserved && !rec.Expires.After(f.Now) {
			lapsed = append(lapsed, rec)
		}
	}
	return recs, r.settle(ctx, Expired, lapsed...)
}

// verdict is the answer to a call. A refusal is not the transaction's error, since it
// leaves nothing half done, and what it rests on must be committed like any other answer.
type verdict struct {
	Reservation
	refusal error
}

func (rec *reservationRecord) wrongState() verdict {
	return verdict{rec.public(false), &ReservationError{rec.Order, rec.State}}
}

func (v verdict) result(report *observe.Call, order string, err error) (Reservation, error) {
	if report.Result(err) == nil {
		err = report.Answer(v.Replayed, v.refusal)
	}
	if err != nil {
		return Reservation{}, fmt.Errorf("mongodoc: order %q: %w", order, err)
	}
	return v.Reservation, nil
}

func checkOrder(order string) error {
	if order == "" || len(order) > turnlock.MaxName || !utf8.ValidString(order) {
		return invalid("the order id %.40q must be 1 to %d bytes of UTF-8", order, turnlock.MaxName)
	}
	return nil
}

// decide runs step in a transaction, on the order's record or nil.
func (r *Reservations) decide(ctx context.Context, operation, order string, step func(context.Context, *reservationRecord) (verdict, error)) (Reservation, error) {
	if err := checkOrder(order); err != nil {
		return Reservation{}, err
	}
	ctx, report := r.stock.watch.Start(ctx, observe.Document, operation, order)
	defer report.End()
	var v verdict
	err := r.tx.Run(ctx, func(ctx context.Context) error {
		recs, err := r.load(ctx, order)
		if err == nil {
			v, err = step(ctx, recs[order])
		}
		return err
	})
	return v.result(report, order, err)
}

// Get returns an order's reservation, or [turnlock.ErrNotFound].
func (r *Reservations) Get(ctx context.Context, order string) (Reservation, error) {
	return r.decide(ctx, "reservation", order, func(_ context.Context, rec *reservationRecord) (verdict, error) {
		if rec == nil {
			return verdict{refusal: turnlock.ErrNotFound}, nil
		}
		return verdict{Reservation: rec.public(false)}, nil
	})
}

// Confirm makes an order's reservation final: its stock stays taken. One that was released or
// has expired gives a [*ReservationError], and an unknown order [turnlock.ErrNotFound].
func (r *Reservations) Confirm(ctx context.Context, order string) (Reservation, error) {
	return r.decide(ctx, "confirm", order, func(ctx context.Context, rec *reservationRecord) (verdict, error) {
		switch {
		case rec == nil:
			return verdict{refusal: turnlock.ErrNotFound}, nil
		case rec.State == Confirmed:
			return verdict{Reservation: rec.public(true)}, nil
		case rec.State != Reserved:
			return rec.wrongState(), nil
		}
		err := r.settle(ctx, Confirmed, rec)
		return verdict{Reservation: rec.public(false)}, err
	})
}

// Release gives an order's stock back, once. A confirmed order gives a [*ReservationError]. An
// unknown order is recorded as released, so that a Reserve that arrives late takes nothing.
func (r *Reservations) Release(ctx context.Context, order string) (Reservation, error) {
	return r.decide(ctx, "release", order, func(ctx context.Context, rec *reservationRecord) (verdict, error) {
		switch {
		case rec == nil:
			rec = &reservationRecord{Order: order, Format: store.Format, Stock: r.stockName(), State: Released}
			if _, err := r.records.InsertOne(ctx, rec); err != nil {
				return verdict{}, writeError(ctx, err)
			}
		case rec.State == Confirmed:
			return rec.wrongState(), nil
		case rec.State != Reserved:
			return verdict{Reservation: rec.public(true)}, nil
		}
		err := r.settle(ctx, Released, rec)
		return verdict{Reservation: rec.public(false)}, err
	})
}

// settle moves reservations to their final state, and gives their stock back unless it is sold.
func (r *Reservations) settle(ctx context.Context, state ReservationState, recs ...*reservationRecord) error {
	if len(recs) == 0 {
		return nil
	}
	orders := make([]string, len(recs))
	var held []cartLine
	for i, rec := range recs {
		orders[i], rec.State, held = rec.Order, state, append(held, rec.Items...)
	}
	set := bson.D{{Key: "state", Value: state}, {Key: "purge", Value: doc("$add", bson.A{"$$NOW", r.opts.Retain.Milliseconds()})}}
	if _, err := r.records.UpdateMany(ctx, doc("_id", doc("$in", orders)), bson.A{doc("$set", set)}); err != nil || state == Confirmed {
		return writeError(ctx, err)
	}
	return r.moveStock(ctx, held, +1)
}

// sweepBatch is how many reservations one transaction of Sweep expires.
const sweepBatch = 100

// Sweep gives back the stock of the reservations that have expired, and returns their number.
// [Reservations.Reserve] does that by itself for the stock that it needs. Call Sweep now and
// then if the field is also shown, or taken in other ways.
func (r *Reservations) Sweep(ctx context.Context) (expired int, err error) {
	for {
		var recs []*reservationRecord
		err := r.tx.Run(ctx, func(ctx context.Context) error {
			now, err := r.serverTime(ctx)
			if err == nil {
				recs, err = r.expire(ctx, now, nil, sweepBatch)
			}
			return err
		})
		if err != nil {
			return expired, fmt.Errorf("mongodoc: sweeping %s: %w", r.records.Name(), err)
		}
		if expired += len(recs); len(recs) < sweepBatch {
			return expired, nil
		}
	}
}

// serverTime is zero if there are no records. Comparing with $$NOW in a query would not use the index.
func (r *Reservations) serverTime(ctx context.Context) (time.Time, error) {
	var found struct{ Now time.Time }
	err := r.records.FindOne(ctx, bson.D{}, options.FindOne().SetProjection(doc("now", "$$NOW"))).Decode(&found)
	if errors.Is(err, mongo.ErrNoDocuments) {
		return time.Time{}, nil
	}
	return found.Now, readError(ctx, err)
}

// expire settles reservations that match and whose time is up, and returns them.
func (r *Reservations) expire(ctx context.Context, now time.Time, filter bson.D, most int64) (recs []*reservationRecord, err error) {
	filter = append(filter, bson.E{Key: "state", Value: Reserved}, bson.E{Key: "expires", Value: doc("$lte", now)},
		bson.E{Key: "stock", Value: r.stockName()}, bson.E{Key: "v", Value: store.Format})
	if err := findAll(ctx, r.records, filter, options.Find().SetLimit(most), &recs); err != nil {
		return nil, err
	}
	return recs, r.settle(ctx, Expired, recs...)
}
