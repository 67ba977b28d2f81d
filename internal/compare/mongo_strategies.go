package compare

import (
	"context"
	"errors"
	"fmt"
	"log/slog"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"

	"github.com/turnlock/turnlock"
	"github.com/turnlock/turnlock/internal/baseline"
	"github.com/turnlock/turnlock/mongodoc"
	"github.com/turnlock/turnlock/serial"
	"github.com/turnlock/turnlock/store/mongostore"
)

// maxShardedItems is where sharding stops being for a few hot numbers, and stocking gets slow.
const maxShardedItems = 100

// A mongoClient is what one process would have.
type mongoClient struct {
	*trial
	number int
	coll   *mongo.Collection
	docs   *mongodoc.Collection
}

func (s *mongoShop) strategies() []strategy {
	on := func(open func(context.Context, *mongoClient) (sellFunc, error)) openFunc {
		return func(ctx context.Context, t *trial, client int) (sellFunc, error) {
			docs, err := mongodoc.New(s.colls[client], mongodoc.Config{})
			if err != nil {
				return nil, err
			}
			return open(ctx, &mongoClient{t, client, s.colls[client], docs})
		}
	}
	var noSet, noShards string
	if s.standalone {
		noSet, noShards = "needs a replica set", "needs a replica set"
	} else if s.Items > maxShardedItems {
		noShards = fmt.Sprintf("is for a few hot items, and is raced on up to %d", maxShardedItems)
	}
	shards := &shardShelf{coll: s.colls[0], count: max(s.Clients, 2)}
	return []strategy{
		{name: unsafeWrite, how: "Reads the stock, checks it, and writes back one less. Nothing guards the gap.",
			open: on(s.unsafe)},
		{name: guarded, reach: OneField, how: "mongodoc's Take. A client's callers share one conditional write.",
			open: on(s.guarded)},
		{name: plainWrite, reach: OneField, how: "A hand-written $inc for each sale, whose filter checks the stock.",
			open: on(s.plain)},
		{name: optimistic, reach: QuickLogic, how: "mongodoc.Update. A client's callers share one write, and start again after a conflict.",
			open: on(s.optimistic)},
		{name: sharded, reach: OneField, how: fmt.Sprintf("mongodoc's Stock, with each item split over %d documents.", shards.count),
			lacks: noShards, shelf: shards, open: on(shards.open)},
		{name: transaction, reach: QuickLogic, how: "The read, the check and the write in a transaction of mongodoc's Transactor.",
			lacks: noSet, open: on(s.transaction)},
		{name: queue, reach: QuickLogic, how: "serial's Do. Sales go through Redis to one worker, which applies them in batches.",
			lacks: s.redis.lacks(), open: on(s.queue)},
		{name: storeLock, reach: SlowWork, how: "A lock in a MongoDB collection, around a fenced read and a fenced write.",
			open: on(s.lock)},
		{name: documentLock, reach: SlowWork, how: "mongodoc's Locks. The lock is inside the item's own document.",
			open: on(s.documentLock)},
		{name: redisLock, reach: SlowWork, how: "A lock in Redis, around a fenced read and a fenced write.",
			lacks: s.redis.lacks(), open: on(s.redisLock)},
	}
}

// read returns the update that sells a unit of the item as it is now.
func (c *mongoClient) read(ctx context.Context, item string) (bson.M, error) {
	var p product
	if err := c.coll.FindOne(ctx, bson.M{"_id": item}).Decode(&p); err != nil {
		return nil, err
	}
	err := c.attempt(&p)
	return bson.M{"$set": p}, err
}

func (c *mongoClient) readCheckWrite(ctx context.Context, item string) error {
	update, err := c.read(ctx, item)
	if err == nil {
		_, err = c.coll.UpdateByID(ctx, item, update)
	}
	return err
}

func (*mongoShop) unsafe(_ context.Context, c *mongoClient) (sellFunc, error) {
	return c.readCheckWrite, nil
}

func (*mongoShop) plain(_ context.Context, c *mongoClient) (sellFunc, error) {
	return func(ctx context.Context, item string) error { return baseline.GuardedInc(ctx, c.coll, item) }, nil
}

func (*mongoShop) guarded(_ context.Context, c *mongoClient) (sellFunc, error) {
	return func(ctx context.Context, item string) error {
		_, err := c.docs.Take(ctx, item, "stock", 1)
		return err
	}, nil
}

func (*mongoShop) optimistic(_ context.Context, c *mongoClient) (sellFunc, error) {
	return func(ctx context.Context, item string) error {
		_, _, err := mongodoc.Update(ctx, c.docs, item, c.attempt)
		return err
	}, nil
}

