package main

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"
	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"

	"github.com/turnlock/turnlock/internal/baseline"
	"github.com/turnlock/turnlock/internal/testserver"
	"github.com/turnlock/turnlock/mongodoc"
	"github.com/turnlock/turnlock/serial"
)

// A queueStrategy starts a worker within the scope, and returns the call that submits the sale
// of one unit of an item and waits until it has been applied.
type queueStrategy func(ctx context.Context, sc *scope, rdb *redis.Client, coll *mongo.Collection, callers int) (sellFunc, error)

type sellFunc func(ctx context.Context, caller, id int) error

func queueRows(mongoURL string) []row {
	versus := func(documents, callers int, ratio float64) row {
		return race{
			name:  fmt.Sprintf("queue, %d documents, 1 x %d", documents, callers),
			round: docRound,
			contenders: []contender{
				queueStrategy(serialQueue).on(ours, mongoURL, documents, callers),
				queueStrategy(listQueue).on(byHand, mongoURL, documents, callers),
			},
			metrics: []metric{throughput(ratio)},
		}.row()
	}
	return []row{versus(1, 64, 5), versus(1000, 64, 0), versus(1, 1, 0)}
}

func (s queueStrategy) on(name, mongoURL string, documents, callers int) contender {
	return contender{name, func(ctx context.Context, sc *scope) (roundFunc, error) {
		redisURL, err := sc.serve(ctx, testserver.Redis(), 0)
		if err != nil {
			return nil, err
		}
		rdb := redis.NewClient(&redis.Options{Addr: strings.TrimPrefix(redisURL, "redis://"), PoolSize: callers + 20})
		sc.onClose(rdb.Close)
		coll, err := stockedCollection(ctx, sc, mongoURL, documents)
		if err != nil {
			return nil, err
		}
		sell, err := s(ctx, sc, rdb, coll, callers)
		return func(ctx context.Context, d time.Duration) (sample, error) {
			return repeat(ctx, d, callers, func(ctx context.Context, caller, n int) (time.Duration, error) {
				return 0, sell(ctx, caller, (n*callers+caller)%documents)
			})
		}, err
	}}
}

// stockedCollection returns a new collection of items whose ids count from 0.
func stockedCollection(ctx context.Context, sc *scope, url string, documents int) (*mongo.Collection, error) {
	db, err := openMongo(sc, url)
	if err != nil {
		return nil, err
	}
	var docs []bson.M
	for id := range documents {
		docs = append(docs, bson.M{"_id": id, "name": "kettle", "price": 2500, "stock": docStock, "version": 0})
	}
	coll := db.Collection(bson.NewObjectID().Hex())
	_, err = coll.InsertMany(ctx, docs)
	return coll, err
}

// background runs f until the scope closes.
func (sc *scope) background(ctx context.Context, f func(context.Context) error) {
	ctx, cancel := context.WithCancel(ctx)
	done := make(chan error)
	go func() { done <- f(ctx) }()
	sc.onClose(func() error { cancel(); return <-done })
}

func serialQueue(ctx context.Context, sc *scope, rdb *redis.Client, coll *mongo.Collection, _ int) (sellFunc, error) {
	docs, err := mongodoc.New(coll, mongodoc.Config{})
	if err != nil {
		return nil, err
	}
	q, err := serial.New[int64, int64](ctx, rdb, docs, "sales", serial.Options{})
	if err != nil {
		return nil, err
	}
	sc.background(ctx, func(ctx context.Context) error {
		return serial.Work(ctx, q, func(_ context.Context, it *item, amount int64) (int64, error) {
			if it.Stock < amount {
				return 0, serial.Reject("sold out")
			}
			it.Stock -= amount
			return it.Stock, nil
		}, serial.WorkOptions{})
	})
	return func(ctx context.Context, _, id int) error {
		_, err := q.Do(ctx, id, 1)
		return err
	}, nil
}

// listQueue is a Redis list with one consumer, which makes one guarded $inc for each task. It
// pops many tasks at a time and answers through memory, so it pays for little but the writes.
// A crash would lose the tasks that it had popped.
func listQueue(ctx context.Context, sc *scope, rdb *redis.Client, coll *mongo.Collection, callers int) (sellFunc, error) {
	answers := make([]chan error, callers)
	for i := range answers {
		answers[i] = make(chan error, 1)
	}
	sc.background(ctx, func(ctx context.Context) error {
		for ctx.Err() == nil {
			_, tasks, err := rdb.BLMPop(ctx, time.Second, "left", 256, "sales").Result()
			if err != nil && !errors.Is(err, redis.Nil) && ctx.Err() == nil {
				return err
			}
			for _, task := range tasks {
				n, _ := strconv.Atoi(task)
				answers[n%callers] <- baseline.GuardedInc(ctx, coll, n/callers)
			}
		}
		return nil
	})
	return func(ctx context.Context, caller, id int) error {
		if err := rdb.RPush(ctx, "sales", id*callers+caller).Err(); err != nil {
			return err
		}
		select {
		case err := <-answers[caller]:
			return err
		case <-ctx.Done():
			return ctx.Err()
		}
	}, nil
}
