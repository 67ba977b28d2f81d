package redisstore_test

import (
	"fmt"
	"net/url"
	"strings"
	"testing"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"

	"github.com/turnlock/turnlock"
	"github.com/turnlock/turnlock/internal/testserver"
	"github.com/turnlock/turnlock/store"
	"github.com/turnlock/turnlock/store/redisstore"
	"github.com/turnlock/turnlock/stores"
)

// requireSameLocks requires that the URLs open, and share their locks.
func requireSameLocks(t *testing.T, urls ...string) {
	t.Helper()
	for i, url := range urls {
		c, err := stores.Open(t.Context(), url)
		require.NoError(t, err, url)
		_, err = c.TryLock(t.Context(), "name")
		require.NoError(t, c.Close())
		if i == 0 {
			require.NoError(t, err, url)
		} else {
			require.ErrorIs(t, err, turnlock.ErrBusy, url)
		}
	}
}

// requireRefused requires an error of a kind that names its cause and no password.
func requireRefused(t *testing.T, url string, kind error, cause string) {
	t.Helper()
	_, err := stores.Open(t.Context(), url)
	require.ErrorIs(t, err, kind, url)
	require.ErrorContains(t, err, cause, url)
	require.NotContains(t, err.Error(), "secret")
}

func TestTLS(t *testing.T) {
	t.Parallel()
	cert := testserver.NewCertificate(t)
	server := testserver.Start(t, testserver.RedisTLS(cert, "--tls-auth-clients", "yes"))
	bare, own := "rediss://"+server.Addr+"?", "&tls_cert_file="+url.QueryEscape(cert.CertFile)+"&tls_key_file="+url.QueryEscape(cert.KeyFile)
	requireSameLocks(t, server.URL+own, strings.Replace(server.URL, "rediss", "valkeys", 1)+own, bare+"skip_verify=true"+own)

	requireRefused(t, server.URL, store.ErrUnavailable, "")
	requireRefused(t, bare+own, store.ErrUnavailable, "certificate")
	requireRefused(t, bare+testserver.NewCertificate(t).Param()+own, store.ErrUnavailable, "certificate")
	requireRefused(t, server.URL+own+"&tls_server_name=other.invalid", store.ErrUnavailable, "other.invalid")
	requireRefused(t, bare+"tls_ca_file="+url.QueryEscape(cert.KeyFile), store.ErrInvalid, "no PEM certificate")
	requireRefused(t, bare+"tls_key_file="+url.QueryEscape(cert.KeyFile), store.ErrInvalid, "tls_cert_file")
	requireRefused(t, "redis://"+server.Addr+"?"+cert.Param(), store.ErrInvalid, "tls_ca_file")
}

func TestSentinelURLs(t *testing.T) {
	t.Parallel()
	cert := testserver.NewCertificate(t)
	set := testserver.StartRedisSet(t, testserver.LaunchSentinel, testserver.RedisSetOptions{Password: "secret", TLS: cert, FailAfter: never})
	edit := func(old, with string) string { return strings.Replace(set.URL, old, with, 1) }
	direct := func(login string, s *testserver.Server) string {
		return "rediss://" + login + "@" + s.Addr + "?" + cert.Param()
	}
	requireSameLocks(t, set.URL, direct(":secret", set.Nodes[0]), edit("rediss+sentinel://:", " Valkeys+Sentinel://default:"), edit(",", " , "), edit("/locks", "/locks/0"))
	requireSameLocks(t, edit("/locks", "/locks/1"))

	requireRefused(t, edit(":secret@", ":secrets@"), store.ErrRefused, "WRONGPASS")
	requireRefused(t, edit("=sentinel-secret", "=secret"), store.ErrRefused, "WRONGPASS")
	requireRefused(t, edit("=sentinel-secret", "=sentinel&secret"), store.ErrInvalid, "%26")
	requireRefused(t, edit("/locks", "/other"), store.ErrInvalid, "no primary of that name")
	requireRefused(t, edit("/locks", ""), store.ErrInvalid, "needs the name")
	requireRefused(t, set.URL+"&replica_only=true", store.ErrInvalid, "replica_only")
	requireRefused(t, set.URL+"&min_replicas=one", store.ErrInvalid, "min_replicas")
	requireRefused(t, set.URL+"&min_replicas=1&replica_wait=false", store.ErrInvalid, "minimum of replicas")
	requireRefused(t, edit("+sentinel", ""), store.ErrInvalid, "several hosts")
	requireRefused(t, direct(":sentinel-secret", set.Sentinels[0]), store.ErrInvalid, "redis+sentinel://")

	set.Sentinels[0].Kill()
	requireSameLocks(t, set.URL+"&prefix=later")
}

func TestClusterURLs(t *testing.T) {
	t.Parallel()
	cert := testserver.NewCertificate(t)
	set := testserver.StartRedisSet(t, testserver.LaunchCluster, testserver.RedisSetOptions{Password: "secret", TLS: cert, FailAfter: never})
	edit := func(old, with string) string { return strings.Replace(set.URL, old, with, 1) }
	one := fmt.Sprintf("://:secret@%s?%s", set.Nodes[2].Addr, cert.Param())
	requireSameLocks(t, set.URL, "REDISS+Cluster"+one, edit("/?", "/0?"))

	// A redirect is followed on a new connection, which needs the certificate and the password too.
	s, err := redisstore.Open(t.Context(), set.URL)
	require.NoError(t, err)
	defer s.Close()
	apply := func() {
		results, err := s.Apply(t.Context(), []store.Change{{Key: "key"}})
		require.NoError(t, err)
		require.NoError(t, results[0].Err)
	}
	apply()
	require.NoError(t, set.MoveSlot(t.Context(), redisstore.HashOf("turnlock:", "key"), apply))

	requireRefused(t, edit(":secret@", ":secrets@"), store.ErrRefused, "WRONGPASS")
	requireRefused(t, edit("/?", "/1?"), store.ErrInvalid, "only database 0")
	requireRefused(t, set.URL+"&prefix={app}", store.ErrInvalid, "braces")
	requireRefused(t, "rediss"+one, store.ErrInvalid, "redis+cluster://")
	requireRefused(t, "redis+cluster://"+testserver.Shared(t, testserver.Redis()).Addr, store.ErrInvalid, "not a Cluster node")
	require.NoError(t, set.Do(t.Context(), set.Nodes[1], "config", "set", "maxmemory-policy", "allkeys-lru").Err())
	requireRefused(t, set.URL, store.ErrUnsafe, "allkeys-lru")
}

func TestClientThatWouldHaveOtherLocksIsRefused(t *testing.T) {
	t.Parallel()
	set := testserver.StartRedisSet(t, testserver.LaunchSentinel, testserver.RedisSetOptions{FailAfter: never})
	for _, driver := range []redis.UniversalClient{
		redis.NewRing(&redis.RingOptions{Addrs: map[string]string{"only": set.Nodes[0].Addr}}),
		redis.NewFailoverClusterClient(&redis.FailoverOptions{MasterName: testserver.SentinelName, SentinelAddrs: testserver.Addrs(set.Sentinels)}),
	} {
		_, err := redisstore.New(t.Context(), driver, redisstore.Options{})
		require.NoError(t, driver.Close())
		require.ErrorIs(t, err, store.ErrInvalid)
		require.ErrorContains(t, err, "redis.NewFailoverClient")
	}
}
