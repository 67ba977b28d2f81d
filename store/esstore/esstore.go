// Package esstore keeps locks in an index of Elasticsearch 7.10 or later, or of OpenSearch,
// one document for each key. Leases run by the clock of the node that has the primary
// shard. Waiters poll.
//
// It links in neither vendor's client, and works through both.
package esstore

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/turnlock/turnlock/internal/esrest"
	"github.com/turnlock/turnlock/store"
)

const (
	pageSize  = 1000
	sweepSize = 500
)

// Store is a [store.Store] on Elasticsearch or OpenSearch.
type Store struct {
	client esrest.Client
	alias  string
	conn   io.Closer // set by Open
	// searchClock is that of any node, which is good enough for reads.
	searchClock clock
	shortcut    shortcut
}

// Traits implements [store.Store]. Writes in flight together share a flush of the translog.
func (s *Store) Traits() store.Traits { return store.Traits{ClockStep: clockStep, Parallel: 3} }

// Read implements [store.Store]. Its snapshots are tentative, since a shard shows a write
// before the other copies have it.
func (s *Store) Read(ctx context.Context, keys []string) ([]store.Result, error) {
	refs := make([]esrest.Ref, len(keys))
	for i, key := range keys {
		refs[i] = esrest.Hashed(key)
	}
	docs, err := s.client.Get(ctx, s.alias, refs...)
	if err != nil {
		return nil, err
	}
	results := make([]store.Result, len(keys))
	var now int64
	for i, doc := range docs {
		r := &results[i]
		if doc.Found {
			*r = decode(doc.Source)
		} else if doc.Err != nil {
			r.Err = doc.Err
		}
		if now == 0 && !r.Empty() {
			if now, err = s.now(ctx); err != nil {
				return nil, err
			}
		}
		r.Time, r.Tentative = max(r.Time, now), true
	}
	return results, nil
}

// now returns the cluster's time, erring early. A get doesn't tell it, but a search does.
func (s *Store) now(ctx context.Context) (int64, error) {
	if now, ok := s.searchClock.now(); ok {
		return now, nil
	}
	var reply struct {
		Aggregations struct {
			Clock struct{ Buckets [1]struct{ From float64 } }
		}
	}
	err := s.client.Call(ctx, http.MethodPost, "/"+s.alias+"/_search?request_cache=false", object{
		"size": 0, "query": object{"match_none": object{}},
		"aggs": object{"clock": object{"date_range": object{"field": "clock", "ranges": []object{{"from": "now"}}}}},
	}, &reply)
	if err != nil {
		return 0, err
	}
	now := int64(reply.Aggregations.Clock.Buckets[0].From) * 1000
	s.searchClock.set(now)
	return now, nil
}

type object = map[string]any

type hit struct {
	ID   string    `json:"_id"`
	Sort [1]string `json:"sort"`
}

func (s *Store) search(ctx context.Context, request object) ([]hit, error) {
	var reply struct{ Hits struct{ Hits []hit } }
	request["_source"], request["track_total_hits"] = false, false
	err := s.client.Call(ctx, http.MethodPost, "/"+s.alias+"/_search?allow_partial_search_results=false&ignore_unavailable=true", request, &reply)
	return reply.Hits.Hits, err
}

func (s *Store) refresh(ctx context.Context) error {
	return s.client.Call(ctx, http.MethodPost, "/"+s.alias+"/_refresh?ignore_unavailable=true", nil, nil)
}

// List implements [store.Store]. It leaves out the documents that only keep a revision.
func (s *Store) List(ctx context.Context, prefix, cursor string) (page store.Page, err error) {
	// A cluster may forbid prefix queries, and limits their length. So this skips to the
	// prefix in the order of the keys.
	start := sortKey(prefix)
	if cursor == "" {
		if err := s.refresh(ctx); err != nil {
			return page, err
		}
		if last := len(start) - 1; last >= 0 {
			cursor = start[:last] + string(start[last]-1) + "\x7f"
		}
	}
	hits, err := s.search(ctx, object{
		"size": pageSize, "sort": "key", "search_after": []string{cursor},
		"query": object{"bool": object{"must_not": object{"term": object{"idle": true}}}},
	})
	if err != nil {
		return page, err
	}
	var keys []string
	for _, h := range hits {
		if key, err := url.PathUnescape(h.Sort[0]); err == nil && strings.HasPrefix(key, prefix) {
			keys = append(keys, key)
		}
	}
	if len(hits) == pageSize && strings.HasPrefix(hits[pageSize-1].Sort[0], start) {
		page.Next = hits[pageSize-1].Sort[0]
	}
	results, err := s.Read(ctx, keys)
	for i, r := range results {
		if r.Err != nil {
			return store.Page{}, r.Err
		}
		if !r.Empty() {
			page.Items = append(page.Items, store.Item{Key: keys[i], Snapshot: r.Snapshot})
		}
	}
	return page, err
}

// Sweep implements [store.Sweeper]. It empties the records in which all has expired, and
// deletes those that have been empty for an hour. A search only proposes them: the script decides.
func (s *Store) Sweep(ctx context.Context) (more bool, err error) {
	now, err := s.now(ctx)
	if err != nil {
		return false, err
	}
	hits, err := s.search(ctx, object{"size": sweepSize, "query": object{"bool": object{"filter": []object{
		{"range": object{"due": object{"lte": now / 1000}}}, {"term": object{"format": store.Format}},
	}}}})
	if err != nil || len(hits) == 0 {
		return false, err
	}
	body := slices.Concat(scriptStart(), []byte(`{"sweep":true}}}`))
	actions := make([]esrest.Action, len(hits))
	for i, h := range hits {
		actions[i] = esrest.Action{Op: "update", Ref: esrest.Ref{ID: h.ID}, Body: body}
	}
	outcomes, err := s.client.Bulk(ctx, s.alias, "?require_alias=true", actions...)
	if err != nil {
		return false, err
	}
	var failure error
	for _, o := range outcomes {
		switch {
		case o.Result == "updated", o.Result == "deleted":
			more = len(hits) == sweepSize
		case o.Err != nil && o.Status != http.StatusConflict && o.Status != http.StatusNotFound: // those are others at work
			failure = fmt.Errorf("sweep: %w", o.Err)
		}
	}
	// Or the next search would propose the same documents.
	return more, errors.Join(failure, s.refresh(ctx))
}
