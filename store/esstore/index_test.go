package esstore_test

import (
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/turnlock/turnlock"
	"github.com/turnlock/turnlock/internal/estest"
	"github.com/turnlock/turnlock/store"
	"github.com/turnlock/turnlock/store/esstore"
)

func newStore(t *testing.T, cluster *estest.Cluster, index string) *esstore.Store {
	t.Helper()
	s, err := esstore.New(t.Context(), cluster.Perform, esstore.Options{Index: index})
	require.NoError(t, err)
	return s
}

func clientOn(t *testing.T, s store.Store) *turnlock.Client {
	t.Helper()
	c, err := turnlock.New(s, turnlock.Config{})
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, c.Close()) })
	return c
}

func requireLocks(t *testing.T, c *turnlock.Client) {
	t.Helper()
	lease, err := c.TryLock(t.Context(), "name")
	require.NoError(t, err)
	_, err = c.TryLock(t.Context(), "name")
	require.ErrorIs(t, err, turnlock.ErrBusy)
	held, err := c.List(t.Context(), "")
	require.NoError(t, err)
	require.Len(t, held, 1)
	require.NoError(t, lease.Unlock(t.Context()))
}

func addTemplate(t *testing.T, cluster *estest.Cluster, name, body string) {
	t.Helper()
	cluster.Do(t, "PUT", "/_index_template/"+name, body)
	t.Cleanup(func() { cluster.Do(t, "DELETE", "/_index_template/"+name, "") })
}

const harmful = `"template": {
	"settings": {"translog.durability": "async", "default_pipeline": "absent", "final_pipeline": "absent", "number_of_shards": 3},
	"mappings": {"dynamic": "strict", "_source": {"enabled": false}, "_routing": {"required": true}}
}`

// Not parallel, since the template is for the whole cluster.
func TestCatchAllTemplateDoesNotReachTheIndex(t *testing.T) {
	cluster := estest.Shared(t)
	name := cluster.Name(t)
	addTemplate(t, cluster, name, `{"index_patterns": ["*"], "template": {"settings": {},
		"aliases": {"`+name+`-everything": {}}, "mappings": {"properties": {"key": {"type": "long"}}}}}`)
	requireLocks(t, clientOn(t, newStore(t, cluster, name)))
	require.NotContains(t, cluster.Do(t, "GET", "/"+name+"/_alias", ""), "everything")
	require.Zero(t, cluster.Count(t, name+"*"), "a wildcard search shows locks")
}

func TestNarrowTemplateIsOverridden(t *testing.T) {
	t.Parallel()
	cluster := estest.Shared(t)
	name := cluster.Name(t)
	addTemplate(t, cluster, name, `{"index_patterns": ["`+name+`*"], `+harmful+`}`)
	requireLocks(t, clientOn(t, newStore(t, cluster, name)))
}

func TestDeletedIndexIsMadeAgainProperly(t *testing.T) {
	t.Parallel()
	cluster := estest.Shared(t)
	name := cluster.Name(t)
	c := clientOn(t, newStore(t, cluster, name))
	before, err := c.Lock(t.Context(), "name")
	require.NoError(t, err)
	cluster.Do(t, "DELETE", "/"+name+"-records", "")
	<-before.Context().Done()
	require.ErrorIs(t, before.Err(), turnlock.ErrLost)
	after, err := c.Lock(t.Context(), "name")
	require.NoError(t, err)
	require.Greater(t, after.Token(), before.Token())
	newStore(t, cluster, name) // which refuses an index that the server made
}

