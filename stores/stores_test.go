package stores_test

import (
	"context"
	"crypto/rand"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9/logging"
	"github.com/stretchr/testify/require"

	"github.com/turnlock/turnlock"
	"github.com/turnlock/turnlock/internal/faultproxy"
	"github.com/turnlock/turnlock/internal/testserver"
	"github.com/turnlock/turnlock/stores"
)

func TestMain(m *testing.M) {
	logging.Disable() // the driver reports every failed dial
	testserver.Main(m)
}

func open(t *testing.T, url string) *turnlock.Client {
	t.Helper()
	c, err := stores.Open(t.Context(), url)
	require.NoError(t, err, url)
	t.Cleanup(func() { require.NoError(t, c.Close()) })
	return c
}

// requireLocks requires that the URLs of a group share their locks, and that groups don't.
// In them, ADDR stands for addr.
func requireLocks(t *testing.T, addr string, groups ...[]string) {
	t.Helper()
	name := rand.Text()
	for _, urls := range groups {
		for i, url := range urls {
			_, err := open(t, strings.ReplaceAll(url, "ADDR", addr)).TryLock(t.Context(), name)
			if i == 0 {
				require.NoError(t, err, url)
			} else {
				require.ErrorIs(t, err, turnlock.ErrBusy, url)
			}
		}
	}
}

// requireRefused requires that each URL gives an error of a kind, which names its cause and no password.
func requireRefused(t *testing.T, addr string, kind error, causes map[string]string) {
	t.Helper()
	for url, cause := range causes {
		_, err := stores.Open(t.Context(), strings.ReplaceAll(url, "ADDR", addr))
		require.ErrorIs(t, err, kind, url)
		require.ErrorContains(t, err, cause, url)
		require.NotContains(t, err.Error(), "secret")
	}
}

func TestMemoryURLs(t *testing.T) {
	requireLocks(t, "", []string{"memory:"}, []string{"memory:"}, []string{" MEMORY:// "}, []string{"memory:?namespace=a"})
	requireRefused(t, "", turnlock.ErrInvalid, map[string]string{
		"memory:name": "takes no name", "memory:?size=1": `unknown URL parameter "size"`, "memory:?namespace=%FF": "UTF-8",
	})
}

func TestUnknownSchemesAreRefused(t *testing.T) {
	requireRefused(t, "", turnlock.ErrInvalid, map[string]string{
		"": "no scheme", "locks.db": "no scheme", "host:6379": "must start with", "secret:secret@host": "must start with",
		"postgres://user:secret@host": "must start with",
	})
}

func TestSQLiteURLs(t *testing.T) {
	dir := t.TempDir()
	t.Chdir(dir)
	t.Setenv("HOME", dir)
	t.Setenv("USERPROFILE", dir)
	requireLocks(t, dir,
		[]string{"sqlite:ADDR/a.db", " SQLite: ADDR/a.db ", "sqlite://ADDR/a.db", "sqlite:a.db", "sqlite:./new/../a.db", "sqlite:~/a.db"},
		[]string{"sqlite:a.db?namespace=x/y", "sqlite:a.db ? Namespace = x%2Fy"},
		[]string{"sqlite:a.db?namespace=X/y"},
		[]string{"sqlite:%61.db"},
		[]string{"sqlite:new dir/a#b@c&d;é.db"},
	)
	require.FileExists(t, filepath.Join(dir, "%61.db"))
	require.FileExists(t, filepath.Join(dir, "new dir", "a#b@c&d;é.db"))

	t.Chdir(t.TempDir())
	requireRefused(t, "", turnlock.ErrInvalid, map[string]string{
		"sqlite:": "give a file's path", "sqlite::memory:": "give a file's path", "sqlite:file:a.db": "give a file's path",
		"sqlite:a.db?mode=ro": `unknown URL parameter "mode"`, "sqlite:what?/a.db": "path in a sqlite: URL can't have one",
		"sqlite:a?b=c/a.db": "path in a sqlite: URL can't have one",
	})
	created, err := os.ReadDir(".")
	require.NoError(t, err)
	require.Empty(t, created)
}