func (*mongoShop) transaction(_ context.Context, c *mongoClient) (sellFunc, error) {
	tx, err := mongodoc.NewTransactor(c.coll.Database().Client(), mongodoc.TxOptions{})
	return func(ctx context.Context, item string) error {
		return tx.Run(ctx, func(ctx context.Context) error { return c.readCheckWrite(ctx, item) })
	}, err
}

func (*mongoShop) documentLock(ctx context.Context, c *mongoClient) (sellFunc, error) {
	locks, err := c.docs.Locks(ctx, turnlock.Config{})
	if err != nil {
		return nil, err
	}
	c.opened.add(locks.Close)
	return func(ctx context.Context, item string) error {
		return locks.WithLock(ctx, item, func(ctx context.Context, lease *mongodoc.Lease) error {
			update, err := c.read(ctx, item)
			if err != nil {
				return err
			}
			return lease.Modify(ctx, update)
		})
	}, nil
}

func (c *mongoClient) fenced(ctx context.Context, lease *turnlock.Lease, item string) error {
	p, _, err := mongodoc.Get[product](ctx, c.docs, item, mongodoc.Fenced(lease))
	if err == nil {
		err = p.sell()
	}
	if err != nil {
		return err
	}
	return c.docs.Modify(ctx, item, bson.M{"$set": p}, mongodoc.Fenced(lease))
}

func (s *mongoShop) lock(ctx context.Context, c *mongoClient) (sellFunc, error) {
	name := s.name + "-locks"
	if c.number == 0 {
		if err := s.createCollection(ctx, name); err != nil {
			return nil, err
		}
	}
	locks, err := mongostore.New(ctx, c.coll.Database(), mongostore.Options{Collection: name})
	if err != nil {
		return nil, err
	}
	return c.locked(locks, c.fenced)
}

func (s *mongoShop) redisLock(ctx context.Context, c *mongoClient) (sellFunc, error) {
	return s.redis.locked(ctx, c.trial, c.number, c.fenced)
}

// queue has one worker. More would spend the first second sharing out the partitions.
func (s *mongoShop) queue(ctx context.Context, c *mongoClient) (sellFunc, error) {
	q, err := serial.New[bool, bool](ctx, s.redis.use(c.number), c.docs, "sales", serial.Options{Redis: s.redis.opts})
	if err != nil {
		return nil, err
	}
	if c.number == 0 {
		handle := func(_ context.Context, p *product, _ bool) (bool, error) {
			if err := c.attempt(p); err != nil {
				return false, serial.Reject("sold out")
			}
			return true, nil
		}
		c.background(func(ctx context.Context) error {
			return serial.Work(ctx, q, handle, serial.WorkOptions{Logger: slog.New(slog.DiscardHandler)})
		})
	}
	return func(ctx context.Context, item string) error {
		_, err := q.Do(ctx, item, true)
		if errors.Is(err, serial.ErrRejected) {
			return baseline.ErrSoldOut
		}
		return err
	}, nil
}

// shardShelf keeps each item as a [mongodoc.Stock].
type shardShelf struct {
	coll  *mongo.Collection
	count int
	items []string
}

// stocks returns handles of the items, on a collection that shares writes with no other.
func (s *shardShelf) stocks(coll *mongo.Collection, items []string) (map[string]*mongodoc.Stock, error) {
	docs, err := mongodoc.New(coll, mongodoc.Config{})
	stocks := make(map[string]*mongodoc.Stock, len(items))
	for i := 0; i < len(items) && err == nil; i++ {
		stocks[items[i]], err = docs.Stock(items[i], s.count)
	}
	return stocks, err
}

func (s *shardShelf) fill(ctx context.Context, items []string, units int64) error {
	s.items = append(s.items, items...)
	stocks, err := s.stocks(s.coll, items)
	for i := 0; i < len(items) && err == nil; i++ {
		_, err = stocks[items[i]].Add(ctx, units)
	}
	return err
}

func (s *shardShelf) left(ctx context.Context, items []string) (sum int64, err error) {
	stocks, err := s.stocks(s.coll, items)
	for i := 0; i < len(items) && err == nil; i++ {
		var n int64
		n, err = stocks[items[i]].Value(ctx)
		sum += n
	}
	return sum, err
}

func (s *shardShelf) open(_ context.Context, c *mongoClient) (sellFunc, error) {
	stocks, err := s.stocks(c.coll, s.items)
	return func(ctx context.Context, item string) error {
		_, err := stocks[item].Take(ctx, 1)
		return err
	}, err
}
