package mongodoc

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"math/rand/v2"
	"slices"
	"sync/atomic"

	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"
	"go.mongodb.org/mongo-driver/v2/mongo/readconcern"
	"golang.org/x/sync/semaphore"

	"github.com/turnlock/turnlock"
	"github.com/turnlock/turnlock/internal/bounds"
	"github.com/turnlock/turnlock/internal/combine"
	"github.com/turnlock/turnlock/internal/observe"
)

// Stock is a number of units that many processes take from, split over several documents
// so that they seldom meet. It never goes below 0, and refuses a take only if all shards
// together hold too little. It needs a replica set or a sharded cluster, since units move
// between shards in transactions. Keep and share it: it combines its callers' writes.
type Stock struct {
	set shardSet
	tx  *Transactor
	// snapshot reads all shards at one moment. Read one by one, they can all look empty while
	// a restock and a take pass each other.
	snapshot *mongo.Collection
	tallies  combine.Queue[*tally]
	// stocked has the shards that had enough for the last take that ran short.
	stocked atomic.Pointer[[]int]
	// moving admits one transaction at a time, since two would conflict.
	moving *semaphore.Weighted
}

// Stock returns the stock with this name, which starts at 0. What [Collection.Counter]
// says of shards holds here too.
func (c *Collection) Stock(name string, shards int) (*Stock, error) {
	s := &Stock{snapshot: c.coll.Clone(options.Collection().SetReadConcern(readconcern.Snapshot())), moving: semaphore.NewWeighted(1)}
	err := s.set.open(c, "stock", name, shards)
	if err == nil {
		s.tx, err = c.transactor(TxOptions{Timeout: max(c.timeout, DefaultTxTimeout)})
	}
	if err != nil {
		return nil, err
	}
	s.stocked.Store(new([]int))
	return s, nil
}

// Value returns how many units there were at one moment during the call.
func (s *Stock) Value(ctx context.Context) (int64, error) {
	if err := s.checkServer(ctx); err != nil {
		return 0, err
	}
	t, err := s.tally(ctx)
	return t.total, err
}

// Add puts a positive number of units into stock, all at once. [OpID] applies.
func (s *Stock) Add(ctx context.Context, amount int64, opts ...Option) (Result, error) {
	opID, shard, err := s.begin(ctx, amount, opts, nil)
	if err != nil {
		return Result{}, err
	}
	result, err := s.set.add(ctx, shard, opID, amount)
	share := amount / int64(s.set.count)
	if err != nil || result.Replayed || share == 0 || s.set.count == 1 {
		return result, err
	}
	shares, moved := map[int]int64{}, int64(0)
	for other := range s.set.count {
		if other != shard {
			shares[other], moved = share, moved+share
		}
	}
	// The units are in stock whether or not this works: takers find them wherever they are.
	err = s.tx.Run(ctx, func(ctx context.Context) error { return s.move(ctx, map[int]int64{shard: moved}, shares) })
	s.stocked.Store(new([]int))
	if err != nil && inTransaction(ctx) {
		return Result{}, err
	}
	return result, nil
}

// Take removes a positive number of units, all or none. If there are too few it fails with
// a [*BoundError] whose Value is the whole stock. [OpID] applies.
func (s *Stock) Take(ctx context.Context, amount int64, opts ...Option) (Result, error) {
	opID, shard, err := s.begin(ctx, amount, opts, *s.stocked.Load())
	if err != nil {
		return Result{}, err
	}
	ctx, report := s.set.c.watch.Start(ctx, observe.Document, "stock_take", "")
	defer report.End()
	t := &taking{Stock: s, amount: amount, opID: opID, shard: shard}
	defer func() {
		if t.admitted {
			s.moving.Release(1)
		}
	}()
	if err := combine.Alone(ctx, t, t.attempt); errors.Is(err, ErrInsufficient) {
		return Result{}, report.Refusal(err)
	} else if err != nil {
		return Result{}, report.Result(err)
	}
	return Result{Changed: true, Replayed: t.replayed}, report.Answer(t.replayed, nil)
}

// begin checks a call and chooses its shard.
func (s *Stock) begin(ctx context.Context, amount int64, opts []Option, candidates []int) (opID string, shard int, err error) {
	r, err := parseOptions(withOpID, opts)
	if err == nil {
		err = s.set.named(bounds.CheckAmount(amount))
	}
	if err == nil {
		err = s.checkServer(ctx)
	}
	if err != nil {
		return "", 0, err
	}
	shard, err = s.set.choose(ctx, r.opID, candidates)
	return r.opID, shard, err
}

