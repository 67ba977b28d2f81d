package once_test

import (
	"context"
	"path/filepath"
	"sync"
	"testing"

	"github.com/turnlock/turnlock/internal/oncetest"
	"github.com/turnlock/turnlock/internal/testserver"
	"github.com/turnlock/turnlock/store"
	"github.com/turnlock/turnlock/store/memstore"
	"github.com/turnlock/turnlock/store/mongostore"
	"github.com/turnlock/turnlock/store/redisstore"
	"github.com/turnlock/turnlock/store/sqlitestore"
)

func TestMain(m *testing.M) { testserver.Main(m) }

var backends = []struct {
	name     string
	manyKeys int
	dial     func(*testing.T) oncetest.Dial
}{
	{"memory", 100_000, func(*testing.T) oncetest.Dial {
		s := memstore.New()
		return func(context.Context) (store.Store, error) { return s, nil }
	}},
	{"SQLite", 3000, func(t *testing.T) oncetest.Dial {
		return oncetest.URL(sqlitestore.Open, filepath.Join(t.TempDir(), "keys.db"))
	}},
	{"Redis", 5000, func(t *testing.T) oncetest.Dial {
		return oncetest.URL(redisstore.Open, testserver.Shared(t, testserver.Redis()).URL)
	}},
	{"Valkey", 5000, func(t *testing.T) oncetest.Dial {
		return oncetest.URL(redisstore.Open, testserver.Shared(t, testserver.Valkey()).URL)
	}},
	{"MongoDB", 2000, func(t *testing.T) oncetest.Dial {
		return oncetest.URL(mongostore.Open, testserver.Shared(t, testserver.MongoReplicaSet()).URL)
	}},
}

// The stores wait out their leases together, whatever the -parallel flag says.
func TestStores(t *testing.T) {
	var wg sync.WaitGroup
	for _, b := range backends {
		wg.Go(func() { t.Run(b.name, func(t *testing.T) { oncetest.Run(t, b.dial(t)) }) })
	}
	wg.Wait()
}

func TestManyKeysLeaveNothingBehind(t *testing.T) {
	for _, b := range backends {
		t.Run(b.name, func(t *testing.T) { oncetest.ManyKeys(t, b.dial(t), b.manyKeys) })
	}
}
