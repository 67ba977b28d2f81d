package main

import (
	"context"
	"fmt"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"

	"github.com/turnlock/turnlock"
	"github.com/turnlock/turnlock/mongodoc"
)

// A docLocker returns one client's way to take and release a read lock on a document.
type docLocker func(context.Context, *scope, *mongo.Collection) (func(ctx context.Context, id int) error, error)

func docLockRows(url string) []row {
	versus := func(documents, clients, each int, ratio float64) row {
		return race{
			name:  fmt.Sprintf("read locks, %d documents, %d x %d", documents, clients, each),
			round: docRound,
			contenders: []contender{
				docLocker(readLocks).on(ours, url, documents, clients, each),
				docLocker(pushAndPull).on(byHand, url, documents, clients, each),
			},
			metrics: []metric{throughput(ratio)},
		}.row()
	}
	return []row{versus(1, 4, 16, 10), versus(1000, 1, 64, 0), versus(1, 16, 1, 0), versus(1, 1, 1, 0)}
}

func (l docLocker) on(name, url string, documents, clients, each int) contender {
	return contender{name, func(ctx context.Context, sc *scope) (roundFunc, error) {
		coll, err := stockedCollection(ctx, sc, url, documents)
		if err != nil {
			return nil, err
		}
		cycles := make([]func(context.Context, int) error, clients)
		for i := range cycles {
			db, err := openMongo(sc, url)
			if err == nil {
				cycles[i], err = l(ctx, sc, db.Collection(coll.Name()))
			}
			if err != nil {
				return nil, err
			}
		}
		workers := clients * each
		return func(ctx context.Context, d time.Duration) (sample, error) {
			return repeat(ctx, d, workers, func(ctx context.Context, worker, n int) (time.Duration, error) {
				return 0, cycles[worker%clients](ctx, (n*workers+worker)%documents)
			})
		}, nil
	}}
}

func readLocks(ctx context.Context, sc *scope, coll *mongo.Collection) (func(context.Context, int) error, error) {
	docs, err := mongodoc.New(coll, mongodoc.Config{})
	if err != nil {
		return nil, err
	}
	locks, err := docs.Locks(ctx, turnlock.Config{TTL: leaseTTL})
	if err != nil {
		return nil, err
	}
	sc.onClose(locks.Close)
	return func(ctx context.Context, id int) error {
		lease, err := locks.RLock(ctx, id)
		if err != nil {
			return err
		}
		return lease.Unlock(ctx)
	}, nil
}

// pushAndPull keeps its readers in an array, and never expires one.
func pushAndPull(_ context.Context, _ *scope, coll *mongo.Collection) (func(context.Context, int) error, error) {
	return func(ctx context.Context, id int) error {
		reader := bson.M{"readers": bson.NewObjectID()}
		result, err := coll.UpdateOne(ctx, bson.M{"_id": id, "writer": nil}, bson.M{"$push": reader})
		if err == nil && result.MatchedCount == 1 {
			result, err = coll.UpdateOne(ctx, bson.M{"_id": id}, bson.M{"$pull": reader})
		}
		if err == nil && result.ModifiedCount != 1 {
			return errNotHeld
		}
		return err
	}, nil
}