func TestRedisURLs(t *testing.T) {
	addr := testserver.Shared(t, testserver.Redis()).Addr
	requireLocks(t, addr,
		[]string{"redis://ADDR", " REDIS:// ADDR/0\n", "valkey://ADDR/", "redis://ADDR?prefix=turnlock:&Pool_Size=4&assume_no_eviction=TRUE"},
		[]string{"redis://ADDR/1", "redis://ADDR?DB=1"},
		[]string{"redis://ADDR?prefix=app:", "redis://ADDR? PREFIX = app%3A"},
		[]string{"redis://ADDR?namespace=app", "redis://ADDR/0?NAMESPACE=app"},
	)
	requireRefused(t, addr, turnlock.ErrInvalid, map[string]string{
		"redis://:secret@ADDR?namepsace=a":              "namepsace",
		"redis://ADDR?password=secret":                  "password",
		"redis://:secret@ADDR/one":                      "database number",
		"redis://:secret@ADDR?dial_timeout=soon":        "dial_timeout",
		"redis://:secret@ADDR?assume_no_eviction=maybe": "true or false",
		"redis://:secret%@ADDR":                         "%25",
		"redis://:a secret@ADDR":                        "userinfo",
	})
	requireRefused(t, addr, turnlock.ErrRefused, map[string]string{"redis://ADDR/99": "DB index", "redis://user:secret@ADDR": "WRONGPASS"})
}

func TestMongoURLs(t *testing.T) {
	addr := testserver.Shared(t, testserver.Mongo()).Addr
	requireLocks(t, addr,
		[]string{"mongodb://ADDR", " MongoDB://ADDR/turnlock ", "mongodb://ADDR?Collection=turnlock&DIRECTCONNECTION=true", "mongodb://ADDR/?w=0"},
		[]string{"mongodb://ADDR/shop"},
		[]string{"mongodb://ADDR/shop?collection=locks", "mongodb://ADDR/shop ? collection = locks"},
		[]string{"mongodb://ADDR/shop?namespace=app"},
	)
	requireRefused(t, addr, turnlock.ErrInvalid, map[string]string{
		"mongodb://user:secret@ADDR/?colection=a":       `unknown URL parameter "colection"`,
		"mongodb://user:secret@ADDR/?maxPoolSize=many":  "maxPoolSize",
		"mongodb://user:secret%@ADDR":                   "percent-encoding",
		"mongodb://user:a:secret@ADDR":                  "colon",
		"mongodb://user:secret@ADDR/?authMechanism=BAD": "auth mechanism",
	})
	requireRefused(t, addr, turnlock.ErrRefused, map[string]string{
		"mongodb://user:secret@ADDR": "Authentication", "mongodb://ADDR/a.b": "a.b", "mongodb://ADDR/?collection=a$b": "a$b",
	})
}

func TestNamespaceOfTheURLAndOfTheConfigurationMustAgree(t *testing.T) {
	_, err := stores.OpenWith(t.Context(), "memory:?namespace=a", turnlock.Config{Namespace: "b"})
	require.ErrorIs(t, err, turnlock.ErrInvalid)
	c, err := stores.OpenWith(t.Context(), "memory:?namespace=a", turnlock.Config{Namespace: "a"})
	require.NoError(t, err)
	require.NoError(t, c.Close())
}

func TestServerThatDoesNotAnswerIsUnavailable(t *testing.T) {
	for scheme, spec := range map[string]testserver.Spec{"redis": testserver.Redis(), "mongodb": testserver.Mongo()} {
		for name, fail := range map[string]func(*faultproxy.Proxy){"down": (*faultproxy.Proxy).Cut, "silent": (*faultproxy.Proxy).Swallow} {
			t.Run(scheme+" "+name, func(t *testing.T) {
				proxy := faultproxy.Start(t, testserver.Shared(t, spec).Addr)
				fail(proxy)
				ctx, cancel := context.WithTimeout(t.Context(), 200*time.Millisecond)
				defer cancel()
				_, err := stores.Open(ctx, scheme+"://user:secret@"+proxy.Addr)
				require.ErrorIs(t, err, turnlock.ErrUnavailable)
				require.NotContains(t, err.Error(), "secret")
			})
		}
	}
}
