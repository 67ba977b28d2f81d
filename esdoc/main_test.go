package esdoc_test

import (
	"bytes"
	"encoding/json"
	"io"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/turnlock/turnlock/esdoc"
	"github.com/turnlock/turnlock/internal/esrest"
	"github.com/turnlock/turnlock/internal/estest"
	"github.com/turnlock/turnlock/internal/testserver"
)

func TestMain(m *testing.M) { testserver.Main(m) }

type item struct {
	Name  string `json:"name,omitempty"`
	Stock int64  `json:"stock"`
}

func increment(i *item) error { i.Stock++; return nil }

// fixture is an index of one test's own.
type fixture struct {
	*esdoc.Index
	t       *testing.T
	cluster *estest.Cluster
	name    string
}

// newFixture makes t parallel, and creates an index with the given definition.
func newFixture(t *testing.T, definition string) *fixture {
	t.Parallel()
	return fixtureOn(t, estest.Shared(t), definition)
}

func fixtureOn(t *testing.T, cluster *estest.Cluster, definition string) *fixture {
	f := &fixture{t: t, cluster: cluster, name: cluster.Name(t)}
	f.do("PUT", "", definition)
	f.Index = f.via(cluster.Perform, esdoc.Config{})
	return f
}

func (f *fixture) do(method, path, body string) string {
	f.t.Helper()
	return f.cluster.Do(f.t, method, "/"+f.name+path, body)
}

// via returns another handle, whose calls are not combined with the fixture's.
func (f *fixture) via(perform esrest.Client, cfg esdoc.Config) *esdoc.Index {
	x, err := esdoc.New(perform, f.name, cfg)
	require.NoError(f.t, err)
	return x
}

// send makes the intercepted request, as often as it is called.
type send func() (*http.Response, error)

// An interceptor answers a request in the place of the cluster.
type interceptor func(send) (*http.Response, error)

// intercepted returns a handle whose nth write to the index, from 1, goes through hook.
func (f *fixture) intercepted(n int32, hook interceptor) *esdoc.Index {
	return f.interceptedAt("/"+f.name+"/_bulk", n, hook)
}

func (f *fixture) interceptedAt(path string, n int32, hook interceptor) *esdoc.Index {
	var seen atomic.Int32
	f.t.Cleanup(func() { require.GreaterOrEqual(f.t, seen.Load(), n, "the request was never made") })
	return f.via(func(req *http.Request) (*http.Response, error) {
		if !strings.HasSuffix(req.URL.Path, path) || seen.Add(1) != n {
			return f.cluster.Perform(req)
		}
		body, _ := io.ReadAll(req.Body)
		return hook(func() (*http.Response, error) {
			// Under another context, so that the caller can't notice, as with a resend inside the cluster.
			again := req.Clone(f.t.Context())
			again.Body = io.NopCloser(bytes.NewReader(body))
			return f.cluster.Perform(again)
		})
	}, esdoc.Config{})
}

// discard makes a request and throws its answer away.
func (f *fixture) discard(s send) {
	res, err := s()
	require.NoError(f.t, err)
	_, _ = io.Copy(io.Discard, res.Body)
	require.NoError(f.t, res.Body.Close())
}

// before, lost and twice are interceptors, which run meanwhile at the worst moment.
func before(meanwhile func()) interceptor {
	return func(s send) (*http.Response, error) { meanwhile(); return s() }
}

func (f *fixture) lost(meanwhile func()) interceptor {
	return func(s send) (*http.Response, error) { f.discard(s); meanwhile(); return nil, io.ErrUnexpectedEOF }
}

func (f *fixture) twice(meanwhile func()) interceptor {
	return func(s send) (*http.Response, error) { f.discard(s); meanwhile(); return s() }
}

func nothing() {}

// put writes a document as another program would.
func (f *fixture) put(id, source string) { f.t.Helper(); f.do("PUT", "/_doc/"+id, source) }

// stored returns a document's source without the bookkeeping, or nothing.
func (f *fixture) stored(id string) string {
	f.t.Helper()
	docs, err := f.cluster.Perform.Get(f.t.Context(), f.name, esrest.Ref{ID: id})
	require.NoError(f.t, err)
	require.Nil(f.t, docs[0].Err)
	if !docs[0].Found {
		return ""
	}
	var fields map[string]json.RawMessage
	require.NoError(f.t, json.Unmarshal(docs[0].Source, &fields))
	delete(fields, esdoc.DefaultField)
	source, err := json.Marshal(fields)
	require.NoError(f.t, err)
	return string(source)
}

func (f *fixture) get(id string) (item, esdoc.Revision) {
	f.t.Helper()
	value, at, err := esdoc.Get[item](f.t.Context(), f.Index, id)
	require.NoError(f.t, err)
	return value, at
}

func (f *fixture) add(id string, amount int64) {
	f.t.Helper()
	_, err := f.Add(f.t.Context(), id, "stock", amount)
	require.NoError(f.t, err)
}

func together(t *testing.T, n int, work func(i int) error) {
	t.Helper()
	var g errgroup.Group
	for i := range n {
		g.Go(func() error { return work(i) })
	}
	require.NoError(t, g.Wait())
}
