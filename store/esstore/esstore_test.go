package esstore_test

import (
	"context"
	"crypto/sha256"
	"encoding/base64"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/turnlock/turnlock/internal/estest"
	"github.com/turnlock/turnlock/internal/oncetest"
	"github.com/turnlock/turnlock/internal/testserver"
	"github.com/turnlock/turnlock/store"
	"github.com/turnlock/turnlock/store/esstore"
	"github.com/turnlock/turnlock/store/storetest"
)

func TestMain(m *testing.M) {
	storetest.Child(open)
	testserver.Main(m)
}

func open(ctx context.Context, url string) (store.Store, error) { return esstore.Open(ctx, url) }

// idOf is the id of a key's document.
func idOf(key string) string {
	sum := sha256.Sum256([]byte(key))
	return base64.RawURLEncoding.EncodeToString(sum[:])
}

func TestIdempotency(t *testing.T) {
	cluster := estest.Shared(t)
	oncetest.Run(t, oncetest.URL(esstore.Open, cluster.URL+"?index="+cluster.Name(t)))
}

func TestManyKeysLeaveNothingBehind(t *testing.T) {
	cluster := estest.Shared(t)
	oncetest.ManyKeys(t, oncetest.URL(esstore.Open, cluster.URL+"?index="+cluster.Name(t)), 2000)
}

// A get can show a write that a failover then undoes, so no grant may rest on it.
func TestOnlyAWritesSnapshotIsCommitted(t *testing.T) {
	t.Parallel()
	cluster := estest.Shared(t)
	s, err := esstore.New(t.Context(), cluster.Perform, esstore.Options{Index: cluster.Name(t)})
	require.NoError(t, err)
	join := store.Join{ID: "a", Count: 1, Weight: 1, Capacity: 1, TTL: time.Minute}
	written, err := s.Apply(t.Context(), []store.Change{{Key: "key", Joins: []store.Join{join}}})
	require.NoError(t, err)
	read, err := s.Read(t.Context(), []string{"key"})
	require.NoError(t, err)
	require.Len(t, read[0].Entries, 1)
	require.False(t, written[0].Tentative)
	require.True(t, read[0].Tentative)
}

func TestConformance(t *testing.T) { storetest.Run(t, backend(t, open)) }

// With the shortcut, a lone client seldom runs the script.
func TestScriptAlone(t *testing.T) {
	b := backend(t, esstore.OpenWithoutShortcut)
	b.Skip = map[string]string{}
	for _, group := range []string{"Locks", "Values", "Contention", "Processes", "Leases"} {
		b.Skip[group] = "its clients share keys, and so run the script in TestConformance"
	}
	storetest.Run(t, b)
}

func backend(t *testing.T, open storetest.Opener) storetest.Backend {
	cluster := estest.Shared(t)
	return storetest.Backend{
		NewURL:  func(t *testing.T) string { return cluster.URL + "?index=" + cluster.Name(t) },
		Open:    open,
		OpenVia: storetest.ViaHost(open),
		PlantNewer: func(t *testing.T, url, key string) func() string {
			_, index, _ := strings.Cut(url, "?index=")
			path := "/" + index + "/_doc/" + idOf(key)
			cluster.Do(t, "PUT", path+"?refresh=true",
				fmt.Sprintf(`{"format": %d, "key": %q, "idle": false, "due": 1, "lock": {"r": 1, "e": "other"}}`, store.Format+1, key))
			return func() string { return cluster.Do(t, "GET", path, "") }
		},
	}
}
