package compare

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync/atomic"

	"github.com/turnlock/turnlock"
	"github.com/turnlock/turnlock/esdoc"
	"github.com/turnlock/turnlock/internal/esrest"
	"github.com/turnlock/turnlock/internal/storeurl"
)

// searchShop keeps items and orders in one hidden index, and locks in a second. Both are
// written through aliases, so a late write can't create them again.
type searchShop struct {
	*run
	// Both are by client. Only shop counts conflicts, which the lock store takes in its stride.
	shop, locks []esrest.Client
	redis       *redisSpace // nil without one
	server      string
	refused     atomic.Int64
}

func (r *run) openSearch(ctx context.Context, u *storeurl.URL) (_ *searchShop, err error) {
	s := &searchShop{run: r}
	u.Take("index")
	for range r.Clients {
		conn, err := esdoc.Dial(u.String())
		if err != nil {
			return nil, err
		}
		r.closers.add(conn.Close)
		s.shop, s.locks = append(s.shop, s.watch(conn.Perform)), append(s.locks, conn.Perform)
	}
	var root struct {
		Version struct{ Distribution, Number string }
	}
	err = s.shop[0].Call(ctx, http.MethodGet, "/", nil, &root)
	if err != nil && esrest.Failure(err).Status != http.StatusForbidden { // it needs the monitor privilege
		return nil, storeurl.Unreachable(err)
	}
	s.server = words("Elasticsearch", root.Version.Number)
	if root.Version.Distribution == "opensearch" || err != nil && strings.HasPrefix(u.Scheme, "opensearch") {
		s.server = words("OpenSearch", root.Version.Number)
	}
	s.redis, err = r.openExtraRedis(ctx)
	return s, err
}

// watch makes each write require the alias, and counts the conflicts in a bulk request's answer.
func (s *searchShop) watch(perform esrest.Client) esrest.Client {
	return func(req *http.Request) (*http.Response, error) {
		bulk := strings.HasSuffix(req.URL.Path, "/_bulk")
		if bulk || strings.Contains(req.URL.Path, "/_update/") {
			req = req.Clone(req.Context())
			req.URL.RawQuery = strings.TrimPrefix(req.URL.RawQuery+"&require_alias=true", "&")
		}
		res, err := perform(req)
		if err != nil || !bulk {
			return res, err
		}
		defer res.Body.Close()
		answer, err := io.ReadAll(res.Body)
		if err != nil {
			return nil, err
		}
		s.refused.Add(int64(bytes.Count(answer, []byte(`"version_conflict_engine_exception"`))))
		res.Body = io.NopCloser(bytes.NewReader(answer))
		return res, nil
	}
}

func (s *searchShop) describe() string { return s.server }

// conflicts has none that are internal: only a script is retried within the server.
func (s *searchShop) conflicts(context.Context) conflicts {
	return conflicts{s.refused.Load(), new(int64)}
}

func (s *searchShop) create(ctx context.Context) error {
	return s.scratch.create(s.index(s.name), func() error {
		return s.shop[0].Ensure(ctx, esrest.OwnIndex{Alias: s.name, Properties: `{"order": {"type": "keyword"}}`})
	})
}

func (s *searchShop) index(alias string) space {
	name := alias + "-records"
	return space{"the hidden index " + name, func(ctx context.Context) error {
		ctx, cancel := context.WithTimeout(ctx, removeTimeout)
		defer cancel()
		return s.shop[0].Call(ctx, http.MethodDelete, "/"+name+"?ignore_unavailable=true", nil, nil)
	}}
}

// put writes the same source to each document, whatever was there.
func (s *searchShop) put(ctx context.Context, client int, source any, ids ...string) error {
	body, err := json.Marshal(source)
	if err != nil {
		return err
	}
	actions := make([]esrest.Action, len(ids))
	for i, id := range ids {
		actions[i] = esrest.Action{Op: "index", Ref: esrest.Ref{ID: id}, Body: body}
	}
	outcomes, err := s.shop[client].Bulk(ctx, s.name, "", actions...)
	for _, o := range outcomes {
		if o.Err != nil {
			return o.Err
		}
	}
	return err
}

// sum reads in real time.
func (s *searchShop) sum(ctx context.Context, client int, items ...string) (sum int64, err error) {
	refs := make([]esrest.Ref, len(items))
	for i, item := range items {
		refs[i].ID = item
	}
	docs, err := s.shop[client].Get(ctx, s.name, refs...)
	for _, doc := range docs {
		var p product
		if doc.Err != nil {
			return 0, doc.Err
		} else if !doc.Found {
			return 0, fmt.Errorf("an item is gone from %s: %w", s.name, turnlock.ErrNotFound)
		}
		err = cmp.Or(err, json.Unmarshal(doc.Source, &p))
		sum += p.Stock
	}
	return sum, err
}

func (s *searchShop) fill(ctx context.Context, items []string, units int64) error {
	return s.put(ctx, 0, product{units}, items...)
}

func (s *searchShop) left(ctx context.Context, items []string) (int64, error) {
	return s.sum(ctx, 0, items...)
}

func (s *searchShop) order(ctx context.Context, client int, item string) error {
	return s.put(ctx, client, map[string]string{"order": item}, rand.Text())
}

func (s *searchShop) orders(ctx context.Context, item string) (int64, error) {
	var reply struct{ Count int64 }
	err := s.shop[0].Call(ctx, http.MethodPost, "/"+s.name+"/_refresh", nil, nil)
	if err == nil {
		err = s.shop[0].Call(ctx, http.MethodGet, "/"+s.name+"/_count?q=order:%22"+item+"%22", nil, &reply)
	}
	return reply.Count, err
}
