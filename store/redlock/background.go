package redlock

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/cenkalti/backoff/v5"

	"github.com/turnlock/turnlock/store"
)

// List implements [store.Store]. It scans one node after another for names, until it has
// been through a majority, and puts each page to a vote.
func (s *Store) List(ctx context.Context, prefix, cursor string) (store.Page, error) {
	var at, scanned int
	var from string
	if _, err := fmt.Sscanf(cursor, "%d %d %q", &at, &scanned, &from); cursor != "" && (err != nil || at < 0) {
		return store.Page{}, fmt.Errorf("%w: %.40q is not a cursor of this store", store.ErrInvalid, cursor)
	}
	var failures error
	for ; at < len(s.nodes); at, from = at+1, "" {
		found, err := s.nodes[at].list(ctx, prefix, from)
		if err != nil {
			failures = errors.Join(failures, fmt.Errorf("%s: %w", s.nodes[at], err))
			continue
		}
		if from = found.Next; from == "" {
			at, scanned = at+1, scanned+1
		}
		var page store.Page
		if scanned <= len(s.nodes)/2 {
			page.Next = fmt.Sprintf("%d %d %q", at, scanned, from)
		}
		page.Items, err = s.reread(ctx, found.Items)
		return page, err
	}
	return store.Page{}, errors.Join(errors.New("no majority of the nodes could be listed"), failures)
}

func (n *node) list(ctx context.Context, prefix, cursor string) (store.Page, error) {
	plain := n.plain.Load()
	if plain == nil {
		return store.Page{}, errSilent
	}
	ctx, cancel := context.WithTimeout(ctx, nodeTimeout/2)
	defer cancel()
	return plain.List(ctx, prefix, cursor)
}

// reread replaces one node's view of items with that of the majority.
func (s *Store) reread(ctx context.Context, items []store.Item) ([]store.Item, error) {
	keys := make([]string, len(items))
	for i := range items {
		keys[i] = items[i].Key
	}
	results, err := s.Read(ctx, keys)
	for i, r := range results {
		if r.Err != nil {
			return nil, r.Err
		}
		items[i].Snapshot = r.Snapshot
	}
	return items, err
}

// Sweep implements [store.Sweeper], on the nodes that are answering.
func (s *Store) Sweep(ctx context.Context) (more bool, err error) {
	for _, n := range s.nodes {
		if plain := n.plain.Load(); plain != nil && n.overdue() == nil {
			moreHere, failed := plain.Sweep(ctx)
			more, err = more || moreHere, errors.Join(err, failed)
		}
	}
	return more, err
}

// Watch implements [store.Watcher]. It listens to every node, and is ready with the first.
// It returns only when ctx ends: it reconnects by itself, and waiters also ask on a timer.
func (s *Store) Watch(ctx context.Context, client string, ready func(), notify func(string, store.Snapshot)) error {
	ready = sync.OnceFunc(ready)
	var watching sync.WaitGroup
	for _, n := range s.nodes {
		watching.Go(func() {
			pause := backoff.NewExponentialBackOff()
			pause.InitialInterval, pause.MaxInterval = 20*time.Millisecond, 5*time.Second
			for ctx.Err() == nil {
				if plain := n.plain.Load(); plain != nil {
					_ = plain.Watch(ctx, client, func() { pause.Reset(); ready() }, notify)
				}
				select {
				case <-time.After(pause.NextBackOff()):
				case <-ctx.Done():
				}
			}
		})
	}
	watching.Wait()
	return ctx.Err()
}
