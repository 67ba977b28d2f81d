package esstore_test

import (
	"context"
	"crypto/sha256"
	"encoding/base64"
	"fmt"
	"strings"
	"testing"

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

func TestConformance(t *testing.T) {
	cluster := estest.Shared(t)
	storetest.Run(t, storetest.Backend{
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
	})
}
