package mongostore_test

import (
	"context"
	"crypto/rand"
	"fmt"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/event"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/turnlock/turnlock"
	"github.com/turnlock/turnlock/internal/testserver"
	"github.com/turnlock/turnlock/store"
	"github.com/turnlock/turnlock/store/mongostore"
)

// newStore returns a store in a new collection, and that collection.
func newStore(ctx context.Context, t *testing.T, db *mongo.Database) (*mongostore.Store, *mongo.Collection) {
	coll := db.Collection(rand.Text())
	s, err := mongostore.New(ctx, db, mongostore.Options{Collection: coll.Name()})
	require.NoError(t, err)
	return s, coll
}

func newClient(t *testing.T, s store.Store) *turnlock.Client {
	c, err := turnlock.New(s, turnlock.Config{TTL: time.Hour})
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, c.Close()) })
	return c
}

// join adds an entry to each of n keys in one batch. A value lasts markTTL.
func join(t *testing.T, s store.Store, prefix string, n int, ttl, markTTL time.Duration) []store.Result {
	var changes []store.Change
	for i := range n {
		j := store.Join{ID: rand.Text(), Count: 1, Weight: 1, Capacity: 10, TTL: ttl, MarkTTL: markTTL}
		changes = append(changes, store.Change{Key: fmt.Sprint(prefix, i), Joins: []store.Join{j}})
	}
	results, err := s.Apply(t.Context(), changes)
	require.NoError(t, err)
	for _, r := range results {
		require.NoError(t, r.Err)
	}
	return results
}

func TestWritesAreDurableWhateverTheCallersClientSays(t *testing.T) {
	for want, spec := range map[string]testserver.Spec{
		`{"w": "majority","j": true}`: testserver.MongoReplicaSet(), `{"w": {"$numberInt":"1"},"j": true}`: testserver.Mongo(),
	} {
		var mu sync.Mutex
		writes, reads := map[string]bool{}, map[string]bool{}
		monitor := &event.CommandMonitor{Started: func(_ context.Context, e *event.CommandStartedEvent) {
			mu.Lock()
			defer mu.Unlock()
			switch e.CommandName {
			case "insert", "update", "findAndModify", "delete", "bulkWrite":
				writes[e.Command.Lookup("writeConcern").String()] = true
			case "find", "aggregate":
				reads[e.Command.Lookup("readConcern", "level").String()] = true
			}
		}}
		url := testserver.Shared(t, spec).URL + "&w=1&journal=false&readConcernLevel=local"
		s, _ := newStore(t.Context(), t, connect(t, url, options.Client().SetMonitor(monitor)))
		for _, n := range []int{1, 20, 20} { // alone, new keys, and keys that exist
			join(t, s, "key", n, time.Hour, 0)
		}
		_, err := s.Read(t.Context(), []string{"key0"})
		require.NoError(t, err)
		require.Equal(t, map[string]bool{want: true}, writes)
		require.Equal(t, map[string]bool{`"majority"`: true}, reads)
	}
}

func TestCallersTransactionCapturesNothing(t *testing.T) {
	db := connect(t, testserver.Shared(t, testserver.MongoReplicaSet()).URL)
	session, err := db.Client().StartSession()
	require.NoError(t, err)
	defer session.EndSession(t.Context())
	require.NoError(t, session.StartTransaction())
	ctx := mongo.NewSessionContext(t.Context(), session)
	_, err = db.Collection(rand.Text()).InsertOne(ctx, bson.M{})
	require.NoError(t, err)

	s, _ := newStore(ctx, t, db)
	c := newClient(t, s)
	for _, name := range []string{"held", "revoked", "released"} {
		l, err := c.Lock(ctx, name)
		require.NoError(t, err)
		if name == "released" {
			require.NoError(t, l.Unlock(ctx))
		}
	}
	_, err = c.Revoke(ctx, "revoked")
	require.NoError(t, err)
	claim, _, err := c.Claim(ctx, "value", turnlock.Mark{Retain: time.Hour})
	require.NoError(t, err)
	require.NoError(t, claim.Finish(ctx, nil, time.Hour))
	require.NoError(t, session.AbortTransaction(t.Context()))

	other := newClient(t, s)
	states, err := other.List(t.Context(), "")
	require.NoError(t, err)
	require.Len(t, states, 2)
	require.Equal(t, "held", states[0].Name)
	require.True(t, states[1].Holders[0].Revoked)
	v, err := other.Value(t.Context(), "value")
	require.NoError(t, err)
	require.True(t, v.Done)
}

func TestCallersClientStaysOpenAndItsCodecsAreNotUsed(t *testing.T) {
	odd := &options.BSONOptions{OmitEmpty: true, IntMinSize: true, NilSliceAsEmpty: true, ObjectIDAsHexString: true, DefaultDocumentM: true}
	db := connect(t, testserver.Shared(t, testserver.Mongo()).URL, options.Client().SetBSONOptions(odd))
	s, _ := newStore(t.Context(), t, db)
	c := newClient(t, s)
	l, err := c.Lock(t.Context(), "name", turnlock.MinHold(time.Hour))
	require.NoError(t, err)
	require.NoError(t, l.Unlock(t.Context())) // writes a zero, which OmitEmpty would drop
	state, err := c.Inspect(t.Context(), "name")
	require.NoError(t, err)
	require.True(t, state.Holders[0].Released)
	require.NoError(t, c.Close())
	require.NoError(t, db.Client().Ping(t.Context(), nil))
}

