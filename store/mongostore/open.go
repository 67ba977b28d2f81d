package mongostore

import (
	"cmp"
	"context"
	"fmt"
	"strings"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"
	"go.mongodb.org/mongo-driver/v2/mongo/readconcern"
	"go.mongodb.org/mongo-driver/v2/mongo/readpref"
	"go.mongodb.org/mongo-driver/v2/x/mongo/driver/connstring"

	"github.com/turnlock/turnlock/internal/mongostep"
	"github.com/turnlock/turnlock/internal/storeurl"
	"github.com/turnlock/turnlock/store"
)

const (
	defaultName = "turnlock"
	// minWireVersion is that of MongoDB 5.0, the first to take variables in an update.
	minWireVersion = 13
)

// Options sets up a [Store]. The zero value is ready to use.
type Options struct {
	// Collection holds the locks and nothing else. Empty means "turnlock".
	Collection string
}

// New returns a store in the caller's database, whose client it never closes. It creates
// the collection, and a TTL index that clears idle records.
func New(ctx context.Context, db *mongo.Database, opts Options) (*Store, error) {
	if db == nil {
		return nil, fmt.Errorf("mongostore: %w: the database is nil", store.ErrInvalid)
	}
	s := &Store{coll: db.Collection(cmp.Or(opts.Collection, defaultName), options.Collection().
		SetReadConcern(readconcern.Majority()).SetReadPreference(readpref.Primary()).
		SetRegistry(bson.NewRegistry()).SetBSONOptions(&options.BSONOptions{}))}
	// The caller's context may carry a session, which must not draw this into a transaction.
	own, cancel := context.WithCancel(context.Background())
	defer cancel()
	defer context.AfterFunc(ctx, cancel)()
	if err := s.setUp(own); err != nil {
		return nil, fmt.Errorf("mongostore: %w", err)
	}
	return s, nil
}

func (s *Store) setUp(ctx context.Context) error {
	failed := func(err error) error { return storeurl.Unreachable(mongostep.Classify(err)) }
	hello, err := s.hello(ctx)
	if err != nil {
		return failed(err)
	}
	if hello.MaxWireVersion < minWireVersion {
		return fmt.Errorf("%w: MongoDB 5.0 or later is needed", store.ErrRefused)
	}
	if hello.Secondary {
		return fmt.Errorf("%w: the server is a secondary; connect to the replica set or its primary", store.ErrUnsafe)
	}
	if hello.SetName != "" && s.coll.Database().Name() == "local" {
		return fmt.Errorf("%w: the database \"local\" is not replicated, so a failover would lose held locks; use another database", store.ErrUnsafe)
	}
	concern, err := mongostep.Durable(ctx, s.coll.Database())
	if err != nil {
		return failed(err)
	}
	s.coll = s.coll.Clone(options.Collection().SetWriteConcern(concern))
	s.writer = mongostep.NewWriter(s.coll, mongostep.WriterOptions{Concern: concern, Create: true})
	index := mongo.IndexModel{Keys: bson.D{{Key: "purge", Value: 1}}, Options: options.Index().SetExpireAfterSeconds(0)}
	var indexes []struct {
		Name      string   `bson:"name"`
		Collation bson.Raw `bson:"collation"`
	}
	cursor, err := s.coll.Indexes().List(ctx)
	if err == nil {
		err = cursor.All(ctx, &indexes)
	}
	if err != nil {
		return failed(err)
	}
	indexed := false
	for _, have := range indexes {
		if have.Name == "_id_" && have.Collation != nil {
			return fmt.Errorf("%w: the collection %q has a collation, under which different names can be one lock; "+
				"use a collection without one", store.ErrUnsafe, s.coll.Name())
		}
		indexed = indexed || have.Name == "purge_1"
	}
	if !indexed { // as after convertToCapped, which drops it
		if s.capped(ctx) {
			return fmt.Errorf("%w: the collection %q is capped, so the server can delete a held lock to make room; "+
				"use a collection that isn't", store.ErrUnsafe, s.coll.Name())
		}
		if _, err := s.coll.Indexes().CreateOne(ctx, index); err != nil {
			return failed(err)
		}
	}
	if hello.Msg != "isdbgrid" {
		return nil
	}
	foreign, err := s.shardedByOtherField(ctx)
	if foreign {
		return fmt.Errorf("%w: the collection %q is sharded on something other than _id, so two shards could each grant the same lock; "+
			"shard it on {_id: \"hashed\"} or leave it unsharded", store.ErrUnsafe, s.coll.Name())
	}
	return failed(err)
}

