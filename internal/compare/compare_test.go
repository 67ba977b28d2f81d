package compare

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/logging"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"

	"github.com/turnlock/turnlock"
	"github.com/turnlock/turnlock/internal/estest"
	"github.com/turnlock/turnlock/internal/faultproxy"
	"github.com/turnlock/turnlock/internal/testserver"
	"github.com/turnlock/turnlock/store/mongostore"
	"github.com/turnlock/turnlock/store/redisstore"
)

func TestMain(m *testing.M) {
	logging.Disable() // the driver reports every failed dial
	testserver.Main(m)
}

func brief(store string, only ...string) Config {
	return Config{Store: store, Clients: 2, Goroutines: 4, Items: 1, Duration: 100 * time.Millisecond, Only: only}
}

// usersDatabase returns the URL of a new database with data of the user's own. When the test
// ends, that must be all that it holds.
func usersDatabase(t *testing.T, url string) (string, *mongo.Database) {
	url = strings.Replace(url, "/"+testserver.MongoDatabase+"?", "/d"+rand.Text()+"?", 1)
	db, _, err := mongostore.Connect(url)
	require.NoError(t, err)
	_, err = db.Collection("turnlock").InsertOne(t.Context(), bson.M{"_id": "mine"})
	require.NoError(t, err)
	t.Cleanup(func() {
		ctx := context.Background()
		defer func() { _ = db.Client().Disconnect(ctx) }()
		names, err := db.ListCollectionNames(ctx, bson.M{})
		require.NoError(t, err)
		assert.Equal(t, []string{"turnlock"}, names)
		var docs []bson.M
		cursor, err := db.Collection("turnlock").Find(ctx, bson.M{})
		require.NoError(t, err)
		require.NoError(t, cursor.All(ctx, &docs))
		assert.Equal(t, []bson.M{{"_id": "mine"}}, docs)
	})
	return url, db
}

// usersRedis is like usersDatabase, for a prefix that a pattern would misread.
func usersRedis(t *testing.T) string {
	url, mark := testserver.Shared(t, testserver.Redis()).URL, rand.Text()
	client, _, err := redisstore.Connect(url)
	require.NoError(t, err)
	own := "[" + mark + "]:turnlock-compare-mine"
	require.NoError(t, client.Set(t.Context(), own, 1, 0).Err())
	t.Cleanup(func() {
		defer client.Close()
		assert.Equal(t, []string{own}, client.Keys(context.Background(), "*"+mark+"*").Val())
	})
	return url + "?prefix=%5B" + mark + "%5D:"
}

func replicaSet(t *testing.T) *testserver.Server {
	return testserver.Shared(t, testserver.MongoReplicaSet())
}

// race checks what holds for every finished run: the unsafe way oversells, and no other does.
func race(t *testing.T, cfg Config, want ...string) *Report {
	t.Helper()
	report, err := Run(t.Context(), cfg)
	require.NoError(t, err)
	var ran []string
	for _, r := range report.Results {
		ran = append(ran, r.Strategy)
		assert.GreaterOrEqual(t, r.Sales, int64(cfg.callers()), r.Strategy)
		assert.Positive(t, r.P50, r.Strategy)
		assert.GreaterOrEqual(t, r.P99, r.P50, r.Strategy)
		if r.Strategy == unsafeWrite {
			assert.Positive(t, r.Oversold)
			assert.Equal(t, r.Orders+r.Left-LastUnits, r.Oversold)
		} else {
			assert.Equal(t, [4]int64{LastUnits, 0, 0, 0}, [4]int64{r.Orders, r.Left, r.Oversold, r.LostUpdates}, r.Strategy)
		}
	}
	require.Equal(t, want, ran, "skipped: %v", report.Skipped)
	assert.Empty(t, report.Broken())
	return report
}

func TestReplicaSetWithRedis(t *testing.T) {
	t.Parallel()
	url, _ := usersDatabase(t, replicaSet(t).URL)
	cfg := brief(url + "&namespace=shop&collection=turnlock")
	cfg.Redis = usersRedis(t)
	report := race(t, cfg, unsafeWrite, guarded, plainWrite, optimistic, sharded, transaction, queue, storeLock, documentLock, redisLock)
	assert.Regexp(t, `^MongoDB \d.*, replica set of 1$`, report.Server)

	tx, _ := report.result(transaction)
	assert.Positive(t, *tx.Retries)
	assert.Equal(t, *tx.Retries, *tx.Conflicts-*tx.ServerConflicts, "each retry follows one refused write")
	held, _ := report.result(redisLock)
	assert.Zero(t, *held.Retries)
}

