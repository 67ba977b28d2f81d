package mongostore_test

import (
	"context"
	"crypto/rand"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/turnlock/turnlock/internal/testserver"
	"github.com/turnlock/turnlock/store"
	"github.com/turnlock/turnlock/store/mongostore"
	"github.com/turnlock/turnlock/store/storetest"
)

func TestMain(m *testing.M) {
	storetest.Child(open)
	testserver.Main(m)
}

func open(ctx context.Context, url string) (store.Store, error) { return mongostore.Open(ctx, url) }

// connect returns a database on a caller's own client.
func connect(t *testing.T, url string, opts ...*options.ClientOptions) *mongo.Database {
	client, err := mongo.Connect(append(opts, options.Client().ApplyURI(url))...)
	require.NoError(t, err)
	t.Cleanup(func() {
		ctx, cancel := context.WithTimeout(context.Background(), time.Second) // its server may have been killed
		defer cancel()
		require.NoError(t, client.Disconnect(ctx))
	})
	return client.Database(testserver.MongoDatabase)
}

func TestConformanceOnAStandaloneServer(t *testing.T) {
	server := testserver.Shared(t, testserver.Mongo())
	storetest.Run(t, storetest.Backend{
		NewURL: func(*testing.T) string { return server.URL + "&collection=" + rand.Text() },
		Open:   open, OpenVia: storetest.ViaHost(open), PlantNewer: plantNewer,
	})
}

func plantNewer(t *testing.T, url, key string) func() string {
	url, name, _ := strings.Cut(url, "&collection=")
	coll := connect(t, url).Collection(name)
	_, err := coll.InsertOne(t.Context(), bson.M{"_id": key, "lock": bson.M{"v": store.Format + 1, "r": 1, "e": bson.A{bson.M{"x": 1}}}})
	require.NoError(t, err)
	return func() string {
		doc, err := coll.FindOne(t.Context(), bson.M{"_id": key}).Raw()
		require.NoError(t, err)
		return doc.String()
	}
}
