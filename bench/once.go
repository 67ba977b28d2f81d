package main

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"path/filepath"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/redis/go-redis/v9"
	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/turnlock/turnlock/internal/testserver"
	"github.com/turnlock/turnlock/once"
)

const onceRetention = time.Hour

// A onceWorkload is callers with distinct keys, which are all new or all done.
type onceWorkload struct {
	goroutines, size int
	replays          bool
}

// A onceFunc returns the result of a key, and whether it is a replay.
type onceFunc func(ctx context.Context, key string) (result []byte, replayed bool, err error)

// A onceLibrary is a way to give each key its result once.
type onceLibrary struct {
	name string
	open func(ctx context.Context, sc *scope, result []byte) (onceFunc, error)
}

func onceRows(ctx context.Context, sc *scope) ([]row, error) {
	redisURL, err := sc.serve(ctx, testserver.Redis(), 0)
	if err != nil {
		return nil, err
	}
	farURL, err := sc.serve(ctx, testserver.Redis(), time.Millisecond)
	if err != nil {
		return nil, err
	}
	mongoURL, err := sc.serve(ctx, testserver.MongoReplicaSet(), 0)
	if err != nil {
		return nil, err
	}
	dir, err := sc.tempDir()
	if err != nil {
		return nil, err
	}
	admin, err := openRedis(sc, redisURL, nil)
	if err != nil {
		return nil, err
	}
	flush := func(ctx context.Context) error { return admin.FlushAll(ctx).Err() }

	main := onceWorkload{64, 100, false}
	all := []onceWorkload{main, {64, 100, true}, {64, 100_000, false}, {64, 100_000, true}, {1, 100, false}}
	// The fastest kinds of automatic pipelining, as in redisRows.
	near, far := redis.DefaultBlockingAutoPipelineOptions(), &redis.AutoPipelineOptions{FullDuplex: true}
	var rows []row
	for _, setting := range []struct {
		name      string
		libraries []onceLibrary
		workloads []onceWorkload
		round     time.Duration
		reset     func(context.Context) error // frees the memory that a round has used
		target    float64                     // for the main workload
	}{
		{"Redis, HTTP", []onceLibrary{oncehttpOn(redisURL), fiberOn(redisURL, nil), fiberOn(redisURL, near)}, all, 200 * time.Millisecond, flush, 2},
		{"Redis, Do", []onceLibrary{doOn(redisURL), setPairOn(redisURL, nil), setPairOn(redisURL, near)}, all, 200 * time.Millisecond, flush, 1.5},
		{"Redis +1 ms, HTTP", []onceLibrary{oncehttpOn(farURL), fiberOn(farURL, nil), fiberOn(farURL, far)}, all[:1], 200 * time.Millisecond, nil, 0},
		{"Redis +1 ms, Do", []onceLibrary{doOn(farURL), setPairOn(farURL, nil), setPairOn(farURL, far)}, all[:1], 200 * time.Millisecond, nil, 0},
		{"MongoDB, Do", []onceLibrary{doOn(mongoURL), insertUpdateOn(mongoURL)}, all, 400 * time.Millisecond, nil, 0},
		{"SQLite, Do", []onceLibrary{doOn("sqlite:" + filepath.Join(dir, "keys.db"))}, all, 200 * time.Millisecond, nil, 0},
	} {
		for _, w := range setting.workloads {
			r := race{name: setting.name + ", " + w.String(), round: setting.round, metrics: []metric{throughput(0)}}
			if w == main {
				r.metrics[0] = throughput(setting.target)
			}
			for _, l := range setting.libraries {
				r.contenders = append(r.contenders, w.contender(l, setting.reset))
			}
			rows = append(rows, r.row())
		}
	}
	return rows, nil
}

func (w onceWorkload) String() string {
	kind := "first runs"
	if w.replays {
		kind = "replays"
	}
	return fmt.Sprintf("%s of %s x %d", kind, humanize.Bytes(uint64(w.size)), w.goroutines)
}

func (w onceWorkload) contender(l onceLibrary, reset func(context.Context) error) contender {
	return contender{l.name, func(ctx context.Context, sc *scope) (roundFunc, error) {
		result := make([]byte, w.size)
		_, _ = rand.Read(result) // so that no store can compress it
		do, err := l.open(ctx, sc, result)
		if err != nil {
			return nil, err
		}
		return func(ctx context.Context, d time.Duration) (sample, error) {
			s, err := w.round(ctx, d, do)
			if err == nil && reset != nil {
				err = reset(ctx)
			}
			return s, err
		}, nil
	}}
}

