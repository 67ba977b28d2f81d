package mongodoc

import (
	"context"
	"crypto/rand"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"
	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/turnlock/turnlock/internal/faultproxy"
	"github.com/turnlock/turnlock/internal/testserver"
	"github.com/turnlock/turnlock/store/storetest"
)

func TestMain(m *testing.M) {
	storetest.Child(openAnyKeyStore)
	testserver.Main(m)
}

func replicaSet(t testing.TB) *testserver.Server {
	t.Helper()
	return testserver.Shared(t, testserver.MongoReplicaSet())
}

// connect returns a client that lasts until the test ends.
func connect(t testing.TB, url string, opts ...*options.ClientOptions) *mongo.Client {
	t.Helper()
	client, err := mongo.Connect(append([]*options.ClientOptions{options.Client().ApplyURI(url)}, opts...)...)
	require.NoError(t, err)
	t.Cleanup(func() { _ = client.Disconnect(context.Background()) })
	return client
}

// plainCollection returns a new collection on the shared replica set, with docs in it.
func plainCollection(t testing.TB, docs ...any) *mongo.Collection {
	t.Helper()
	coll := connect(t, replicaSet(t).URL).Database(testserver.MongoDatabase).Collection("c" + rand.Text())
	if len(docs) > 0 {
		_, err := coll.InsertMany(t.Context(), docs)
		require.NoError(t, err)
	}
	return coll
}

func wrap(t testing.TB, coll *mongo.Collection, cfg Config) *Collection {
	t.Helper()
	c, err := New(coll, cfg)
	require.NoError(t, err)
	return c
}

// newCollection is plainCollection, wrapped with the defaults. c.coll is the driver's.
func newCollection(t testing.TB, docs ...any) *Collection {
	t.Helper()
	return wrap(t, plainCollection(t, docs...), Config{})
}

// another returns the same collection as another process would have it.
func another(t testing.TB, c *Collection) *Collection {
	t.Helper()
	return wrap(t, c.coll, configOf(c))
}

// proxied is like another, with a client of its own behind a proxy.
func proxied(t testing.TB, c *Collection, opts ...*options.ClientOptions) (*Collection, *faultproxy.Proxy) {
	t.Helper()
	server := replicaSet(t)
	proxy := faultproxy.Start(t, server.Addr)
	client := connect(t, server.URLVia(proxy.Addr), opts...)
	return wrap(t, client.Database(c.coll.Database().Name()).Collection(c.coll.Name()), configOf(c)), proxy
}

func configOf(c *Collection) Config {
	cfg := Config{Field: c.field, Timeout: c.timeout}
	if topLevel(c.version) {
		cfg.VersionField = c.version
	}
	return cfg
}

// stored returns a document as the server has it.
func stored(t testing.TB, c *Collection, id any) bson.Raw {
	t.Helper()
	raw, err := c.latest.FindOne(t.Context(), doc("_id", id)).Raw()
	require.NoError(t, err)
	return raw
}

// storedInt returns the number at a dotted path of a document, or 0.
func storedInt(t testing.TB, c *Collection, id any, path string) int64 {
	t.Helper()
	n, _ := lookup(stored(t, c, id), path).AsInt64OK()
	return n
}

// together runs f(0) to f(n-1) at once, and waits for them.
func together(n int, f func(i int)) {
	var wg sync.WaitGroup
	start := make(chan struct{})
	for i := range n {
		wg.Go(func() { <-start; f(i) })
	}
	close(start)
	wg.Wait()
}
