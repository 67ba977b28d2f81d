package main

import (
	"context"
	"math/rand/v2"
	"sync"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"
	"go.mongodb.org/mongo-driver/v2/mongo/writeconcern"

	"github.com/turnlock/turnlock/internal/testserver"
)

// mongoRows has targets only without delay.
func mongoRows(delay time.Duration) func(context.Context, *scope) ([]row, error) {
	var targets lockTargets
	if delay == 0 {
		targets = lockTargets{distinct: 2, contended: 15, readers: 10, manyClients: 1, longestWait: 1.0 / 3, alone: 0.95}
	}
	return func(ctx context.Context, sc *scope) ([]row, error) {
		url, err := sc.serve(ctx, testserver.MongoReplicaSet(), delay)
		if err != nil {
			return nil, err
		}
		return lockRows([]library{turnlockOn(url), updateOneOn(url)}, 500*time.Millisecond, targets), nil
	}
}

// openMongo connects with majority writes and a pool that never makes a caller wait.
func openMongo(sc *scope, url string) (*mongo.Database, error) {
	client, err := mongo.Connect(options.Client().ApplyURI(url).
		SetWriteConcern(writeconcern.Majority()).SetMaxPoolSize(0).SetMaxConnecting(64))
	if err != nil {
		return nil, err
	}
	sc.onClose(func() error { return client.Disconnect(context.Background()) })
	return client.Database(testserver.MongoDatabase), nil
}

func updateOneOn(url string) library {
	return library{"UpdateOne", func(_ context.Context, sc *scope, w lockWorkload) (lockFunc, error) {
		db, err := openMongo(sc, url)
		if err != nil {
			return nil, err
		}
		return (&updateOneLocker{coll: db.Collection("baseline"), readers: w.readers}).lock, nil
	}}
}

// updateOneLocker is the least that a lock on MongoDB can do: one conditional
// update to lock, tried every 5 to 15 ms, and one to unlock. Readers $push and
// $pull themselves, and never expire.
type updateOneLocker struct {
	coll    *mongo.Collection
	readers bool // writers must look for readers
	// created holds the names whose documents exist. They need no upsert, which
	// on a held lock costs a failed insert.
	created sync.Map
}

func (l *updateOneLocker) lock(ctx context.Context, name string, shared bool) (unlockFunc, error) {
	owner := bson.NewObjectID()
	for {
		ok, err := l.try(ctx, name, owner, shared)
		if err != nil {
			return nil, err
		}
		if ok {
			return func(ctx context.Context) error { return l.unlock(ctx, name, owner, shared) }, nil
		}
		select {
		case <-time.After(5*time.Millisecond + rand.N(10*time.Millisecond)):
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

func (l *updateOneLocker) try(ctx context.Context, name string, owner bson.ObjectID, shared bool) (bool, error) {
	now := time.Now()
	filter := bson.M{"_id": name, "expires": bson.M{"$lt": now}}
	update := bson.M{"$set": bson.M{"owner": owner, "expires": now.Add(leaseTTL)}}
	if shared {
		update = bson.M{"$push": bson.M{"readers": owner}, "$setOnInsert": bson.M{"expires": time.Time{}}}
	} else if l.readers {
		filter["readers.0"] = bson.M{"$exists": false}
	}
	_, exists := l.created.Load(name)
	res, err := l.coll.UpdateOne(ctx, filter, update, options.UpdateOne().SetUpsert(!exists))
	if err != nil && !mongo.IsDuplicateKeyError(err) {
		return false, err
	}
	if !exists {
		l.created.Store(name, struct{}{})
	}
	return err == nil && res.MatchedCount+res.UpsertedCount == 1, nil
}

func (l *updateOneLocker) unlock(ctx context.Context, name string, owner bson.ObjectID, shared bool) error {
	filter := bson.M{"_id": name, "owner": owner}
	update := bson.M{"$set": bson.M{"expires": time.Time{}}}
	if shared {
		filter = bson.M{"_id": name}
		update = bson.M{"$pull": bson.M{"readers": owner}}
	}
	res, err := l.coll.UpdateOne(ctx, filter, update)
	if err == nil && res.ModifiedCount != 1 {
		return errNotHeld
	}
	return err
}
