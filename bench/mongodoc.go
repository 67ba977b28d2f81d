package main

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"

	"github.com/turnlock/turnlock/internal/baseline"
	"github.com/turnlock/turnlock/internal/testserver"
	"github.com/turnlock/turnlock/mongodoc"
)

const (
	docRound    = 250 * time.Millisecond
	docStock    = int64(1) << 50
	stockShards = 16
	byHand      = "by hand"
)

func mongodocRows(ctx context.Context, sc *scope) ([]row, error) {
	url, err := sc.serve(ctx, testserver.MongoReplicaSet(), 0)
	if err != nil {
		return nil, err
	}
	versus := func(name string, clients, each int, ratio float64, own, peer docStrategy) row {
		return race{
			name:       fmt.Sprintf("%s, %d x %d", name, clients, each),
			round:      docRound,
			contenders: []contender{own.on(ours, url, clients, each), peer.on(byHand, url, clients, each)},
			metrics:    []metric{throughput(ratio)},
		}.row()
	}
	return slices.Concat(
		[]row{
			versus("take", 1, 64, 10, take, guardedInc),
			versus("take", 4, 16, 3, take, guardedInc),
			versus("take", 16, 1, 0.9, take, guardedInc),
			versus("take", 1, 1, 0.9, take, guardedInc),
			versus("take with ids", 1, 64, 5, takeWithID, guardedInc),
			versus("take with ids", 1, 1, 0, takeWithID, guardedInc),
			versus("update", 1, 64, 30, update, versionAndRetry),
			versus("update", 4, 16, 10, update, versionAndRetry),
			versus("update", 16, 1, 0.9, update, versionAndRetry),
			versus("update", 1, 1, 0.9, update, versionAndRetry),
			versus("update of 100 KB", 1, 64, 0, padded(update, 100_000), padded(versionAndRetry, 100_000)),
			versus("update of 1 MB", 1, 64, 0, padded(update, 1_000_000), padded(versionAndRetry, 1_000_000)),
			versus("update of 1 MB", 1, 1, 0, padded(update, 1_000_000), padded(versionAndRetry, 1_000_000)),
			versus("take from 1 MB", 1, 64, 0, padded(take, 1_000_000), padded(guardedInc, 1_000_000)),
			versus("update, one in 1,000 slow", 1, 64, 0, updateWith(seldomSlow), versionAndRetryWith(seldomSlow)),
			shardedStockRow(url),
		},
		queueRows(url), docLockRows(url), reservationRows(url),
	), nil
}

// A docStrategy returns one client's way to sell a unit of the item, whose _id is 1.
type docStrategy func(context.Context, *mongo.Collection) (func(context.Context) error, error)

type item struct {
	Name    string `bson:"name"`
	Price   int    `bson:"price"`
	Stock   int64  `bson:"stock"`
	Version int64  `bson:"version"`
}

// on runs the strategy on a new document, from clients with each goroutines apiece.
func (s docStrategy) on(name, url string, clients, each int) contender {
	return contender{name, func(ctx context.Context, sc *scope) (roundFunc, error) {
		collection := bson.NewObjectID().Hex()
		sells := make([]func(context.Context) error, clients)
		for i := range sells {
			db, err := openMongo(sc, url)
			if err == nil && i == 0 {
				_, err = db.Collection(collection).InsertOne(ctx, bson.M{"_id": 1, "name": "kettle", "price": 2500, "stock": docStock, "version": 0})
			}
			if err == nil {
				sells[i], err = s(ctx, db.Collection(collection))
			}
			if err != nil {
				return nil, err
			}
		}
		return func(ctx context.Context, d time.Duration) (sample, error) {
			return repeat(ctx, d, clients*each, func(ctx context.Context, worker, _ int) (time.Duration, error) {
				return 0, sells[worker%clients](ctx)
			})
		}, nil
	}}
}

// wrapped makes a strategy of a call on Turnlock, with its default settings.
func wrapped(sell func(context.Context, *mongodoc.Collection) error) docStrategy {
	return func(_ context.Context, coll *mongo.Collection) (func(context.Context) error, error) {
		c, err := mongodoc.New(coll, mongodoc.Config{})
		return func(ctx context.Context) error { return sell(ctx, c) }, err
	}
}

func plain(sell func(context.Context, *mongo.Collection) error) docStrategy {
	return func(_ context.Context, coll *mongo.Collection) (func(context.Context) error, error) {
		return func(ctx context.Context) error { return sell(ctx, coll) }, nil
	}
}

