// Package serial applies updates to MongoDB documents through a queue on Redis Streams.
//
// Tasks for one document apply one at a time, in the order in which the queue accepted them.
// Different documents proceed in parallel. A task's position is stored by the same write as
// its effect, so a worker's crash neither loses nor repeats one. An accepted task is as
// durable as the Redis server is.
package serial

import (
	"cmp"
	"context"
	"crypto/rand"
	_ "embed"
	"fmt"
	"hash/crc32"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/cenkalti/backoff/v5"
	"github.com/redis/go-redis/v9"

	"github.com/turnlock/turnlock"
	"github.com/turnlock/turnlock/internal/observe"
	"github.com/turnlock/turnlock/internal/redisroute"
	"github.com/turnlock/turnlock/mongodoc"
	"github.com/turnlock/turnlock/store/redisstore"
)

// Defaults and limits.
const (
	// DefaultPartitions is the number of partitions unless [Options] says otherwise.
	DefaultPartitions = 16
	// MaxPartitions is the most partitions of a queue.
	MaxPartitions = 256
	// DefaultBacklog is the room in a queue unless [Options] says otherwise.
	DefaultBacklog = 100_000
	// MaxTask is the size of the largest task, in bytes of BSON.
	MaxTask = 64 << 10
	// MaxResult is the size of the largest result, in bytes of BSON.
	MaxResult = 4 << 10
)

const (
	// format is the version of a queue's keys and of the progress that it keeps in documents.
	format = 1
	// maxBatch is the most tasks in one script or one write.
	maxBatch = 256
	// callTimeout bounds one call to a server.
	callTimeout = 5 * time.Second
)

// The scripts count only once the replicas have what they saw. Otherwise a worker could apply
// a task that a failover then loses, and its sender would add it a second time.
var (
	//go:embed format.lua
	checkFormat string
	//go:embed submit.lua
	submitSource string
	submitScript = redisroute.NewTouchingScript(checkFormat + submitSource)
	//go:embed work.lua
	workSource string
	workScript = redisroute.NewTouchingScript(checkFormat + workSource)
	//go:embed dead.lua
	deadSource string
	deadScript = redisroute.NewTouchingScript(checkFormat + deadSource)
	//go:embed stats.lua
	statsSource string
	statsScript = redis.NewScript(statsSource)

	// The command links this package, and every start of it would pay for the compiling.
	validName = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`^[A-Za-z0-9_-]{1,64}$`) })
)

// Options sets up a [Queue]. The zero value is ready to use.
type Options struct {
	// Partitions is how many workers can share the queue. It is fixed when the queue is first
	// opened, and another number is then refused. Zero means [DefaultPartitions].
	Partitions int
	// Backlog is how many tasks the queue may hold, dead letters included, before it refuses
	// this process's with [ErrFull]. Zero means [DefaultBacklog].
	Backlog int
	// Redis has the prefix of all keys, and the rules for eviction and for replicas.
	Redis redisstore.Options
	// Telemetry gets the metrics, spans and log records of the queue and of its workers. Nil
	// means none.
	Telemetry *turnlock.Telemetry
}

// Queue carries tasks of type T, whose results have type R. Both are encoded as BSON. It is
// safe for concurrent use, and works best shared, since it sends its callers' tasks together.
// It runs goroutines only while it has callers, and needs no closing.
type Queue[T, R any] struct{ *queue }

// queue is the part of a Queue that deals in encoded tasks.
type queue struct {
	client redis.UniversalClient
	conn   *redisroute.Conn  // for the scripts
	store  *redisstore.Store // for the workers' leases
	docs   *mongodoc.Collection
	name   string
	opts   Options
	watch  *observe.Scope
	keys   keys
	sender string // names this value to Redis and to workers
	outbox outbox
	inbox  inbox
}

// keys starts the name of each key of a queue. They share a hash tag.
type keys string

func (k keys) meta() string                 { return string(k) + "meta" }
func (k keys) partition(n int) string       { return string(k) + "tasks:" + strconv.Itoa(n) }
func (k keys) dead() string                 { return string(k) + "dead" }
func (k keys) senders() string              { return string(k) + "senders" }
func (k keys) seen() string                 { return string(k) + "seen" }
func (k keys) replies(sender string) string { return string(k) + "replies:" + sender }
func (k keys) channel() string              { return string(k) + "wake" }

