// Package redisstore keeps locks in one Redis or Valkey server, version 6.2 or later.
//
// All records are fields of one hash that has no TTL. So no volatile-* eviction policy
// can remove a held lock, and a batch of any size costs the server a few commands.
package redisstore

import (
	"cmp"
	"context"
	_ "embed"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/redis/go-redis/v9"

	"github.com/turnlock/turnlock/internal/wire"
	"github.com/turnlock/turnlock/store"
)

// The fields of the hash.
const (
	recordField   = "k" // and then the key
	revisionField = "revision"
	sweepField    = "sweep"
)

// maxKeys keeps a script's arguments well within what Lua's unpack takes.
const maxKeys = 1000

var (
	//go:embed step.lua
	stepSource string
	stepScript = redis.NewScript(stepSource)
	//go:embed sweep.lua
	sweepSource string
	sweepScript = redis.NewScript(sweepSource)
)

// Options sets up a [Store]. The zero value is ready to use.
type Options struct {
	// Prefix starts the name of the hash and of the channels. Empty means "turnlock:".
	Prefix string
	// AssumeNoEviction skips the check of the eviction policy, for a server that hides
	// INFO. Set it only if you know that the policy is noeviction or volatile-*.
	AssumeNoEviction bool
}

// Store is a [store.Store] on Redis.
type Store struct {
	client   *redis.Client
	owned    bool
	hash     []string // as a script's KEYS
	channels string
}

// New returns a store on the caller's client, which it never closes. It refuses a
// server that could evict a held lock, with [store.ErrUnsafe].
func New(ctx context.Context, client *redis.Client, opts Options) (*Store, error) {
	if client == nil {
		return nil, fmt.Errorf("redisstore: %w: the client is nil", store.ErrInvalid)
	}
	prefix := cmp.Or(opts.Prefix, "turnlock:")
	s := &Store{client: client, hash: []string{prefix + "records"}, channels: prefix + "wake:"}
	if err := s.check(ctx, opts); err != nil {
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

// Traits implements [store.Store]. A few batches keep both ends busy.
func (s *Store) Traits() store.Traits {
	o := s.client.Options()
	return store.Traits{Parallel: 4, Punctual: o.ContextTimeoutEnabled && o.ReadTimeout >= 0 && o.WriteTimeout >= 0}
}

// Apply implements [store.Store].
func (s *Store) Apply(ctx context.Context, changes []store.Change) ([]store.Result, error) {
	if len(changes) <= maxKeys {
		return s.apply(ctx, changes)
	}
	var all []store.Result
	for part := range slices.Chunk(changes, maxKeys) {
		results, err := s.apply(ctx, part)
		if err != nil {
			results = slices.Repeat([]store.Result{{Err: err}}, len(part))
		}
		all = append(all, results...)
	}
	return all, nil
}

func (s *Store) apply(ctx context.Context, changes []store.Change) ([]store.Result, error) {
	req, _ := requests.Get().(*request)
	defer requests.Put(req)
	reply, err := stepScript.Run(ctx, s.client, s.hash, req.encode(changes, &s.channels)...).Slice()
	if err != nil {
		return nil, classify(err)
	}
	return decodeReply(reply, changes)
}

// Read implements [store.Store].
func (s *Store) Read(ctx context.Context, keys []string) ([]store.Result, error) {
	fields := make([]string, len(keys))
	for i, key := range keys {
		fields[i] = recordField + key
	}
	pipe := s.client.Pipeline()
	now, records := pipe.Time(ctx), pipe.HMGet(ctx, s.hash[0], fields...)
	if _, err := pipe.Exec(ctx); err != nil {
		return nil, classify(err)
	}
	results := make([]store.Result, len(keys))
	for i, record := range records.Val() {
		text, _ := record.(string) // nil if absent
		results[i] = wire.Result(text, now.Val().UnixMicro())
	}
	return results, nil
}

var escapeGlob = strings.NewReplacer(`\`, `\\`, `*`, `\*`, `?`, `\?`, `[`, `\[`, `]`, `\]`)

// List implements [store.Store]. A whole listing scans the whole hash, whatever the prefix.
func (s *Store) List(ctx context.Context, prefix, cursor string) (store.Page, error) {
	from, err := strconv.ParseUint(cmp.Or(cursor, "0"), 10, 64)
	if err != nil {
		return store.Page{}, fmt.Errorf("%w: cursor: %w", store.ErrInvalid, err)
	}
	pipe := s.client.Pipeline()
	now, scan := pipe.Time(ctx), pipe.HScan(ctx, s.hash[0], from, recordField+escapeGlob.Replace(prefix)+"*", 1000)
	if _, err := pipe.Exec(ctx); err != nil {
		return store.Page{}, classify(err)
	}
	var page store.Page
	found, next := scan.Val()
	if next != 0 {
		page.Next = strconv.FormatUint(next, 10)
	}
	for pair := range slices.Chunk(found, 2) {
		r := wire.Result(pair[1], now.Val().UnixMicro())
		if r.Err != nil {
			return store.Page{}, r.Err
		}
		page.Items = append(page.Items, store.Item{Key: strings.TrimPrefix(pair[0], recordField), Snapshot: r.Snapshot})
	}
	return page, nil
}

// Sweep implements [store.Sweeper].
func (s *Store) Sweep(ctx context.Context) (more bool, err error) {
	more, err = sweepScript.Run(ctx, s.client, s.hash, sweepField, recordField+"*").Bool()
	return more, classify(err)
}

// classify marks the server's errors that a retry won't mend.
func classify(err error) error {
	var reply redis.Error
	if !errors.As(err, &reply) {
		return err
	}
	for _, mark := range []string{"NOAUTH", "WRONGPASS", "NOPERM", "WRONGTYPE", "ACL failure", "executing the script can't", "MOVED", "ERR unknown command", "ERR DB index", "ERR AUTH"} {
		if strings.Contains(reply.Error(), mark) {
			return fmt.Errorf("%w: %w", store.ErrRefused, err)
		}
	}
	return err
}
