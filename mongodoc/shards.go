package mongodoc

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"sync/atomic"
	"time"
	"unicode/utf8"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"
	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"

	"github.com/turnlock/turnlock"
	"github.com/turnlock/turnlock/internal/bounds"
)

const (
	// MaxShards is the most documents that a [Counter] or a [Stock] is split over.
	MaxShards = 256
	// MaxShardValue is the most that adding may bring one shard to, in either direction.
	MaxShardValue = math.MaxInt64 / MaxShards

	shardField = "value"
	// layoutShard is the index of the document that hands out seats and keeps the number of homes.
	layoutShard = -1
	seatTerm    = 10 * time.Second
)

// shardSet is a number split over the documents {_id: {<kind>: name, shard: i}, value: n}.
type shardSet struct {
	c          *Collection
	kind, name string
	count      int
	// homes is the count with which an operation id was first used, or 0 until it is read.
	homes atomic.Int64
	// seat picks the shard for calls without an operation id, and drawn is when it was drawn.
	seat, drawn atomic.Int64
}

func (s *shardSet) open(c *Collection, kind, name string, count int) error {
	if name == "" || len(name) > turnlock.MaxName || !utf8.ValidString(name) {
		return invalid("the name %.64q must be 1 to %d bytes of UTF-8", name, turnlock.MaxName)
	}
	if count < 1 || count > MaxShards {
		return invalid("%s %q: the number of shards is %d, and must be 1 to %d", kind, name, count, MaxShards)
	}
	s.c, s.kind, s.name, s.count = c, kind, name, count
	// A handle that lives for one request never draws.
	s.seat.Store(rand.Int64())
	s.drawn.Store(time.Now().Add(-seatTerm + 50*time.Millisecond).UnixNano())
	return nil
}

func (s *shardSet) named(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("mongodoc: %s %q: %w", s.kind, s.name, err)
}

// id is built by hand, since the caller's registry has no say in it.
func (s *shardSet) id(shard int) docID {
	name := bson.RawValue{Type: bson.TypeString, Value: bsoncore.AppendString(nil, s.name)}
	value := sealed(bson.TypeEmbeddedDocument, appendElement(appendElement(nil, s.kind, name), "shard", smallest(int64(shard))))
	return docID{value, fmt.Sprintf("%s %q shard %d", s.kind, s.name, shard)}
}

// on returns the request for one shard.
func (s *shardSet) on(shard int, opID string) *request { return &request{id: s.id(shard), opID: opID} }

// choose returns the shard for a call. Without an operation id it is one of candidates, or
// any if there are none.
//
// A process keeps to one shard, so that its calls share writes. Processes draw consecutive
// seats, and draw again now and then, so that those at work have different shards.
func (s *shardSet) choose(ctx context.Context, opID string, candidates []int) (int, error) {
	if opID != "" {
		return s.home(ctx, opID)
	}
	if now, drawn := time.Now().UnixNano(), s.drawn.Load(); max(now-drawn, drawn-now) >= int64(seatTerm) && s.drawn.CompareAndSwap(drawn, now) {
		seat, err := s.layout(ctx, "seats", doc("$inc", doc("seats", 1)))
		if err != nil {
			return 0, err
		}
		s.seat.Store(seat)
	}
	if len(candidates) > 0 {
		return candidates[s.seat.Load()%int64(len(candidates))], nil
	}
	return int(s.seat.Load() % int64(s.count)), nil
}

// home returns the shard that remembers an operation. It rests on a stored count, so that
// a repeat finds it even after the number of shards has changed.
func (s *shardSet) home(ctx context.Context, opID string) (int, error) {
	if s.homes.Load() == 0 {
		homes, err := s.layout(ctx, "homes", bson.A{doc("$set", doc("homes", doc("$ifNull", bson.A{"$homes", s.count})))})
		if err != nil {
			return 0, err
		}
		s.homes.Store(min(homes, MaxShards))
	}
	key := (&request{opID: opID}).operation(0).key
	return int(binary.BigEndian.Uint64(key[:]) % uint64(s.homes.Load())), nil
}

// layout updates the layout document, outside any transaction, and returns a field of it.
func (s *shardSet) layout(ctx context.Context, field string, update any) (int64, error) {
	ctx, cancel := s.c.bounded(mongo.NewSessionContext(ctx, nil))
	defer cancel()
	coll, err := s.c.writer(ctx)
	if err != nil {
		return 0, s.named(err)
	}
	raw, err := coll.FindOneAndUpdate(ctx, doc("_id", s.id(layoutShard).value), update,
		options.FindOneAndUpdate().SetUpsert(true).SetReturnDocument(options.After)).Raw()
	if err != nil {
		return 0, s.named(readError(ctx, err))
	}
	n, _ := wholeNumber(raw.Lookup(field))
	if n < 1 {
		return 0, s.named(wrongType(field, raw.Lookup(field), "a positive number"))
	}
	return n, nil
}

