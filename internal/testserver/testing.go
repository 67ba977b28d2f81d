package testserver

import (
	"context"
	"errors"
	"fmt"
	"os"
	"sync"
	"testing"

	"go.uber.org/goleak"
)

// shared holds the servers of [Shared], by name. It is nil outside [Main].
var shared struct {
	sync.Mutex
	servers map[string]launched
}

type launched struct {
	server *Server
	err    error
}

// Start returns a server for this test alone, and closes it when the test ends.
//
// If the server is not installed the test is skipped, or fails when CI or
// TURNLOCK_REQUIRE_SERVERS is set.
func Start(tb testing.TB, spec Spec) *Server {
	tb.Helper()
	s, err := Launch(tb.Context(), spec)
	Require(tb, err)
	tb.Cleanup(func() {
		if err := s.Close(); err != nil {
			tb.Errorf("close %s: %v", spec.Name, err)
		}
	})
	return s
}

// Shared is like [Start], but every test of the package that asks for the same
// spec gets the same server, so tests must not stop or reconfigure it. The
// package's TestMain must call [Main].
func Shared(tb testing.TB, spec Spec) *Server {
	tb.Helper()
	shared.Lock()
	defer shared.Unlock()
	if shared.servers == nil {
		tb.Fatal("testserver.Shared needs a TestMain that calls testserver.Main")
	}
	l, ok := shared.servers[spec.Name]
	if !ok {
		l.server, l.err = Launch(context.Background(), spec)
		shared.servers[spec.Name] = l
	}
	Require(tb, l.err)
	return l.server
}

// Require ends the test, as [Start] would, if err from [Launch] is not nil.
func Require(tb testing.TB, err error) {
	tb.Helper()
	required := os.Getenv("CI") != "" || os.Getenv("TURNLOCK_REQUIRE_SERVERS") != ""
	if errors.Is(err, ErrNotInstalled) && !required {
		fmt.Fprintf(os.Stderr, "SKIPPED %s: %v\n", tb.Name(), err)
		tb.SkipNow()
	}
	if err != nil {
		tb.Fatal(err)
	}
}

// Main runs a package's tests, closes the shared servers, checks for leaked
// goroutines and exits.
func Main(m *testing.M) {
	// A go-redis client that has failed to dial sleeps for up to a second after it was closed.
	goleak.VerifyTestMain(withSharedServers{m}, goleak.IgnoreAnyFunction("github.com/redis/go-redis/v9/internal/pool.(*ConnPool).tryDial"))
}

type withSharedServers struct{ m *testing.M }

func (w withSharedServers) Run() int {
	shared.servers = map[string]launched{}
	code := w.m.Run()
	for name, l := range shared.servers {
		if l.server == nil {
			continue
		}
		if err := l.server.Close(); err != nil {
			fmt.Fprintf(os.Stderr, "close %s: %v\n", name, err)
			code = 1
		}
	}
	return code
}