func TestStandaloneSkipsWhatItLacks(t *testing.T) {
	t.Parallel()
	url, _ := usersDatabase(t, testserver.Start(t, testserver.Mongo()).URL)
	cfg := brief(url)
	cfg.Items = 7
	report := race(t, cfg, unsafeWrite, guarded, plainWrite, optimistic, storeLock, documentLock)
	assert.Equal(t, []Skipped{
		{sharded, "needs a replica set"}, {transaction, "needs a replica set"}, {queue, "needs --redis URL"}, {redisLock, "needs --redis URL"},
	}, report.Skipped)
	_, err := Run(t.Context(), brief(url, "transaction"))
	assert.EqualError(t, err, "--only has transaction, which needs a replica set")
}

func TestOpenSearch(t *testing.T) {
	t.Parallel()
	cluster := estest.Shared(t)
	var scratch string
	cfg := brief(cluster.URL + "?index=mine")
	cfg.Redis = usersRedis(t)
	cfg.Progress = func(p Progress) {
		if p.Step == Removing {
			scratch = "/_cat/indices/" + p.Scratch + "*?expand_wildcards=all&format=json&h=index&s=index"
			assert.JSONEq(t, `[{"index":"`+p.Scratch+`-locks-records"},{"index":"`+p.Scratch+`-records"}]`, cluster.Do(t, "GET", scratch, ""))
		}
	}
	report := race(t, cfg, unsafeWrite, guarded, plainWrite, optimistic, storeLock, redisLock)
	assert.JSONEq(t, "[]", cluster.Do(t, "GET", scratch, ""))
	script, _ := report.result(plainWrite)
	assert.Nil(t, script.Conflicts, "the server doesn't tell")
}

func TestRedisCluster(t *testing.T) {
	t.Parallel()
	set := testserver.StartRedisSet(t, testserver.LaunchCluster, testserver.RedisSetOptions{})
	cfg := brief(set.URL)
	cfg.Items = 20 // to reach every primary
	race(t, cfg, unsafeWrite, plainWrite, storeLock)
	client, _, err := redisstore.Connect(set.URL)
	require.NoError(t, err)
	defer client.Close()
	require.NoError(t, client.(*redis.ClusterClient).ForEachMaster(t.Context(), func(ctx context.Context, node *redis.Client) error {
		keys, err := node.Keys(ctx, "*").Result()
		assert.Empty(t, keys)
		return err
	}))
}

func TestInterruptionLeavesNothing(t *testing.T) {
	t.Parallel()
	for _, at := range []Progress{
		{Step: Creating}, {Step: Preparing, Strategy: storeLock}, {Step: Rushing, Strategy: sharded},
		{Step: WarmingUp, Strategy: storeLock}, {Step: WarmingUp, Strategy: queue}, {Step: WarmingUp, Strategy: transaction},
	} {
		t.Run(words(string(at.Step), at.Strategy), func(t *testing.T) {
			t.Parallel()
			url, _ := usersDatabase(t, replicaSet(t).URL)
			cfg := brief(url, at.Strategy)
			cfg.Redis = usersRedis(t)
			midFlight := at.Step == WarmingUp
			if midFlight {
				cfg.Duration = MaxDuration
			}
			ctx, interrupt := context.WithCancel(t.Context())
			defer interrupt()
			cfg.Progress = func(p Progress) {
				if midFlight && p.Sales > 0 || !midFlight && p.Step == at.Step {
					interrupt()
				}
			}
			report, err := Run(ctx, cfg)
			assert.Nil(t, report)
			assert.ErrorIs(t, err, context.Canceled)
		})
	}
}

func TestErrorInMidRaceLeavesNothing(t *testing.T) {
	t.Parallel()
	url, db := usersDatabase(t, replicaSet(t).URL)
	var scratch string
	cfg := brief(url, storeLock)
	cfg.Progress = func(p Progress) {
		switch p.Step {
		case Creating:
			scratch = p.Scratch
		case Timing:
			_, err := db.Collection(scratch).DeleteMany(t.Context(), bson.M{})
			assert.NoError(t, err)
		}
	}
	_, err := Run(t.Context(), cfg)
	assert.ErrorIs(t, err, turnlock.ErrNotFound)
}

// The counts must come from the database, whatever the callers were told.
func TestTamperingWithTheDatabaseShows(t *testing.T) {
	t.Parallel()
	url, db := usersDatabase(t, replicaSet(t).URL)
	var scratch *mongo.Collection
	cfg := brief(url, guarded)
	cfg.Progress = func(p Progress) {
		var err error
		switch {
		case p.Step == Creating:
			scratch = db.Collection(p.Scratch)
		case p.Step == Timing && p.Part == 0:
			_, err = scratch.UpdateByID(t.Context(), guarded+"-0", bson.M{"$inc": bson.M{"stock": 5}})
		case p.Step == Rushing && p.Part == 0:
			_, err = scratch.InsertMany(t.Context(), slices.Repeat([]bson.M{{"order": guarded + "-last"}}, 3))
		}
		assert.NoError(t, err)
	}
	report, err := Run(t.Context(), cfg)
	require.NoError(t, err)
	assert.EqualValues(t, 5, report.Results[0].LostUpdates)
	assert.EqualValues(t, 3, report.Results[0].Oversold)
	assert.Equal(t, []string{guarded}, report.Broken())
	assert.Empty(t, report.Recommendations)
}