func TestIndexThatCouldLoseLocksIsRefused(t *testing.T) {
	t.Parallel()
	cluster := estest.Shared(t)
	refused := func(name, why string) {
		t.Helper()
		_, err := esstore.New(t.Context(), cluster.Perform, esstore.Options{Index: name})
		require.ErrorIs(t, err, turnlock.ErrUnsafe)
		require.NotErrorIs(t, err, turnlock.ErrUnavailable)
		require.ErrorContains(t, err, why)
	}
	foreign := cluster.Name(t)
	cluster.Do(t, "PUT", "/"+foreign, `{"aliases": {"`+foreign+`-alias": {}}}`)
	refused(foreign, "not made by Turnlock")
	refused(foreign+"-alias", "not made by Turnlock")

	name := cluster.Name(t)
	newStore(t, cluster, name)
	cluster.Do(t, "PUT", "/"+name+"/_settings", `{"translog.durability": "async"}`)
	refused(name, "index.translog.durability")
	cluster.Do(t, "PUT", "/"+name+"-next", `{"aliases": {"`+name+`": {"is_hidden": true}}}`)
	refused(name, "names 2 indices")
}

func TestBlockedIndexRefusesAndIsNeverBusy(t *testing.T) {
	t.Parallel()
	cluster := estest.Shared(t)
	name := cluster.Name(t)
	c := clientOn(t, newStore(t, cluster, name))
	cluster.Do(t, "PUT", "/"+name+"/_settings", `{"blocks.write": true}`)
	_, err := c.Lock(t.Context(), "name")
	require.ErrorIs(t, err, turnlock.ErrRefused)
	require.ErrorContains(t, err, "blocked")
}

// With this block, which a full disk sets, the server answers each item with 429.
func TestLockWaitsOutTooManyRequests(t *testing.T) {
	t.Parallel()
	cluster := estest.Shared(t)
	name := cluster.Name(t)
	answers := make(chan struct{}, 1000)
	s, err := esstore.New(t.Context(), func(req *http.Request) (*http.Response, error) {
		if strings.HasSuffix(req.URL.Path, "/_bulk") {
			defer func() { answers <- struct{}{} }()
		}
		return cluster.Perform(req)
	}, esstore.Options{Index: name})
	require.NoError(t, err)
	c, locked := clientOn(t, s), make(chan error, 1)
	cluster.Do(t, "PUT", "/"+name+"/_settings", `{"index.blocks.read_only_allow_delete": true}`)
	go func() { _, err := c.Lock(t.Context(), "name"); locked <- err }()
	<-answers
	require.Empty(t, locked)
	cluster.Do(t, "PUT", "/"+name+"/_settings", `{"index.blocks.read_only_allow_delete": null}`)
	require.NoError(t, <-locked)
}

func TestSweepDeletesOnlyWhatIsStillIdle(t *testing.T) {
	t.Parallel()
	cluster := estest.Shared(t)
	name := cluster.Name(t)
	s := newStore(t, cluster, name)
	for _, key := range []string{"old", "used", "revived"} {
		cluster.Do(t, "PUT", "/"+name+"/_doc/"+idOf(key),
			fmt.Sprintf(`{"format": 1, "key": %q, "idle": true, "due": 3600001, "lock": {"r": 1000, "at": 1000, "e": []}}`, key))
	}
	_, err := s.Apply(t.Context(), []store.Change{{Key: "recent"}})
	require.NoError(t, err)
	// Searches keep showing this state.
	cluster.Do(t, "PUT", "/"+name+"/_settings", `{"refresh_interval": -1}`)
	require.Equal(t, 4, cluster.Count(t, name))
	_, err = s.Apply(t.Context(), []store.Change{{Key: "used"}, {Key: "revived", Joins: []store.Join{{ID: "id", Count: 1, Weight: 1, Capacity: 1, TTL: time.Hour}}}})
	require.NoError(t, err)

	_, err = s.Sweep(t.Context())
	require.NoError(t, err)
	left, err := s.Read(t.Context(), []string{"old", "recent", "revived", "used"})
	require.NoError(t, err)
	require.Zero(t, left[0].Revision)
	require.NotZero(t, left[1].Revision, "a revision must be kept for an hour")
	require.NotZero(t, left[3].Revision, "the search was believed")
	require.Len(t, left[2].Entries, 1)
	require.True(t, left[2].Tentative)
}
