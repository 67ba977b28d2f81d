//go:build unix

package main

import (
	"context"
	"slices"
	"time"

	"github.com/turnlock/turnlock"
	"github.com/turnlock/turnlock/store"
	"github.com/turnlock/turnlock/store/sqlitestore"
)

// brokenStore has two flaws that it hides from its clients: it keeps a lease for only half
// of the time that it reports, and it soon forgets a finished value.
type brokenStore struct{ store.Store }

func openBroken(ctx context.Context, path string, config turnlock.Config) (*turnlock.Client, error) {
	s, err := sqlitestore.Open(ctx, path)
	if err != nil {
		return nil, err
	}
	return turnlock.New(brokenStore{s}, config)
}

func (s brokenStore) Apply(ctx context.Context, changes []store.Change) ([]store.Result, error) {
	changes = slices.Clone(changes)
	for i := range changes {
		c := &changes[i]
		c.Joins, c.Updates = slices.Clone(c.Joins), slices.Clone(c.Updates)
		for j := range c.Joins {
			c.Joins[j].TTL /= 2
		}
		for j := range c.Updates {
			c.Updates[j].TTL /= 2
		}
		if c.Put != nil && c.Put.Done {
			c.Put = new(*c.Put)
			c.Put.TTL = time.Millisecond
		}
	}
	results, err := s.Store.Apply(ctx, changes)
	for i := range results {
		r := &results[i]
		r.Entries = slices.Clone(r.Entries)
		for j := range r.Entries {
			r.Entries[j].Expires += r.Entries[j].Expires - r.Time
		}
	}
	return results, err
}
