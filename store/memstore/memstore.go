// Package memstore keeps locks in memory, for tests and for a single process.
// Several clients can share one Store.
package memstore

import (
	"bytes"
	"context"
	"strings"
	"sync"
	"time"

	"github.com/turnlock/turnlock/store"
)

// sweepPage is how many records one Sweep looks at.
const sweepPage = 1000

// Store is a [store.Store] in memory.
type Store struct {
	start time.Time

	mu       sync.Mutex
	revision int64 // shared by all keys, so an idle record can go at once
	records  map[string]store.Record
	watchers map[string]chan store.Item
}

// New returns an empty store.
func New() *Store {
	return &Store{start: time.Now(), records: map[string]store.Record{}, watchers: map[string]chan store.Item{}}
}

// now runs on the monotonic clock, so setting the wall clock expires nothing.
func (s *Store) now() int64 { return s.start.UnixMicro() + time.Since(s.start).Microseconds() }

// Traits implements [store.Store].
func (s *Store) Traits() store.Traits { return store.Traits{Parallel: 1, Punctual: true} }

// Apply implements [store.Store].
func (s *Store) Apply(_ context.Context, changes []store.Change) ([]store.Result, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	now := s.now()
	results := make([]store.Result, len(changes))
	for i, c := range changes {
		before := s.records[c.Key]
		before.Revision = s.revision
		after := store.Step(before, c, now)
		if v := after.Value; v != nil && v != before.Value {
			v.Data = bytes.Clone(v.Data) // it was the caller's
		}
		s.revision = after.Revision
		if after.Empty() {
			delete(s.records, c.Key)
		} else {
			s.records[c.Key] = after
		}
		results[i].Snapshot = store.Snapshot{Record: after, Time: now}
		if len(before.Entries) > 0 && len(after.Entries) > 0 {
			s.wake(before, store.Item{Key: c.Key, Snapshot: results[i].Snapshot})
		}
	}
	return results, nil
}

func (s *Store) wake(before store.Record, after store.Item) {
	for client := range store.Woken(before, after.Record) {
		select {
		case s.watchers[client] <- after:
		default:
		}
	}
}

// Read implements [store.Store].
func (s *Store) Read(_ context.Context, keys []string) ([]store.Result, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	results := make([]store.Result, len(keys))
	for i, key := range keys {
		results[i].Snapshot = store.Snapshot{Record: s.records[key], Time: s.now()}
	}
	return results, nil
}

// List implements [store.Store]. It returns everything on one page.
func (s *Store) List(_ context.Context, prefix, _ string) (store.Page, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	var page store.Page
	now := s.now()
	for key, r := range s.records {
		if strings.HasPrefix(key, prefix) {
			page.Items = append(page.Items, store.Item{Key: key, Snapshot: store.Snapshot{Record: r, Time: now}})
		}
	}
	return page, nil
}

// Sweep implements [store.Sweeper]. Each call starts at a random place in the map.
func (s *Store) Sweep(context.Context) (more bool, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	now, seen, dead := s.now(), 0, 0
	for key, r := range s.records {
		if r.Expires() <= now {
			delete(s.records, key)
			dead++
		}
		if seen++; seen == sweepPage {
			return dead >= sweepPage/10, nil
		}
	}
	return false, nil
}

// Watch implements [store.Watcher].
func (s *Store) Watch(ctx context.Context, client string, ready func(), notify func(string, store.Snapshot)) error {
	items := make(chan store.Item, 256)
	s.mu.Lock()
	s.watchers[client] = items
	s.mu.Unlock()
	defer func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		delete(s.watchers, client)
	}()
	ready()
	for {
		select {
		case item := <-items:
			notify(item.Key, item.Snapshot)
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}