func TestCollectionWithACollationIsRefused(t *testing.T) {
	db, name := connect(t, testserver.Shared(t, testserver.Mongo()).URL), rand.Text()
	ignoreCase := &options.Collation{Locale: "en", Strength: 2}
	require.NoError(t, db.CreateCollection(t.Context(), name, options.CreateCollection().SetCollation(ignoreCase)))
	_, err := mongostore.New(t.Context(), db, mongostore.Options{Collection: name})
	require.ErrorIs(t, err, store.ErrUnsafe)
	require.ErrorContains(t, err, "collation")
}

func TestCappedCollectionIsRefused(t *testing.T) {
	db, name := connect(t, testserver.Shared(t, testserver.Mongo()).URL), rand.Text()
	_, err := mongostore.New(t.Context(), db, mongostore.Options{Collection: name})
	require.NoError(t, err)
	require.NoError(t, db.RunCommand(t.Context(), bson.D{{Key: "convertToCapped", Value: name}, {Key: "size", Value: 4096}}).Err())
	require.NoError(t, db.CreateCollection(t.Context(), name+"2", options.CreateCollection().SetCapped(true).SetSizeInBytes(4096)))
	for _, name := range []string{name, name + "2"} {
		_, err := mongostore.New(t.Context(), db, mongostore.Options{Collection: name})
		require.ErrorIs(t, err, store.ErrUnsafe)
		require.ErrorContains(t, err, "capped")
	}
}

func TestUnreplicatedDatabaseIsRefused(t *testing.T) {
	client := connect(t, testserver.Shared(t, testserver.MongoReplicaSet()).URL).Client()
	_, err := mongostore.New(t.Context(), client.Database("local"), mongostore.Options{})
	require.ErrorIs(t, err, store.ErrUnsafe)
	require.ErrorContains(t, err, "not replicated")
}

func TestServerRemovesARecordOneToTwoHoursAfterItsEnd(t *testing.T) {
	t.Parallel()
	db := connect(t, testserver.Start(t, testserver.Mongo("--setParameter", "ttlMonitorSleepSecs=1")).URL)
	s, coll := newStore(t.Context(), t, db)
	const day = 24 * time.Hour
	for _, n := range []int{1, 20} {
		prefix := fmt.Sprint(n, "/")
		// Each step moves the end: by an entry, by a value, and by an entry again.
		for _, ttls := range [][2]time.Duration{{day, 0}, {time.Second, 2 * day}, {3 * day, 0}} {
			end := time.UnixMicro(join(t, s, prefix, n, ttls[0], ttls[1])[0].Expires())
			doc, err := coll.FindOne(t.Context(), bson.M{"_id": prefix + "0"}).Raw()
			require.NoError(t, err)
			require.WithinRange(t, doc.Lookup("purge").Time(), end.Add(time.Hour), end.Add(2*time.Hour))
		}
	}

	_, err := coll.UpdateByID(t.Context(), "1/0", bson.M{"$set": bson.M{"purge": time.Now().Add(-time.Second)}})
	require.NoError(t, err)
	require.Eventually(t, func() bool {
		left, err := coll.CountDocuments(t.Context(), bson.M{})
		return err == nil && left == 20
	}, 30*time.Second, 20*time.Millisecond)
}

// The actions are those that docs/stores.md lists.
func TestListedPermissionsSufficeAndFewerAreARefusal(t *testing.T) {
	t.Parallel()
	server := testserver.Start(t, testserver.Mongo("--auth"))
	as := func(user string) string {
		return "mongodb://" + user + ":secret@" + server.Addr + "/test?authSource=admin"
	}
	run := func(url string, command bson.D) {
		require.NoError(t, connect(t, url).Client().Database("admin").RunCommand(t.Context(), command).Err())
	}
	createUser := func(url, name string, role any) {
		run(url, bson.D{{Key: "createUser", Value: name}, {Key: "pwd", Value: "secret"}, {Key: "roles", Value: bson.A{role}}})
	}
	createUser(server.URL, "root", "root")
	run(as("root"), bson.D{{Key: "createRole", Value: "locks"}, {Key: "roles", Value: bson.A{}}, {Key: "privileges", Value: bson.A{bson.M{
		"resource": bson.M{"db": "test", "collection": "turnlock"},
		"actions":  bson.A{"find", "insert", "update", "listIndexes", "createIndex"},
	}}}})
	createUser(as("root"), "app", "locks")
	createUser(as("root"), "reader", bson.M{"role": "read", "db": "test"})

	_, err := mongostore.Open(t.Context(), server.URL)
	require.ErrorIs(t, err, store.ErrRefused)

	app, err := mongostore.Open(t.Context(), as("app"))
	require.NoError(t, err)
	for _, n := range []int{1, 20, 20} {
		join(t, app, "key", n, time.Hour, 0)
	}
	_, err = newClient(t, app).Lock(t.Context(), "name")
	require.NoError(t, err)

	s, err := mongostore.Open(t.Context(), as("reader"))
	require.NoError(t, err)
	reader := newClient(t, s)
	states, err := reader.List(t.Context(), "")
	require.NoError(t, err)
	require.Len(t, states, 1)
	_, err = reader.Lock(t.Context(), "other")
	require.ErrorIs(t, err, turnlock.ErrRefused)
}
