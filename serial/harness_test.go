package serial_test

import (
	"context"
	"crypto/rand"
	"log/slog"
	"sync"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/logging"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/turnlock/turnlock/internal/faultproxy"
	"github.com/turnlock/turnlock/internal/testserver"
	"github.com/turnlock/turnlock/mongodoc"
	"github.com/turnlock/turnlock/serial"
)

func TestMain(m *testing.M) {
	logging.Disable()
	testserver.Main(m)
}

const patience = 30 * time.Second

var quiet = slog.New(slog.DiscardHandler)

// journal is the tests' document. A task is a number to append, and its result the new length.
type journal struct {
	Log []int `bson:"log"`
}

type (
	queue   = serial.Queue[int, int]
	handler = serial.Handler[journal, int, int]
)

func appendTask(_ context.Context, doc *journal, n int) (int, error) {
	doc.Log = append(doc.Log, n)
	return len(doc.Log), nil
}

// site is one queue and its collection.
type site struct {
	t            *testing.T
	ctx          context.Context
	redis, mongo *testserver.Server
	name         string
	opts         serial.Options
	coll         *mongo.Collection
}

func newSite(t *testing.T, opts serial.Options, ids ...any) *site {
	return newSiteOn(t, testserver.Shared(t, testserver.Redis()), opts, ids...)
}

func newSiteOn(t *testing.T, redis *testserver.Server, opts serial.Options, ids ...any) *site {
	ctx, cancel := context.WithTimeout(t.Context(), 2*patience)
	t.Cleanup(cancel)
	s := &site{t: t, ctx: ctx, redis: redis, mongo: testserver.Shared(t, testserver.MongoReplicaSet()), name: rand.Text(), opts: opts}
	s.coll = s.collection(s.mongo.URL)
	for _, id := range ids {
		_, err := s.coll.InsertOne(ctx, bson.M{"_id": id})
		require.NoError(t, err)
	}
	return s
}

func (s *site) collection(url string) *mongo.Collection {
	client, err := mongo.Connect(options.Client().ApplyURI(url))
	require.NoError(s.t, err)
	s.t.Cleanup(func() {
		ctx, cancel := context.WithTimeout(context.Background(), 100*time.Millisecond)
		defer cancel()
		_ = client.Disconnect(ctx)
	})
	return client.Database(testserver.MongoDatabase).Collection(s.name)
}

func (s *site) client(addr string) *redis.Client {
	client := redis.NewClient(&redis.Options{Addr: addr})
	s.t.Cleanup(func() { _ = client.Close() })
	return client
}

func (s *site) docs(coll *mongo.Collection) *mongodoc.Collection {
	docs, err := mongodoc.New(coll, mongodoc.Config{})
	require.NoError(s.t, err)
	return docs
}

// open returns the queue as one more process has it.
func (s *site) open() *queue { return s.openOn(s.redis.Addr, s.coll) }

func (s *site) openOn(redisAddr string, coll *mongo.Collection) *queue {
	q, err := serial.New[int, int](s.ctx, s.client(redisAddr), s.docs(coll), s.name, s.opts)
	require.NoError(s.t, err)
	return q
}

// openProxied is open with a proxy in front of each server.
func (s *site) openProxied() (q *queue, toRedis, toMongo *faultproxy.Proxy) {
	toRedis, toMongo = faultproxy.Start(s.t, s.redis.Addr), faultproxy.Start(s.t, s.mongo.Addr)
	return s.openOn(toRedis.Addr, s.collection(s.mongo.URLVia(toMongo.Addr))), toRedis, toMongo
}

// work runs a worker until the test ends or it is stopped.
func (s *site) work(q *queue, h handler, opts serial.WorkOptions) (stop func()) {
	opts.Logger = quiet
	ctx, cancel := context.WithCancel(s.ctx)
	var running sync.WaitGroup
	running.Go(func() { assert.NoError(s.t, serial.Work(ctx, q, h, opts)) })
	stop = func() { cancel(); running.Wait() }
	s.t.Cleanup(stop)
	return stop
}

func (s *site) log(id any) []int {
	var doc journal
	require.NoError(s.t, s.coll.FindOne(s.ctx, bson.M{"_id": id}).Decode(&doc))
	return doc.Log
}

// await waits for counts, of which the queue sends no signal.
func (s *site) await(q *queue, want serial.Stats) {
	s.t.Helper()
	require.EventuallyWithT(s.t, func(t *assert.CollectT) {
		got, err := q.Stats(s.ctx)
		require.NoError(t, err)
		require.Equal(t, want, got)
	}, patience, 5*time.Millisecond)
}

func (s *site) deadLetters(q *queue) (all []serial.DeadLetter[int]) {
	for letter, err := range q.DeadLetters(s.ctx) {
		require.NoError(s.t, err)
		all = append(all, letter)
	}
	return all
}

func (s *site) submit(q *queue, id any, tasks ...int) {
	for _, n := range tasks {
		require.NoError(s.t, q.Submit(s.ctx, id, n))
	}
}

type answer struct {
	result int
	err    error
}

// start calls Do in the background.
func (s *site) start(q *queue, id any, n int) <-chan answer {
	done := make(chan answer, 1)
	go func() {
		result, err := q.Do(s.ctx, id, n)
		done <- answer{result, err}
	}()
	return done
}

func receive[T any](t *testing.T, c <-chan T) (v T) {
	t.Helper()
	select {
	case v = <-c:
	case <-time.After(patience):
		require.FailNow(t, "no signal came")
	}
	return v
}
