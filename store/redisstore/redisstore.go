// Package redisstore keeps locks in Redis or Valkey, version 6.2 or later: on one server,
// under Sentinel, or in a Cluster. Where a primary has replicas, a write waits for them.
//
// All records are fields of one hash that has no TTL, or of 8 in a Cluster. So no volatile-*
// eviction policy can remove a held lock, and a batch of any size costs the server a few commands.
package redisstore

import (
	"cmp"
	"context"
	_ "embed"
	"fmt"
	"strings"

	"github.com/redis/go-redis/v9"

	"github.com/turnlock/turnlock/internal/redisroute"
	"github.com/turnlock/turnlock/internal/wire"
	"github.com/turnlock/turnlock/store"
)

// The fields of the hash.
const (
	recordField   = "k" // and then the key
	dataField     = "d" // and then the name of a value that is kept apart
	ownerField    = "o" // likewise
	revisionField = "revision"
	sweepField    = "sweep"
)

// maxKeys keeps a script's arguments well within what Lua's unpack takes.
const maxKeys = 1000

var (
	//go:embed step.lua
	stepSource string
	stepScript = redisroute.NewScript(stepSource)
	//go:embed sweep.lua
	sweepSource string
	sweepScript = redisroute.NewScript(sweepSource)
)

var classify = redisroute.Classify

// Options sets up a [Store]. The zero value is ready to use.
type Options struct {
	// Prefix starts the names of the hashes and of the channels. Empty means "turnlock:".
	Prefix string
	// AssumeNoEviction skips the check of the eviction policy, for a server that hides
	// INFO. Set it only if you know that the policy is noeviction or volatile-*.
	AssumeNoEviction bool
	// MinReplicas is how many replicas must acknowledge a write even when fewer are left.
	// Without it, a write waits for those that keep up with the primary.
	MinReplicas int
	// NoReplicaWait lets a write count before any replica has it. A failover can then
	// lose a held lock or a stored result.
	NoReplicaWait bool
}

// Store is a [store.Store] on Redis.
type Store struct {
	client   redis.UniversalClient
	conn     *redisroute.Conn
	owned    bool
	hashes   [][]string // each as a script's KEYS
	channels string
}

// New returns a store on the caller's client, which it never closes. The client comes from
// redis.NewClient, redis.NewFailoverClient or redis.NewClusterClient. New refuses a server
// that could evict a held lock, with [store.ErrUnsafe].
func New(ctx context.Context, client redis.UniversalClient, opts Options) (*Store, error) {
	conn, err := redisroute.New(client, redisroute.Options{MinReplicas: opts.MinReplicas, NoReplicaWait: opts.NoReplicaWait})
	if err != nil {
		return nil, fmt.Errorf("redisstore: %w", err)
	}
	prefix := redisroute.Prefix(opts.Prefix)
	s := &Store{client: client, conn: conn, channels: prefix + "wake:"}
	if s.hashes, err = hashNames(prefix, conn.Clustered()); err == nil {
		err = s.check(ctx, opts)
	}
	if err != nil {
		return nil, fmt.Errorf("redisstore: %w", err)
	}
	return s, nil
}

// Close closes the client if [Open] made it.
func (s *Store) Close() error {
	if s.owned {
		return s.client.Close()
	}
	return nil
}

// Traits implements [store.Store]. A few batches keep both ends busy. In a Cluster each
// primary is a lane, so that one that hangs holds up no other's keys. Its batch is already
// divided by hash, and dividing it further only costs more scripts.
func (s *Store) Traits() store.Traits {
	t := store.Traits{Parallel: 4, Punctual: s.conn.Punctual()}
	if s.conn.Clustered() {
		t.Parallel, t.Lane = 1, func(key string) string { return s.conn.Node(s.hashes[s.bucket(key)][0]) }
	}
	return t
}

// Apply implements [store.Store].
func (s *Store) Apply(ctx context.Context, changes []store.Change) ([]store.Result, error) {
	results, err := s.step(ctx, changes)
	s.fetchApart(ctx, results, func(i int) string { return changes[i].Key })
	return results, err
}

func (s *Store) step(ctx context.Context, changes []store.Change) ([]store.Result, error) {
	if len(s.hashes) == 1 && len(changes) <= maxKeys && !anyGoesApart(changes) {
		req, _ := requests.Get().(*request)
		defer requests.Put(req)
		if results, err := resultsOf(s.conn.Run(ctx, stepScript, s.hashes[0], req.encode(changes, &s.channels, apartFrom)...), changes); !full(err) {
			return results, err
		}
	}
	results := make([]store.Result, len(changes))
	s.applyParts(ctx, split(s, changes, func(c *store.Change) string { return c.Key }), results, apartFrom)
	s.rescue(ctx, changes, results)
	return results, nil
}

