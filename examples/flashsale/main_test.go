package main

import (
	"testing"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/turnlock/turnlock/examples/internal/demotest"
	"github.com/turnlock/turnlock/internal/testserver"
)

func TestMain(m *testing.M) { demotest.Main(m, main) }

func TestTheSaleKeepsItsInvariantsAndLeavesNothingBehind(t *testing.T) {
	mongod, redisServer := testserver.Shared(t, testserver.MongoReplicaSet()), testserver.Start(t, testserver.Redis())
	out, err := demotest.Run(t, "-store", mongod.URL, "-redis", redisServer.URL)
	require.NoError(t, err, out)
	assert.Contains(t, out, "ok: coupons handed out: 100")
	assert.Contains(t, out, "ok: payments by gift card: 71")
	assert.Regexp(t, `(?m)^turnlock_document_writes_total\{.*turnlock_outcome="ok"\} [1-9]`, out)

	out, err = demotest.Run(t, "-store", mongod.URL)
	require.NoError(t, err, out)
	assert.Contains(t, out, "ok: invoices: 50")

	rdb := redis.NewClient(&redis.Options{Addr: redisServer.Addr})
	defer rdb.Close()
	keys, err := rdb.Keys(t.Context(), "*").Result()
	require.NoError(t, err)
	assert.Empty(t, keys)
	client, err := mongo.Connect(options.Client().ApplyURI(mongod.URL))
	require.NoError(t, err)
	defer func() { assert.NoError(t, client.Disconnect(t.Context())) }()
	names, err := client.Database(testserver.MongoDatabase).ListCollectionNames(t.Context(), bson.D{})
	require.NoError(t, err)
	assert.Empty(t, names)
}

func TestAWrongURLIsNamedWithoutItsPassword(t *testing.T) {
	out, err := demotest.Run(t, "-store", "mongo://ann:secret@127.0.0.1")
	assert.Error(t, err)
	assert.Contains(t, out, "-store needs the URL of a MongoDB replica set")
	assert.NotContains(t, out, "secret")
}
