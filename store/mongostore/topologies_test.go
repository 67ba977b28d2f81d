//go:build unix

package mongostore_test

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/turnlock/turnlock"
	"github.com/turnlock/turnlock/internal/doctor"
	"github.com/turnlock/turnlock/internal/doctor/doctortest"
	"github.com/turnlock/turnlock/internal/testserver"
	"github.com/turnlock/turnlock/store"
	"github.com/turnlock/turnlock/store/mongostore"
	"github.com/turnlock/turnlock/store/storetest"
)

var hashedID = bson.D{{Key: "_id", Value: "hashed"}}

// start launches a replica set or a cluster for one test.
func start[T interface{ Close() error }](t *testing.T, launch func(context.Context, testserver.MongoOptions) (T, error), opts testserver.MongoOptions) T {
	servers, err := launch(t.Context(), opts)
	testserver.Require(t, err)
	t.Cleanup(func() { require.NoError(t, servers.Close()) })
	return servers
}

func clientAt(t *testing.T, url string) *turnlock.Client {
	s, err := mongostore.Open(t.Context(), url)
	require.NoError(t, err)
	return newClient(t, s)
}

// detour reaches one server through a proxy, and the others directly.
type detour struct{ server, proxy string }

func (d detour) DialContext(ctx context.Context, network, addr string) (net.Conn, error) {
	if addr == d.server {
		addr = d.proxy
	}
	return new(net.Dialer).DialContext(ctx, network, addr)
}

type closingStore struct {
	*mongostore.Store
	client *mongo.Client
}

func (s closingStore) Close() error {
	ctx, cancel := context.WithTimeout(context.Background(), 500*time.Millisecond)
	defer cancel()
	return s.client.Disconnect(ctx)
}

func TestConformanceOnThreeMembers(t *testing.T) {
	set := start(t, testserver.LaunchMongoSet, testserver.MongoOptions{})
	primary, err := set.Primary(t.Context())
	require.NoError(t, err)
	storetest.Run(t, storetest.Backend{
		NewURL: func(*testing.T) string { return set.URL + "&collection=" + rand.Text() },
		Open:   open, PlantNewer: plantNewer,
		OpenVia: func(ctx context.Context, url string, via func(string) string) (store.Store, error) {
			url, name, _ := strings.Cut(url, "&collection=")
			client, err := mongo.Connect(options.Client().ApplyURI(url).SetDialer(detour{primary.Addr, via(primary.Addr)}))
			if err != nil {
				return nil, err
			}
			s, err := mongostore.New(ctx, client.Database(testserver.MongoDatabase), mongostore.Options{Collection: name})
			return closingStore{s, client}, err
		},
	})
}

func TestShardedCluster(t *testing.T) {
	cluster := start(t, testserver.LaunchMongoCluster, testserver.MongoOptions{})
	sharded := func(t *testing.T, key bson.D) string {
		name := rand.Text()
		require.NoError(t, cluster.Shard(t.Context(), name, key))
		return name
	}

	t.Run("Conformance", func(t *testing.T) {
		storetest.Run(t, storetest.Backend{
			NewURL: func(t *testing.T) string { return cluster.URL + "&collection=" + sharded(t, hashedID) },
			Open:   open, PlantNewer: plantNewer,
			OpenVia: func(ctx context.Context, url string, via func(string) string) (store.Store, error) {
				_, name, _ := strings.Cut(url, "&collection=")
				router := cluster.Routers[1]
				return open(ctx, router.URLVia(via(router.Addr))+"&collection="+name)
			},
		})
	})

	t.Run("OnlyTheIDMayBeTheShardKey", func(t *testing.T) {
		for text, safe := range map[string]bool{
			`{"_id": 1}`: true, `{"_id": "hashed"}`: true,
			`{"owner": 1}`: false, `{"lock.r": "hashed"}`: false, `{"_id": 1, "by": 1}`: false, `{"by": 1, "_id": "hashed"}`: false,
		} {
			var key bson.D
			require.NoError(t, bson.UnmarshalExtJSON([]byte(text), false, &key))
			_, err := mongostore.New(t.Context(), connect(t, cluster.URL), mongostore.Options{Collection: sharded(t, key)})
			if safe {
				require.NoError(t, err, text)
			} else {
				require.ErrorIs(t, err, store.ErrUnsafe, text)
				require.ErrorContains(t, err, "sharded on something other than _id")
			}
		}
		_, err := mongostore.New(t.Context(), connect(t, cluster.URL), mongostore.Options{Collection: "unsharded"})
		require.NoError(t, err)
	})

	t.Run("LocksHoldWhileChunksMoveAndARouterDies", func(t *testing.T) {
		name := sharded(t, hashedID)
		contendThrough(t, cluster.URL+"&collection="+name,
			func() error { return cluster.MoveChunk(t.Context(), name, 0) },
			func() error { cluster.Routers[0].Kill(); return nil })
	})

	t.Run("ADeadShardCostsOnlyItsOwnLeases", func(t *testing.T) {
		name := sharded(t, hashedID)
		c := clientAt(t, cluster.Routers[1].URL+"&collection="+name)
		var leases []*turnlock.Lease
		for i := range 24 {
			l, err := c.Lock(t.Context(), fmt.Sprint("name", i), turnlock.TTL(6*time.Second))
			require.NoError(t, err)
			leases = append(leases, l)
		}
		survivor := connect(t, cluster.Shards[0].URL).Collection(name)
		var kept, doomed []*turnlock.Lease
		for _, l := range leases {
			if survivor.FindOne(t.Context(), bson.M{"lock.e.i": l.ID()}).Err() == nil {
				kept = append(kept, l)
			} else {
				doomed = append(doomed, l)
			}
		}
		require.NotEmpty(t, kept)
		require.NotEmpty(t, doomed)
		cluster.Shards[1].Kill()
		for _, l := range doomed {
			<-l.Context().Done()
			require.ErrorIs(t, l.Err(), turnlock.ErrLost)
		}
		for _, l := range kept {
			require.NoError(t, l.Unlock(t.Context()))
		}
	})
}