// capped is false for a login that may not list collections.
func (s *Store) capped(ctx context.Context) bool {
	found, _ := s.coll.Database().ListCollectionSpecifications(ctx, bson.M{"name": s.coll.Name(), "options.capped": true})
	return len(found) > 0
}

// shardedByOtherField asks a router for the plan of a scan of the _id index. A shard must see
// the shard key to tell which documents are its own, so the plan fetches them only if the
// key has another field. The catalogue would say so outright, but few users may read it.
func (s *Store) shardedByOtherField(ctx context.Context) (bool, error) {
	scan := bson.D{
		{Key: "find", Value: s.coll.Name()}, {Key: "filter", Value: byID(bson.M{"$gte": ""})},
		{Key: "projection", Value: byID(1)}, {Key: "hint", Value: byID(1)},
	}
	reply, err := s.coll.Database().RunCommand(ctx, bson.D{{Key: "explain", Value: scan}, {Key: "verbosity", Value: "queryPlanner"}}).Raw()
	if err != nil {
		return false, err
	}
	plan := reply.Lookup("queryPlanner", "winningPlan").String()
	return strings.Contains(plan, `"stage": "SHARDING_FILTER"`) && strings.Contains(plan, `"stage": "FETCH"`), nil
}

type helloReply struct {
	LocalTime      time.Time `bson:"localTime"`
	MaxWireVersion int       `bson:"maxWireVersion"`
	Secondary      bool      `bson:"secondary"`
	SetName        string    `bson:"setName"`
	Msg            string    `bson:"msg"` // "isdbgrid" from a router
}

func (s *Store) hello(ctx context.Context) (reply helloReply, err error) {
	raw, err := s.coll.Database().RunCommand(ctx, bson.D{{Key: "hello", Value: 1}}).Raw()
	if err == nil {
		err = bson.Unmarshal(raw, &reply)
	}
	return reply, err
}

// Open connects to a mongodb:// or mongodb+srv:// URL, as the driver reads it. The URL's
// path names the database, "turnlock" by default, and the parameter collection sets
// [Options]. Closing the store closes the connection.
func Open(ctx context.Context, url string) (*Store, error) {
	db, opts, err := Connect(url)
	if err != nil {
		return nil, fmt.Errorf("mongostore: %w", err)
	}
	s, err := New(ctx, db, opts)
	if err != nil {
		_ = disconnect(db.Client()) // ctx may be what has ended
		return nil, err
	}
	s.owned = true
	return s, nil
}

// Connect returns the database and the options that [Open] would pass to [New] for url. The
// driver's options in more override the URL's. The caller must disconnect the client.
func Connect(url string, more ...*options.ClientOptions) (*mongo.Database, Options, error) {
	u, err := storeurl.ParseServer(url)
	if err != nil {
		return nil, Options{}, err
	}
	opts := Options{Collection: u.Take("collection")}
	parsed, err := connstring.ParseAndValidate(u.String())
	if err != nil {
		return nil, opts, u.Invalid(err)
	}
	for name := range parsed.UnknownOptions {
		return nil, opts, storeurl.UnknownParam(name)
	}
	// The driver's default of 30 s is a long time to learn of a wrong address.
	own := options.Client().SetServerSelectionTimeout(5 * time.Second).ApplyURI(u.String())
	client, err := mongo.Connect(append([]*options.ClientOptions{own}, more...)...)
	if err != nil {
		return nil, opts, u.Invalid(err)
	}
	return client.Database(cmp.Or(parsed.Database, defaultName)), opts, nil
}

// Close closes the client if [Open] made it.
func (s *Store) Close() error {
	if s.owned {
		return disconnect(s.coll.Database().Client())
	}
	return nil
}

func disconnect(client *mongo.Client) error {
	ctx, cancel := context.WithTimeout(context.Background(), 500*time.Millisecond)
	defer cancel()
	return client.Disconnect(ctx)
}
