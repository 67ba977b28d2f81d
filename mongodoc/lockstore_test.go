package mongodoc

import (
	"context"
	"crypto/rand"
	"net/url"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/turnlock/turnlock/internal/testserver"
	"github.com/turnlock/turnlock/store"
	"github.com/turnlock/turnlock/store/storetest"
)

// anyKeyStore fits the lock store to the conformance suite, which makes up keys as it goes: a
// key is the _id of a document, created on first use.
type anyKeyStore struct {
	*lockStore
	exist sync.Map
}

func openAnyKeyStore(ctx context.Context, address string) (store.Store, error) {
	u, err := url.Parse(address)
	if err != nil {
		return nil, err
	}
	name := u.Fragment
	u.Fragment = ""
	client, err := mongo.Connect(options.Client().ApplyURI(u.String()))
	if err != nil {
		return nil, err
	}
	c, err := New(client.Database(testserver.MongoDatabase).Collection(name), Config{})
	if err != nil {
		return nil, err
	}
	s, err := newLockStore(ctx, c)
	return &anyKeyStore{lockStore: s}, err
}

func (s *anyKeyStore) Close() error {
	ctx, cancel := context.WithTimeout(context.Background(), 100*time.Millisecond)
	defer cancel()
	_ = s.coll.Database().Client().Disconnect(ctx)
	return nil
}

func (s *anyKeyStore) prepare(ctx context.Context, keys []string) (inner []string, err error) {
	var missing []any
	for _, key := range keys {
		if _, ok := s.exist.Load(key); !ok {
			missing = append(missing, doc("_id", key))
		}
		inner = append(inner, ":"+strconv.Quote(key))
	}
	if len(missing) > 0 {
		if _, err := s.coll.InsertMany(ctx, missing, options.InsertMany().SetOrdered(false)); err != nil && !mongo.IsDuplicateKeyError(err) {
			return nil, err
		}
	}
	for _, key := range keys {
		s.exist.Store(key, true)
	}
	return inner, nil
}

func (s *anyKeyStore) Apply(ctx context.Context, changes []store.Change) ([]store.Result, error) {
	var keys []string
	for _, c := range changes {
		keys = append(keys, c.Key)
	}
	keys, err := s.prepare(ctx, keys)
	if err != nil {
		return nil, err
	}
	changes = append([]store.Change{}, changes...)
	for i := range changes {
		changes[i].Key = keys[i]
	}
	return s.lockStore.Apply(ctx, changes)
}

func (s *anyKeyStore) Read(ctx context.Context, keys []string) ([]store.Result, error) {
	keys, err := s.prepare(ctx, keys)
	if err != nil {
		return nil, err
	}
	return s.lockStore.Read(ctx, keys)
}

// List lets the suite look at what is left behind. The product doesn't list.
func (s *anyKeyStore) List(ctx context.Context, prefix, _ string) (page store.Page, err error) {
	var keys []string
	filter := bson.D{{Key: "_id", Value: bson.M{"$gte": prefix, "$lt": prefix + "\U0010ffff\U0010ffff"}}}
	if err := s.coll.Distinct(ctx, "_id", filter).Decode(&keys); err != nil || len(keys) == 0 {
		return page, err
	}
	results, err := s.Read(ctx, keys)
	for i, r := range results {
		if r.Err != nil {
			return page, r.Err
		}
		if !r.Empty() {
			page.Items = append(page.Items, store.Item{Key: keys[i], Snapshot: r.Snapshot})
		}
	}
	return page, err
}

func TestLocksInsideDocumentsConform(t *testing.T) {
	server := replicaSet(t)
	const noList, noValues = "these locks can't be listed", "these locks take no values"
	storetest.Run(t, storetest.Backend{
		NewURL: func(*testing.T) string { return server.URL + "#" + rand.Text() },
		Open:   openAnyKeyStore, OpenVia: storetest.ViaHost(openAnyKeyStore),
		PlantNewer: func(t *testing.T, address, key string) func() string {
			u, err := url.Parse(address)
			require.NoError(t, err)
			c := wrap(t, connect(t, server.URL).Database(testserver.MongoDatabase).Collection(u.Fragment), Config{})
			newer := bson.M{"v": store.Format + 1, "r": 1, "e": bson.A{doc("x", 1)}}
			_, err = c.coll.InsertOne(t.Context(), bson.M{"_id": key, c.field: doc("lock", newer)})
			require.NoError(t, err)
			return func() string { return stored(t, c, key).String() }
		},
		Skip: map[string]string{
			"ListPagesThroughEveryKey": noList, "ListTakesItsPrefixLiterally": noList, "ListShowsTheNamesInUseUnderAPrefix": noList,
			"Values": noValues, "LargestValuesFitInOneBatch": noValues, "RacingClaimsRunOnce": noValues,
			"LostClaimLeavesItsMarkAndCannotFinish": noValues,
			"QueueStopsAtMaxEntries":                "it is slow, and mongostore runs it on the same expression",
			"Processes":                             "the client is the one that the other stores test, and the group Leases kills processes",
		},
	})
}

// The document appears between a batch's write and its read, which then shows no join.
func TestABatchOfLocksTrustsOnlyAReadOfItsOwnWrite(t *testing.T) {
	t.Parallel()
	c := newCollection(t, doc("_id", 0), doc("_id", 1))
	far, proxy := proxied(t, c)
	s, err := newLockStore(t.Context(), far)
	require.NoError(t, err)
	changes := make([]store.Change, fewLocks+1)
	for id := range changes {
		changes[id] = store.Change{Key: ":" + strconv.Itoa(id), Joins: []store.Join{{ID: "a", Count: 1, Weight: 1, Capacity: 1, TTL: time.Minute}}}
	}
	read := proxy.HoldNext("batchSize")
	var results []store.Result
	together(2, func(i int) {
		if i == 0 {
			results, err = s.Apply(t.Context(), changes)
			return
		}
		defer read.Release()
		<-read.Caught
		_, err := c.coll.InsertOne(t.Context(), doc("_id", fewLocks))
		assert.NoError(t, err)
	})
	require.NoError(t, err)
	for _, r := range results {
		require.NoError(t, r.Err)
		assert.Len(t, r.Entries, 1)
	}
}

func TestALockThatWasWrittenIsNotRefusedWithItsResend(t *testing.T) {
	t.Parallel()
	url := testserver.Start(t, testserver.MongoReplicaSet()).URL
	const badValue = 2
	monitor := testserver.FailInTurn(t, url, "findAndModify",
		bson.M{"writeConcernError": bson.M{"code": 64, "errmsg": "waiting for replication timed out"}}, bson.M{"errorCode": badValue})
	c := wrap(t, connect(t, url, options.Client().SetMonitor(monitor)).Database(testserver.MongoDatabase).Collection("c"), Config{})
	_, err := c.coll.InsertOne(t.Context(), doc("_id", 0))
	require.NoError(t, err)
	s, err := newLockStore(t.Context(), c)
	require.NoError(t, err)

	results, err := s.Apply(t.Context(), []store.Change{{Key: ":0", Joins: []store.Join{{ID: "a", Count: 1, Weight: 1, Capacity: 1, TTL: time.Minute}}}})
	require.NoError(t, err)
	require.Len(t, s.decode(stored(t, c, 0)).Entries, 1)
	require.Error(t, results[0].Err)
	require.NotErrorIs(t, results[0].Err, store.ErrRefused)
}
