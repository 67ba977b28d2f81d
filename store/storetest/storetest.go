// Package storetest is the conformance suite that every store passes.
//
// It holds a store's Apply equal to [store.Step], and then drives the store through the
// public API, with failing networks and with processes that are killed and stopped.
//
//	func TestMain(m *testing.M) {
//		storetest.Child(open)
//		m.Run()
//	}
//
//	func TestConformance(t *testing.T) {
//		storetest.Run(t, storetest.Backend{NewURL: newURL, Open: open})
//	}
//
// Importing it sets the default of the flag -rapid.seed to 1.
package storetest

import (
	"cmp"
	"context"
	"reflect"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/turnlock/turnlock/store"
)

// Opener connects to the store at url. The suite closes the result if it is an io.Closer.
type Opener func(ctx context.Context, url string) (store.Store, error)

// Backend is a kind of store under test.
type Backend struct {
	// NewURL returns the address of an empty store that nothing has opened yet. Stores
	// may share a server. It is called concurrently.
	NewURL func(t *testing.T) string
	// Open is called once for each client.
	Open Opener
	// OpenVia is like Open, but connects to via(addr) in place of the server's addr,
	// which puts a faulty network in between; see [ViaHost]. If it is nil, the suite
	// makes the store's calls fail instead.
	OpenVia func(ctx context.Context, url string, via func(addr string) string) (store.Store, error)
	// PlantNewer stores under key a record of the format after [store.Format], which
	// would look long expired in this one. It returns a function that reads the stored
	// bytes. Only a store that no other release can write to leaves it nil.
	PlantNewer func(t *testing.T, url, key string) (stored func() string)
	// InProcess says that other processes can't reach the store, so [Child] isn't needed.
	InProcess bool
	// Lease is the TTL in the tests that wait for leases to run out. A call to the store
	// must take well under a sixth of it. Zero means 3 seconds.
	Lease time.Duration
	// Skip gives the reason for each test or group that doesn't apply to the store, by its
	// name, such as "ListPagesThroughEveryKey" or "Values".
	Skip map[string]string
}

// Run runs the whole suite, each test on an empty store. The tests of one group run
// together and may miss their leases if the machine is swamped, so don't make t parallel.
func Run(t *testing.T, b Backend) {
	b.Lease = cmp.Or(b.Lease, 3*time.Second)
	runGroup(t, b, "Contract", 2, func(e *env) contract { return contract{e} })
	runGroup(t, b, "Locks", 4, func(e *env) locks { return locks{e} })
	runGroup(t, b, "Values", 4, func(e *env) values { return values{e} })
	runGroup(t, b, "Contention", 2, func(e *env) contention { return contention{e} })
	runGroup(t, b, "Processes", 1, func(e *env) processes { return processes{e} })
	runGroup(t, b, "Leases", -1, func(e *env) leases { return leases{e} })
}

// runGroup runs each exported method of G as a test, several at a time. Many of them
// wait for leases, so t.Parallel's limit of one for each core would only waste time.
func runGroup[G any](t *testing.T, b Backend, name string, atOnce int, group func(*env) G) {
	b.run(t, name, func(t *testing.T) {
		var tests errgroup.Group
		tests.SetLimit(atOnce)
		for method := range reflect.TypeFor[G]().Methods() {
			tests.Go(func() error {
				b.run(t, method.Name, func(t *testing.T) {
					method.Func.Call([]reflect.Value{reflect.ValueOf(group(newEnv(t, b))), reflect.ValueOf(t)})
				})
				return nil
			})
		}
		_ = tests.Wait()
	})
}

func (b Backend) run(t *testing.T, name string, test func(*testing.T)) {
	t.Run(name, func(t *testing.T) {
		if reason, ok := b.Skip[name]; ok {
			t.Skip(reason)
		}
		test(t)
	})
}