// checkServer refuses a standalone server at the first call, not at the last unit.
func (s *Stock) checkServer(ctx context.Context) error {
	if s.tx.supported.Load() || inTransaction(ctx) {
		return nil
	}
	ctx, cancel := s.set.c.bounded(ctx)
	defer cancel()
	return s.tx.checkServer(ctx)
}

func (s *Stock) tally(ctx context.Context) (tally, error) {
	if !combinable(ctx) {
		return s.set.tally(ctx, s.snapshot)
	}
	answer := &tally{}
	err := s.tallies.Do(ctx, "", answer, func(ctx context.Context, b *combine.Batch[*tally]) error {
		t, err := s.set.tally(ctx, s.snapshot)
		for _, call := range b.Calls {
			*call = t
		}
		return err
	})
	if err != nil {
		return tally{}, err
	}
	return *answer, nil
}

// holding returns the shards with at least amount, fullest first.
func (t tally) holding(amount int64) []int {
	shards := slices.DeleteFunc(slices.Collect(maps.Keys(t.shards)), func(shard int) bool { return t.shards[shard] < amount })
	slices.SortFunc(shards, func(a, b int) int { return cmp.Or(cmp.Compare(t.shards[b], t.shards[a]), cmp.Compare(a, b)) })
	return shards
}

// move shifts units between shards, within a transaction.
func (s *Stock) move(ctx context.Context, from, to map[int]int64) error {
	for _, shard := range slices.Sorted(maps.Keys(from)) {
		if _, err := s.set.c.step(ctx, s.set.on(shard, ""), shardField, bounds.Step{Delta: -from[shard]}); err != nil {
			return err
		}
	}
	return s.set.deposit(ctx, to)
}

// taking is one call of [Stock.Take].
type taking struct {
	*Stock
	amount int64
	opID   string
	// shard stays the same if there is an operation id.
	shard              int
	admitted, replayed bool
}

// take tries the call's shard, and reports whether that had too little.
func (t *taking) take(ctx context.Context) (short bool, err error) {
	result, err := t.set.c.step(ctx, t.set.on(t.shard, t.opID), shardField, bounds.Step{Delta: -t.amount})
	t.replayed = result.Replayed
	return errors.Is(err, ErrInsufficient) || errors.Is(err, turnlock.ErrNotFound), err
}

func (t *taking) attempt(ctx context.Context, b *combine.Batch[*taking]) error {
	if short, err := t.take(ctx); !short {
		return err
	}
	now, err := t.tally(ctx)
	if err != nil {
		return err
	}
	again := combine.ErrAgain
	if b.Retries > 2 {
		again = combine.ErrLater
	}
	enough := now.holding(t.amount)
	t.stocked.Store(new(slices.Sorted(slices.Values(enough))))
	switch {
	case now.total < t.amount:
		if t.opID != "" { // a duplicate of this call may just have taken the last units
			if short, err := t.take(ctx); !short {
				return err
			}
		}
		return t.set.named(&BoundError{Field: t.set.name, Value: now.total, Delta: -t.amount})
	case t.opID == "" && len(enough) > 0:
		t.shard = enough[rand.N(len(enough))]
		return again
	case now.shards[t.shard] >= t.amount:
		return again
	case !t.admitted && !inTransaction(ctx):
		if t.admitted = t.moving.TryAcquire(1); !t.admitted {
			// Whoever is ahead will have changed the shards. After an error ctx has ended.
			t.admitted = t.moving.Acquire(ctx, 1) == nil
			return combine.ErrAgain
		}
	}
	err = t.tx.Run(ctx, func(ctx context.Context) error { return t.gather(ctx, now) })
	if !inTransaction(ctx) && (errors.Is(err, ErrInsufficient) || errors.Is(err, turnlock.ErrConflict)) {
		return again
	}
	return err
}

// gather brings units to the call's shard and takes them. It brings half of what a shard
// can spare, so that the next calls need no transaction.
func (t *taking) gather(ctx context.Context, now tally) error {
	from, brought := map[int]int64{}, int64(0)
	for _, shard := range now.holding(1) {
		if lacking := t.amount - now.shards[t.shard] - brought; lacking > 0 && shard != t.shard {
			from[shard] = min(now.shards[shard], max(lacking, now.shards[shard]/2))
			brought += from[shard]
		}
	}
	if err := t.move(ctx, from, map[int]int64{t.shard: brought}); err != nil {
		return err
	}
	_, err := t.take(ctx)
	return err
}