// applyParts runs a script for each part, and puts its results at the part's positions in all.
// Finished values go apart from the given size.
func (s *Store) applyParts(ctx context.Context, parts []part[store.Change], all []store.Result, from int) {
	calls := make([]*redisroute.Call, len(parts))
	for i, p := range parts {
		req, _ := requests.Get().(*request)
		defer requests.Put(req)
		calls[i] = &redisroute.Call{Script: stepScript, Keys: p.hash, Args: req.encode(p.items, &s.channels, from)}
		if len(req.apart) > 0 {
			calls[i].Ahead, req.apart = append([]any{"hset", p.hash[0]}, req.apart...), nil
		}
	}
	s.conn.Do(ctx, calls...)
	for i, p := range parts {
		results, err := resultsOf(calls[i].Reply, p.items)
		for j, at := range p.positions {
			if all[at].Err = err; err == nil {
				all[at] = results[j]
			}
		}
	}
}

func resultsOf(step *redis.Cmd, changes []store.Change) ([]store.Result, error) {
	reply, err := step.Slice()
	if err != nil {
		return nil, classify(err)
	}
	return decodeReply(reply, changes)
}

// Read implements [store.Store].
func (s *Store) Read(ctx context.Context, keys []string) ([]store.Result, error) {
	parts := split(s, keys, func(key *string) string { return *key })
	calls := make([]*redisroute.Call, len(parts))
	for i, p := range parts {
		args := append(make([]any, 0, 2+len(p.items)), "hmget", p.hash[0])
		for _, key := range p.items {
			args = append(args, recordField+key)
		}
		calls[i] = &redisroute.Call{Keys: p.hash, Args: args}
	}
	s.conn.Do(ctx, calls...)
	results := make([]store.Result, len(keys))
	for i, p := range parts {
		records, err := calls[i].Reply.Slice()
		if err != nil && len(parts) == 1 {
			return nil, classify(err)
		}
		for j, at := range p.positions {
			if results[at].Err = classify(err); err == nil {
				results[at] = recordOf(calls[i], records[j])
			}
		}
	}
	s.fetchApart(ctx, results, func(i int) string { return keys[i] })
	return results, nil
}

func recordOf(read *redisroute.Call, field any) store.Result {
	text, _ := field.(string) // nil if absent
	r := wire.Result(text, read.Time)
	r.Tentative = read.Tentative
	return r
}

var escapeGlob = strings.NewReplacer(`\`, `\\`, `*`, `\*`, `?`, `\?`, `[`, `\[`, `]`, `\]`)

// List implements [store.Store]. A whole listing scans every hash, whatever the prefix.
func (s *Store) List(ctx context.Context, prefix, cursor string) (store.Page, error) {
	var bucket, from uint64
	if _, err := fmt.Sscanf(cmp.Or(cursor, "0:0"), "%d:%d", &bucket, &from); err != nil || bucket >= uint64(len(s.hashes)) {
		return store.Page{}, fmt.Errorf("%w: %.40q is not a cursor of this store", store.ErrInvalid, cursor)
	}
	hash := s.hashes[bucket]
	scan := &redisroute.Call{Keys: hash, Args: []any{"hscan", hash[0], from, "match", recordField + escapeGlob.Replace(prefix) + "*", "count", 1000}}
	s.conn.Do(ctx, scan)
	reply, err := scan.Reply.Slice()
	if err != nil {
		return store.Page{}, classify(err)
	}
	var page store.Page
	if next := reply[0]; next != "0" {
		page.Next = fmt.Sprintf("%d:%s", bucket, next)
	} else if bucket+1 < uint64(len(s.hashes)) {
		page.Next = fmt.Sprintf("%d:0", bucket+1)
	}
	found, _ := reply[1].([]any)
	results := make([]store.Result, len(found)/2)
	for i := range results {
		results[i] = recordOf(scan, found[2*i+1])
	}
	key := func(i int) string {
		field, _ := found[2*i].(string)
		return strings.TrimPrefix(field, recordField)
	}
	s.fetchApart(ctx, results, key)
	for i, r := range results {
		if r.Err != nil {
			return store.Page{}, r.Err
		}
		page.Items = append(page.Items, store.Item{Key: key(i), Snapshot: r.Snapshot})
	}
	return page, nil
}

// Sweep implements [store.Sweeper].
func (s *Store) Sweep(ctx context.Context) (more bool, err error) {
	calls := make([]*redisroute.Call, len(s.hashes))
	for i, hash := range s.hashes {
		calls[i] = &redisroute.Call{Script: sweepScript, Keys: hash, Args: []any{sweepField, recordField, ownerField, dataField}}
	}
	s.conn.Do(ctx, calls...)
	for _, call := range calls {
		worthwhile, failure := call.Reply.Bool()
		more, err = more || worthwhile, cmp.Or(err, classify(failure))
	}
	return more, err
}
