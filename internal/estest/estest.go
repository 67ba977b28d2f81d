// Package estest lets tests look at an OpenSearch cluster, and set it up, behind the back
// of the code under test.
package estest

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/turnlock/turnlock/internal/esrest"
	"github.com/turnlock/turnlock/internal/storeurl"
	"github.com/turnlock/turnlock/internal/testserver"
)

// Cluster is a connection to a server.
type Cluster struct {
	Addr, URL string
	Perform   esrest.Client
}

// Shared connects to the package's server; see [testserver.OpenSearchAddr].
func Shared(tb testing.TB) *Cluster {
	tb.Helper()
	return At(tb, testserver.OpenSearchAddr(tb))
}

// At connects to the server at addr until the test ends.
func At(tb testing.TB, addr string) *Cluster {
	tb.Helper()
	url := testserver.OpenSearch().URL(addr)
	u, err := storeurl.Parse(url)
	require.NoError(tb, err)
	conn, err := esrest.Dial(u)
	require.NoError(tb, err)
	tb.Cleanup(func() { _ = conn.Close() })
	return &Cluster{Addr: addr, URL: url, Perform: conn.Perform}
}

// Name returns an unused name. Indices that have it in theirs are deleted when the test ends.
func (c *Cluster) Name(tb testing.TB) string {
	name := "test-" + strings.ToLower(rand.Text()[:10])
	tb.Cleanup(func() { c.Do(tb, "DELETE", "/*"+name+"*?expand_wildcards=all", "") })
	return name
}

// Do makes a request that must succeed, and returns the answer.
func (c *Cluster) Do(tb testing.TB, method, path, body string) string {
	tb.Helper()
	var request any
	if body != "" {
		request = json.RawMessage(body)
	}
	var reply json.RawMessage
	require.NoError(tb, c.Perform.Call(context.Background(), method, path, request, &reply), "%s %s", method, path)
	return string(reply)
}

// Count returns how many documents a search of an index finds, as of now.
func (c *Cluster) Count(tb testing.TB, index string) int {
	tb.Helper()
	c.Do(tb, "POST", "/"+index+"/_refresh", "")
	var reply struct{ Count int }
	require.NoError(tb, json.Unmarshal([]byte(c.Do(tb, "GET", "/"+index+"/_count", "")), &reply))
	return reply.Count
}