func TestOpensByURLWithTLSAndAPassword(t *testing.T) {
	t.Parallel()
	certificate, dir := testserver.NewCertificate(t), t.TempDir()
	var pair []byte
	for _, path := range []string{certificate.CertFile, certificate.KeyFile} {
		pem, err := os.ReadFile(path)
		require.NoError(t, err)
		pair = append(pair, pem...)
	}
	pairFile, keyFile := filepath.Join(dir, "pair.pem"), filepath.Join(dir, "members.key")
	require.NoError(t, errors.Join(os.WriteFile(pairFile, pair, 0o600), os.WriteFile(keyFile, []byte(rand.Text()), 0o600)))
	trust := "&tlsCAFile=" + url.QueryEscape(certificate.CertFile)
	opts := testserver.MongoOptions{Params: "&tls=true" + trust, Args: []string{
		"--tlsMode", "requireTLS", "--tlsCertificateKeyFile", pairFile, "--tlsCAFile", certificate.CertFile,
		"--tlsAllowConnectionsWithoutCertificates", "--keyFile", keyFile,
	}}

	const password = "p@ss/w0rd"
	// secure makes the users, and returns the URLs of root and of one with only readWrite.
	secure := func(t *testing.T, open string) (root, app string) {
		as := func(user, password string) string {
			return strings.Replace(open, "//", "//"+url.UserPassword(user, password).String()+"@", 1) + "&authSource=admin"
		}
		create := func(url, user string, role any) {
			command := bson.D{{Key: "createUser", Value: user}, {Key: "pwd", Value: password}, {Key: "roles", Value: bson.A{role}}}
			require.NoError(t, connect(t, url).Client().Database("admin").RunCommand(t.Context(), command).Err())
		}
		root, app = as("root", password), as("app", password)
		create(open, "root", "root")
		create(root, "app", bson.M{"role": "readWrite", "db": testserver.MongoDatabase})

		lease, err := clientAt(t, app).Lock(t.Context(), "name")
		require.NoError(t, err)
		require.NoError(t, lease.Unlock(t.Context()))
		_, err = mongostore.Open(t.Context(), as("app", "not-the-secret"))
		require.ErrorIs(t, err, store.ErrRefused)
		require.NotContains(t, err.Error(), "not-the-secret")
		_, err = mongostore.Open(t.Context(), strings.Replace(app, trust, "&serverSelectionTimeoutMS=2000", 1))
		require.ErrorContains(t, err, "certificate")
		return root, app
	}

	t.Run("ReplicaSet", func(t *testing.T) {
		set := start(t, testserver.LaunchMongoSet, opts)
		root, app := secure(t, set.URL)
		doctortest.Expect(t, root, doctor.OK, "ok write concern: .*w:majority", "ok replicas: .*3 members", "ok clocks: .*3 servers", "ok persistence: ")
		primary, err := set.Primary(t.Context())
		require.NoError(t, err)
		secondary := set.Members[(slices.Index(set.Members, primary)+1)%3]
		secondary.Kill()
		doctortest.Expect(t, app, doctor.Warning, "warning servers: .*"+secondary.Addr, "unchecked persistence: ", "ok lock: ")
	})
	t.Run("Sharded", func(t *testing.T) {
		cluster := start(t, testserver.LaunchMongoCluster, opts)
		root, app := secure(t, cluster.URL)
		cluster.URL = root
		require.NoError(t, cluster.Shard(t.Context(), "owned", bson.D{{Key: "owner", Value: 1}}))
		_, err := mongostore.Open(t.Context(), app+"&collection=owned")
		require.ErrorIs(t, err, store.ErrUnsafe, "the check must need no right to the catalogue")
		doctortest.Expect(t, app+"&collection=owned", doctor.Unsafe, `unsafe set-up: .*\] shard it on`, "unchecked replicas: ")
		doctortest.Expect(t, root, doctor.Warning, `warning replicas: .*\[shard. shard.\]`, "ok clocks: .*2 servers", "ok lock: ")
	})
}