func (w onceWorkload) round(ctx context.Context, d time.Duration, do onceFunc) (sample, error) {
	round := rand.Text()[:12]
	run := func(d time.Duration, replays bool) (sample, error) {
		return repeat(ctx, d, w.goroutines, func(ctx context.Context, worker, n int) (time.Duration, error) {
			if w.replays {
				n = 0
			}
			// As long as a UUID, and like one in no order.
			got, replayed, err := do(ctx, fmt.Sprintf("%08x%016x%s", uint32(n<<6+worker)*2654435761, n, round))
			if err == nil && (replayed != replays || len(got) != w.size) {
				err = fmt.Errorf("wrong answer: %d bytes, replayed: %v", len(got), replayed)
			}
			return 0, err
		})
	}
	if w.replays {
		if _, err := run(0, false); err != nil { // one call by each worker
			return sample{}, err
		}
	}
	return run(d, w.replays)
}

func doOn(url string) onceLibrary {
	return onceLibrary{ours, func(ctx context.Context, sc *scope, result []byte) (onceFunc, error) {
		client, err := openClient(ctx, sc, url)
		work := func(context.Context, once.Attempt) ([]byte, error) { return result, nil }
		retain := once.Retain(onceRetention)
		return func(ctx context.Context, key string) ([]byte, bool, error) {
			r, err := once.Do(ctx, client, "bench", key, work, retain)
			return r.Value, r.Replayed, err
		}, err
	}}
}

// openRedis connects with a pool that never makes a caller wait, or with automatic pipelining.
func openRedis(sc *scope, url string, pipelining *redis.AutoPipelineOptions) (redis.UniversalClient, error) {
	opts, err := redis.ParseURL(url)
	if err != nil {
		return nil, err
	}
	opts.PoolSize = 128
	client := redis.NewClient(opts)
	sc.onClose(client.Close)
	if pipelining != nil {
		return client.AutoPipelineWithOptions(pipelining)
	}
	return client, nil
}

func withPipelining(name string, pipelining *redis.AutoPipelineOptions) string {
	if pipelining != nil {
		return name + "+ap"
	}
	return name
}

// setPairOn is the least that Redis can do: SET NX, which also returns an earlier result,
// and SET. It has no renewal, no check of the writer, no waiting and no trace of a crash.
func setPairOn(url string, pipelining *redis.AutoPipelineOptions) onceLibrary {
	return onceLibrary{withPipelining("bare", pipelining), func(_ context.Context, sc *scope, result []byte) (onceFunc, error) {
		client, err := openRedis(sc, url, pipelining)
		return func(ctx context.Context, key string) ([]byte, bool, error) {
			earlier, err := client.SetArgs(ctx, key, "running", redis.SetArgs{Mode: "NX", Get: true, TTL: leaseTTL}).Bytes()
			if !errors.Is(err, redis.Nil) {
				return earlier, true, err
			}
			return result, false, client.Set(ctx, key, result, onceRetention).Err()
		}, err
	}}
}

// insertUpdateOn is the same for MongoDB: an upsert that returns an earlier result, and an update.
func insertUpdateOn(url string) onceLibrary {
	return onceLibrary{"bare", func(ctx context.Context, sc *scope, result []byte) (onceFunc, error) {
		db, err := openMongo(sc, url)
		if err != nil {
			return nil, err
		}
		keys := db.Collection("keys")
		_, err = keys.Indexes().CreateOne(ctx, mongo.IndexModel{Keys: bson.M{"expires": 1}, Options: options.Index().SetExpireAfterSeconds(0)})
		return func(ctx context.Context, key string) ([]byte, bool, error) {
			claim := bson.M{"$setOnInsert": bson.M{"expires": time.Now().Add(onceRetention)}}
			earlier, err := keys.FindOneAndUpdate(ctx, bson.M{"_id": key}, claim, options.FindOneAndUpdate().SetUpsert(true)).Raw()
			if !errors.Is(err, mongo.ErrNoDocuments) {
				_, data, _ := earlier.Lookup("result").BinaryOK()
				return data, true, err
			}
			_, err = keys.UpdateByID(ctx, key, bson.M{"$set": bson.M{"result": result}})
			return result, false, err
		}, err
	}}
}