// add changes a shard, and creates it if need be.
func (s *shardSet) add(ctx context.Context, shard int, opID string, delta int64) (Result, error) {
	step := bounds.Step{Delta: delta, Limit: MaxShardValue}
	if delta < 0 {
		step.Limit = -MaxShardValue
	}
	result, err := s.c.step(ctx, s.on(shard, opID), shardField, step)
	if errors.Is(err, turnlock.ErrNotFound) {
		if err = s.deposit(ctx, map[int]int64{shard: 0}); err != nil {
			return Result{}, err
		}
		return s.c.step(ctx, s.on(shard, opID), shardField, step)
	}
	return result, err
}

// deposit adds to shards, creating them as needed. Outside a transaction the amounts must be 0.
func (s *shardSet) deposit(ctx context.Context, amounts map[int]int64) error {
	var writes []mongo.WriteModel
	for shard, amount := range amounts {
		update := doc("$inc", bson.D{{Key: shardField, Value: int64Value(amount)}, s.c.bump()})
		writes = append(writes, mongo.NewUpdateOneModel().SetUpsert(true).SetFilter(doc("_id", s.id(shard).value)).SetUpdate(update))
	}
	ctx, cancel := s.c.bounded(ctx)
	defer cancel()
	coll, err := s.c.writer(ctx)
	if err != nil {
		return s.named(err)
	}
	_, err = coll.BulkWrite(ctx, writes) // the server itself retries an upsert that loses a race on _id
	return s.named(readError(ctx, err))
}

// tally is what the shards hold.
type tally struct {
	shards map[int]int64
	total  int64
}

// tally reads every shard that exists, whatever the present count is.
func (s *shardSet) tally(ctx context.Context, from *mongo.Collection) (tally, error) {
	ctx, cancel := s.c.bounded(ctx)
	defer cancel()
	var docs []bson.Raw
	all := doc("_id", bson.D{{Key: "$gte", Value: s.id(0).value}, {Key: "$lt", Value: s.id(MaxShards).value}})
	opts := options.Find().SetBatchSize(MaxShards + 1).SetProjection(bson.D{{Key: shardField, Value: 1}, {Key: s.c.book("format"), Value: 1}})
	if err := findAll(ctx, from, all, opts, &docs); err != nil {
		return tally{}, s.named(err)
	}
	t := tally{shards: make(map[int]int64, len(docs))}
	for _, raw := range docs {
		if err := s.c.admit(&request{}, raw); err != nil {
			return tally{}, s.named(err)
		}
		shard, _ := wholeNumber(raw.Lookup("_id", "shard"))
		value, ok := wholeNumber(raw.Lookup(shardField))
		if !ok {
			return tally{}, s.named(wrongType(shardField, raw.Lookup(shardField), "a whole number"))
		}
		if t.total, ok = bounds.Sum(t.total, value); !ok {
			return tally{}, s.named(fmt.Errorf("%w: the sum of the shards overflows", ErrOverLimit))
		}
		t.shards[int(shard)] = value
	}
	return t, nil
}

// Counter is a number that many processes add to, split over several documents so that
// they seldom meet. Keep and share it: it combines its callers' writes.
type Counter struct{ set shardSet }

// Counter returns the counter with this name, which starts at 0. Its documents are created
// as needed, so give counters and stocks a collection of their own. The number of shards
// can be changed at any time; about as many as there are busy processes is right.
func (c *Collection) Counter(name string, shards int) (*Counter, error) {
	counter := &Counter{}
	if err := counter.set.open(c, "counter", name, shards); err != nil {
		return nil, err
	}
	return counter, nil
}

// Add changes the counter by delta, which may be negative but not zero. [OpID] applies.
func (k *Counter) Add(ctx context.Context, delta int64, opts ...Option) (Result, error) {
	r, err := parseOptions(withOpID, opts)
	if err != nil {
		return Result{}, err
	}
	if delta == 0 || delta > MaxShardValue || delta < -MaxShardValue {
		return Result{}, invalid("the change is %d, and must be between ±%d and not 0", delta, MaxShardValue)
	}
	shard, err := k.set.choose(ctx, r.opID, nil)
	if err != nil {
		return Result{}, err
	}
	return k.set.add(ctx, shard, r.opID, delta)
}

// Value returns the sum of the shards. It includes every Add that returned before the
// call, and may include those still under way.
func (k *Counter) Value(ctx context.Context) (int64, error) {
	t, err := k.set.tally(ctx, k.set.c.coll)
	return t.total, err
}
