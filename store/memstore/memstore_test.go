package memstore_test

import (
	"context"
	"crypto/rand"
	"sync"
	"testing"

	"go.uber.org/goleak"

	"github.com/turnlock/turnlock/store"
	"github.com/turnlock/turnlock/store/memstore"
	"github.com/turnlock/turnlock/store/storetest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func TestConformance(t *testing.T) {
	var stores sync.Map
	storetest.Run(t, storetest.Backend{
		NewURL: func(*testing.T) string { return rand.Text() },
		Open: func(_ context.Context, url string) (store.Store, error) {
			s, _ := stores.LoadOrStore(url, memstore.New())
			return s.(store.Store), nil
		},
		InProcess: true,
	})
}