// New opens the queue of this name in front of docs, and creates it if need be. It never
// closes the client, which is a plain, a failover or a cluster client, and only [Work] contacts
// MongoDB. A name has up to 64 letters, digits, hyphens and underscores. A server that could
// evict tasks is refused with [turnlock.ErrUnsafe], and a name that is in use for another
// collection with [turnlock.ErrRefused].
func New[T, R any](ctx context.Context, client redis.UniversalClient, docs *mongodoc.Collection, name string, opts Options) (*Queue[T, R], error) {
	opts.Partitions, opts.Backlog = cmp.Or(opts.Partitions, DefaultPartitions), cmp.Or(opts.Backlog, DefaultBacklog)
	switch {
	case docs == nil:
		return nil, invalid("the collection is nil")
	case !validName().MatchString(name):
		return nil, invalid("the queue's name is %.80q; use 1 to 64 letters, digits, hyphens and underscores", name)
	case opts.Partitions < 0 || opts.Partitions > MaxPartitions:
		return nil, invalid("%d partitions were asked for; use 1 to %d", opts.Partitions, MaxPartitions)
	case opts.Backlog < 0:
		return nil, invalid("the backlog is %d", opts.Backlog)
	case strings.ContainsAny(opts.Redis.Prefix, "{}"):
		return nil, invalid("the prefix %q has braces, and the queue chooses its own hash tag", opts.Redis.Prefix)
	}
	store, err := redisstore.New(ctx, client, opts.Redis)
	if err != nil {
		return nil, fmt.Errorf("serial: %w", err)
	}
	conn, err := redisroute.New(client, redisroute.Options{MinReplicas: opts.Redis.MinReplicas, NoReplicaWait: opts.Redis.NoReplicaWait})
	if err != nil {
		return nil, fmt.Errorf("serial: %w", err)
	}
	q := &queue{
		client: client, conn: conn, store: store, docs: docs, name: name, opts: opts, sender: rand.Text()[:20],
		keys: keys(redisroute.Prefix(opts.Redis.Prefix) + "{serial:" + name + "}:"),
	}
	q.watch = observe.NewScope(opts.Telemetry, observe.Labels{Queue: name}, outcomeOf)
	q.inbox.waiting, q.inbox.read = map[int64]chan<- outcome{}, "0"
	if _, err := q.add(ctx, 1, nil); err != nil {
		return nil, err
	}
	typed := &Queue[T, R]{q}
	typed.pollBacklog()
	return typed, nil
}

// partitionOf must never change: it is a part of the format.
func (q *queue) partitionOf(key mongodoc.Key) int {
	return int(crc32.ChecksumIEEE([]byte(key)) % uint32(q.opts.Partitions))
}

// Stats counts what a queue holds.
type Stats struct {
	// Pending tasks are waiting or being applied.
	Pending int
	// Dead letters wait for [Queue.Requeue] or [Queue.Discard].
	Dead int
}

// Stats returns the queue's counts at one moment.
func (q *Queue[T, R]) Stats(ctx context.Context) (Stats, error) { return q.stats(ctx) }

func (q *queue) stats(ctx context.Context) (Stats, error) {
	counts, err := statsScript.Run(ctx, q.client, []string{q.keys.meta(), q.keys.dead()}).Int64Slice()
	if err != nil {
		return Stats{}, classify(err)
	}
	return Stats{Pending: int(counts[0]), Dead: int(counts[1])}, nil
}

// pauses paces the retries of a call to a server.
func pauses() *backoff.ExponentialBackOff {
	return &backoff.ExponentialBackOff{
		InitialInterval: 20 * time.Millisecond, MaxInterval: time.Second, Multiplier: 2, RandomizationFactor: 0.5,
	}
}

// sleep reports whether d passed before ctx ended.
func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
		return true
	case <-ctx.Done():
		return false
	}
}

func notFound(what string) error { return fmt.Errorf("serial: %s %w", what, turnlock.ErrNotFound) }