var take = wrapped(func(ctx context.Context, c *mongodoc.Collection) error {
	_, err := c.Take(ctx, 1, "stock", 1)
	return err
})

var orders atomic.Int64

var takeWithID = wrapped(func(ctx context.Context, c *mongodoc.Collection) error {
	_, err := c.Take(ctx, 1, "stock", 1, mongodoc.OpID("order-"+strconv.FormatInt(orders.Add(1), 10)))
	return err
})

// padded lengthens the item's name, which every read then carries.
func padded(s docStrategy, size int) docStrategy {
	return func(ctx context.Context, coll *mongo.Collection) (func(context.Context) error, error) {
		if _, err := coll.UpdateByID(ctx, 1, bson.M{"$set": bson.M{"name": strings.Repeat("kettle ", size/7)}}); err != nil {
			return nil, err
		}
		return s(ctx, coll)
	}
}

// A pace says how long the next sale takes to decide, each time that it is attempted.
type pace func() time.Duration

func quick() time.Duration { return 0 }

func seldomSlow() time.Duration {
	if orders.Add(1)%1000 == 0 {
		return 20 * time.Millisecond
	}
	return 0
}

func (it *item) sell(thinking time.Duration) error {
	time.Sleep(thinking)
	if it.Stock < 1 {
		return baseline.ErrSoldOut
	}
	it.Stock--
	return nil
}

var update, versionAndRetry = updateWith(quick), versionAndRetryWith(quick)

func updateWith(next pace) docStrategy {
	return wrapped(func(ctx context.Context, c *mongodoc.Collection) error {
		thinking := next()
		_, _, err := mongodoc.Update(ctx, c, 1, func(it *item) error { return it.sell(thinking) })
		return err
	})
}

var guardedInc = plain(func(ctx context.Context, coll *mongo.Collection) error {
	return baseline.GuardedInc(ctx, coll, 1)
})

// versionAndRetryWith backs off with full jitter, which beats retrying at once.
func versionAndRetryWith(next pace) docStrategy {
	return plain(func(ctx context.Context, coll *mongo.Collection) error {
		thinking := next()
		for limit := 4 * time.Millisecond; ; limit = min(2*limit, 128*time.Millisecond) {
			var it item
			if err := coll.FindOne(ctx, bson.D{{Key: "_id", Value: 1}}).Decode(&it); err != nil {
				return err
			}
			if err := it.sell(thinking); err != nil {
				return err
			}
			result, err := coll.UpdateOne(ctx,
				bson.D{{Key: "_id", Value: 1}, {Key: "version", Value: it.Version}},
				bson.D{{Key: "$set", Value: bson.D{{Key: "stock", Value: it.Stock}, {Key: "version", Value: it.Version + 1}}}})
			if err != nil || result.MatchedCount == 1 {
				return err
			}
			time.Sleep(rand.N(limit))
		}
	})
}

func shardedStock(ctx context.Context, coll *mongo.Collection) (func(context.Context) error, error) {
	c, err := mongodoc.New(coll, mongodoc.Config{})
	if err != nil {
		return nil, err
	}
	stock, err := c.Stock("kettle", stockShards)
	if err == nil {
		_, err = stock.Add(ctx, docStock)
	}
	return func(ctx context.Context) error {
		_, err := stock.Take(ctx, 1)
		return err
	}, err
}

// shardedStockRow compares shards with one document, by the conflicts that the server
// counts and retries within itself.
func shardedStockRow(url string) row {
	counting := func(c contender) contender {
		return contender{c.name, func(ctx context.Context, sc *scope) (roundFunc, error) {
			db, err := openMongo(sc, url)
			if err != nil {
				return nil, err
			}
			run, err := c.open(ctx, sc)
			return func(ctx context.Context, d time.Duration) (sample, error) {
				before, err1 := baseline.WriteConflicts(ctx, db)
				s, err2 := run(ctx, d)
				after, err3 := baseline.WriteConflicts(ctx, db)
				s.conflicts = float64(after-before) / (s.perSecond * d.Seconds())
				return s, errors.Join(err1, err2, err3)
			}, err
		}}
	}
	return race{
		name:       "sharded stock, 16 x 1",
		round:      docRound,
		contenders: []contender{counting(docStrategy(shardedStock).on(ours, url, 16, 1)), counting(guardedInc.on(byHand, url, 16, 1))},
		metrics:    []metric{throughput(0), {"write conflicts in 1,000 takes", func(s sample) float64 { return 1000 * s.conflicts }, atMost(0.2)}},
	}.row()
}
