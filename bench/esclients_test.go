package main

import (
	"errors"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/elastic/elastic-transport-go/v8/elastictransport"
	"github.com/opensearch-project/opensearch-go/v4"
	"github.com/stretchr/testify/require"

	"github.com/turnlock/turnlock"
	"github.com/turnlock/turnlock/esdoc"
	"github.com/turnlock/turnlock/internal/esrest"
	"github.com/turnlock/turnlock/internal/testserver"
	"github.com/turnlock/turnlock/store/esstore"
)

// This test is in this module so that the library's go.mod names neither vendor. Elastic's
// client is represented by its transport, to which it adds a check that the server is Elastic's.
func TestVendorsClients(t *testing.T) {
	// A gateway with a path prefix, which can answer one write with 502 after passing it on.
	var failNext atomic.Bool
	proxy := httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: testserver.Start(t, testserver.OpenSearch()).Addr})
	proxy.ModifyResponse = func(res *http.Response) error {
		if strings.HasSuffix(res.Request.URL.Path, "/_bulk") && failNext.Swap(false) {
			return errors.New("the answer is dropped")
		}
		return nil
	}
	gateway := httptest.NewServer(http.StripPrefix("/search", proxy))
	defer gateway.Close()
	address, err := url.Parse(gateway.URL + "/search")
	require.NoError(t, err)

	open, err := opensearch.NewClient(opensearch.Config{Addresses: []string{address.String()}, CompressRequestBody: true})
	require.NoError(t, err)
	defer open.Close()
	elastic, err := elastictransport.NewClient(elastictransport.WithURLs(address))
	require.NoError(t, err)

	for name, perform := range map[string]esrest.Client{"opensearch": open.Stream, "elastic": elastic.Perform} {
		t.Run(name, func(t *testing.T) {
			ctx := t.Context()
			s, err := esstore.New(ctx, perform, esstore.Options{Index: name + "-locks"})
			require.NoError(t, err)
			locks, err := turnlock.New(s, turnlock.Config{})
			require.NoError(t, err)
			defer locks.Close()
			lease, err := locks.Lock(ctx, "name")
			require.NoError(t, err)
			held, err := locks.List(ctx, "")
			require.NoError(t, err)
			require.Len(t, held, 1)
			defer func() { require.NoError(t, lease.Unlock(ctx)) }()

			const id = "a/b c%"
			x, err := esdoc.New(perform, name, esdoc.Config{})
			require.NoError(t, err)
			_, err = esdoc.PutIfNewer(ctx, x, id, 1, esProduct{Stock: 10})
			require.NoError(t, err)

			failNext.Store(true) // the client sends the write again by itself
			left, err := x.Take(ctx, id, "stock", 1, esdoc.Fenced(lease))
			require.NoError(t, err)
			product, at, err := esdoc.Get[esProduct](ctx, x, id)
			require.NoError(t, err)
			require.Equal(t, []int64{9, 9}, []int64{left, product.Stock})

			failNext.Store(true)
			require.ErrorIs(t, x.Delete(ctx, id, at), turnlock.ErrUnknownOutcome, "it took its own delete for another's")
			deleted, err := x.DeleteIfNewer(ctx, id, 2)
			require.True(t, deleted, err)
		})
	}
}