func TestWriteThatLandsAfterTheRemovalIsRemovedToo(t *testing.T) {
	t.Parallel()
	url, db := usersDatabase(t, replicaSet(t).URL)
	r := &run{Config: brief(url), name: "scratch"}
	defer r.closers.close()
	shop, err := r.connect(t.Context(), &Report{})
	require.NoError(t, err)
	require.NoError(t, shop.create(t.Context()))
	late := sync.OnceValue(func() error { return db.CreateCollection(t.Context(), r.name) })
	r.scratch = append(r.scratch, space{remove: func(context.Context) error { return late() }})
	require.NoError(t, r.scratch.remove(t.Context()))
}

func TestWhatCannotBeRemovedIsNamed(t *testing.T) {
	t.Parallel()
	server := testserver.Shared(t, testserver.Redis())
	proxy := faultproxy.Start(t, server.Addr)
	var scratch string
	cfg := brief(server.URLVia(proxy.Addr), plainWrite)
	cfg.Progress = func(p Progress) {
		if p.Step == Removing {
			scratch = p.Scratch
			proxy.Cut()
		}
	}
	report, err := Run(t.Context(), cfg)
	assert.NotNil(t, report, "the figures are still good")
	assert.ErrorContains(t, err, "remove the Redis keys that start with turnlock:"+scratch+": yourself")
}

func TestPermissionsAndPasswords(t *testing.T) {
	t.Parallel()
	server := testserver.Start(t, testserver.Redis())
	admin := redis.NewClient(&redis.Options{Addr: server.Addr})
	defer admin.Close()
	as := func(user, denied string) Config {
		require.NoError(t, admin.Do(t.Context(), "acl", "setuser", user, "on", ">hunter2", "~*", "&*", "+@all", denied).Err())
		return brief("redis://" + user + ":hunter2@" + server.Addr + "?client_name=hunter2")
	}

	_, err := Run(t.Context(), as("blind", "-scan"))
	assert.ErrorContains(t, err, "needs SCAN and DEL")

	report := race(t, as("scriptless", "-@scripting"), unsafeWrite)
	require.Len(t, report.Skipped, 2)
	assert.Contains(t, report.Skipped[0].Reason, "NOPERM")
	var out bytes.Buffer
	require.NoError(t, errors.Join(report.WriteText(&out, true), report.WriteJSON(&out), report.WriteHTML(&out)))
	assert.Contains(t, out.String(), "redis://"+server.Addr)
	assert.NotContains(t, out.String(), "hunter2")
	assert.Zero(t, admin.DBSize(t.Context()).Val())
}

func TestBadInputIsNamed(t *testing.T) {
	t.Parallel()
	url := testserver.Shared(t, testserver.Redis()).URL
	for want, spoil := range map[string]func(*Config){
		"--clients is 0; give 1 to 256":                        func(c *Config) { c.Clients = 0 },
		"--goroutines is 2049; with 2 clients, give 1 to 2048": func(c *Config) { c.Goroutines = 2049 },
		"--items is -1":                                   func(c *Config) { c.Items = -1 },
		"--duration is 1h0m0s; give 10ms to 10m":          func(c *Config) { c.Duration = time.Hour },
		"needs the database that holds your data":         func(c *Config) { c.Store = " " },
		"a sqlite store holds only locks":                 func(c *Config) { c.Store = "SQLite:locks.db" },
		"give --store a URL that starts with mongodb://":  func(c *Config) { c.Store = "hunter2://" },
		"--store is Redis already":                        func(c *Config) { c.Redis = url },
		"give --redis a URL that starts with redis://":    func(c *Config) { c.Store, c.Redis = replicaSet(t).URL, "sqlite:x" },
		"this store offers read-check-write, plain-write": func(c *Config) { c.Only = []string{"queue"} },
	} {
		cfg := brief(url)
		spoil(&cfg)
		_, err := Run(t.Context(), cfg)
		require.ErrorIs(t, err, turnlock.ErrInvalid, want)
		assert.ErrorContains(t, err, want)
		assert.NotContains(t, err.Error(), "hunter2")
	}
	race(t, brief(" "+strings.ToUpper(url), " Plain Write ", "", "LO", "plain_w"), plainWrite, storeLock)
}
