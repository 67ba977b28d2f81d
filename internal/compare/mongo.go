package compare

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/event"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"
	"go.mongodb.org/mongo-driver/v2/mongo/readpref"
	"go.mongodb.org/mongo-driver/v2/x/mongo/driver"

	"github.com/turnlock/turnlock/internal/baseline"
	"github.com/turnlock/turnlock/internal/mongostep"
	"github.com/turnlock/turnlock/internal/storeurl"
	"github.com/turnlock/turnlock/store/mongostore"
)

// codeWriteConflict ends a transaction that wrote to a document after another had.
const codeWriteConflict = 112

// mongoShop keeps items, shards and orders in one collection, and locks in a second.
type mongoShop struct {
	*run
	colls      []*mongo.Collection // by client
	redis      *redisSpace         // nil without one
	server     string
	standalone bool
	// The clients see both: conditional updates that matched nothing, and transactions that lost.
	unmatched, aborted atomic.Int64
}

func (r *run) openMongo(ctx context.Context, u *storeurl.URL) (_ *mongoShop, err error) {
	s := &mongoShop{run: r}
	monitor := &event.CommandMonitor{Succeeded: s.succeeded, Failed: s.failed}
	var dbs []*mongo.Database
	for range r.Clients {
		db, _, err := mongostore.Connect(u.String(), options.Client().SetMonitor(monitor).SetReadPreference(readpref.Primary()))
		if err != nil {
			return nil, err
		}
		r.closers.add(func() error {
			ctx, cancel := context.WithTimeout(context.Background(), settle)
			defer cancel()
			return db.Client().Disconnect(ctx)
		})
		dbs = append(dbs, db)
	}
	// Every strategy writes as durably as Turnlock does, or the hand-written ones would win by risking more.
	concern, err := mongostep.Durable(ctx, dbs[0])
	if err == nil {
		err = s.identify(ctx, dbs[0])
	}
	if err != nil {
		return nil, storeurl.Unreachable(mongostep.Classify(err))
	}
	for _, db := range dbs {
		s.colls = append(s.colls, db.Collection(r.name, options.Collection().SetWriteConcern(concern)))
	}
	s.redis, err = r.openExtraRedis(ctx)
	return s, err
}

func (s *mongoShop) identify(ctx context.Context, db *mongo.Database) error {
	var hello struct {
		Hosts []string `bson:"hosts"`
		Msg   string   `bson:"msg"`
	}
	var build struct {
		Version string `bson:"version"`
	}
	if err := db.RunCommand(ctx, bson.M{"hello": 1}).Decode(&hello); err != nil {
		return err
	}
	_ = db.RunCommand(ctx, bson.M{"buildInfo": 1}).Decode(&build) // the strict API has no such command
	kind := "standalone"
	switch {
	case hello.Msg == "isdbgrid":
		kind = "sharded cluster"
	case len(hello.Hosts) > 0:
		kind = fmt.Sprintf("replica set of %d", len(hello.Hosts))
	default:
		s.standalone = true
	}
	s.server = words("MongoDB", build.Version) + ", " + kind
	return nil
}

func (s *mongoShop) describe() string { return s.server }

func (s *mongoShop) succeeded(_ context.Context, e *event.CommandSucceededEvent) {
	if e.CommandName != "update" {
		return
	}
	if n, ok := e.Reply.Lookup("n").AsInt64OK(); ok && n == 0 {
		s.unmatched.Add(1)
	}
}

func (s *mongoShop) failed(_ context.Context, e *event.CommandFailedEvent) {
	if failure, ok := errors.AsType[driver.Error](e.Failure); ok && failure.Code == codeWriteConflict {
		s.aborted.Add(1)
	}
}

func (s *mongoShop) conflicts(ctx context.Context) conflicts {
	ctx, cancel := context.WithTimeout(ctx, connectTimeout)
	defer cancel()
	c := conflicts{refused: s.unmatched.Load() + s.aborted.Load()}
	if n, err := baseline.WriteConflicts(ctx, s.colls[0].Database()); err == nil { // it needs clusterMonitor
		c.internal = new(n - s.aborted.Load()) // the server counts those too
	}
	return c
}

func (s *mongoShop) create(ctx context.Context) error { return s.createCollection(ctx, s.name) }

func (s *mongoShop) createCollection(ctx context.Context, name string) error {
	db := s.colls[0].Database()
	drop := func(ctx context.Context) error {
		ctx, cancel := context.WithTimeout(ctx, removeTimeout)
		defer cancel()
		return db.Collection(name).Drop(ctx)
	}
	return s.scratch.create(space{fmt.Sprintf("the collection %s.%s", db.Name(), name), drop}, func() error {
		return mongostep.Classify(db.CreateCollection(ctx, name))
	})
}

func (s *mongoShop) fill(ctx context.Context, items []string, units int64) error {
	docs := make([]bson.M, len(items))
	for i, item := range items {
		docs[i] = bson.M{"_id": item, "stock": units}
	}
	_, err := s.colls[0].InsertMany(ctx, docs)
	return mongostep.Classify(err)
}

func (s *mongoShop) left(ctx context.Context, items []string) (sum int64, err error) {
	var products []product
	cursor, err := s.colls[0].Find(ctx, bson.M{"_id": bson.M{"$in": items}})
	if err == nil {
		err = cursor.All(ctx, &products)
	}
	for _, p := range products {
		sum += p.Stock
	}
	return sum, err
}

func (s *mongoShop) order(ctx context.Context, client int, item string) error {
	_, err := s.colls[client].InsertOne(ctx, bson.M{"order": item})
	return err
}

func (s *mongoShop) orders(ctx context.Context, item string) (int64, error) {
	return s.colls[0].CountDocuments(ctx, bson.M{"order": item})
}
