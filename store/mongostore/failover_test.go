package mongostore_test

import (
	"context"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/turnlock/turnlock"
	"github.com/turnlock/turnlock/internal/testserver"
	"github.com/turnlock/turnlock/store"
	"github.com/turnlock/turnlock/store/mongostore"
)

// threeMembers starts a replica set, and returns its members by address and its URL.
func threeMembers(t *testing.T) (map[string]*testserver.Server, string) {
	servers := map[string]*testserver.Server{}
	var members bson.A
	var addrs []string
	for id := range 3 {
		s := testserver.Start(t, testserver.Mongo("--replSet", "three"))
		servers[s.Addr], addrs, members = s, append(addrs, s.Addr), append(members, bson.M{"_id": id, "host": s.Addr})
	}
	config := bson.M{"_id": "three", "members": members, "settings": bson.M{"electionTimeoutMillis": 3000, "heartbeatIntervalMillis": 200}}
	admin := connect(t, servers[addrs[0]].URL).Client().Database("admin")
	require.NoError(t, admin.RunCommand(t.Context(), bson.M{"replSetInitiate": config}).Err())
	return servers, "mongodb://" + strings.Join(addrs, ",") + "/?replicaSet=three&serverSelectionTimeoutMS=60000"
}

func TestLeasesAndValuesOutlastTheLossOfThePrimary(t *testing.T) {
	t.Parallel()
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	defer cancel()
	servers, url := threeMembers(t)
	db := connect(t, url)
	s, _ := newStore(ctx, t, db)
	a, b := newClient(t, s), newClient(t, s)
	held, err := a.Lock(ctx, "name")
	require.NoError(t, err)
	claim, _, err := a.Claim(ctx, "name", turnlock.Mark{Retain: time.Hour})
	require.NoError(t, err)

	hello, err := db.RunCommand(ctx, bson.M{"hello": 1}).Raw()
	require.NoError(t, err)
	primary := servers[hello.Lookup("me").StringValue()]
	require.NoError(t, claim.Finish(ctx, []byte("result"), time.Hour))
	primary.Kill()

	_, err = b.Lock(ctx, "other") // waits for the election
	require.NoError(t, err)
	_, err = b.TryLock(ctx, "name")
	require.ErrorIs(t, err, turnlock.ErrBusy)
	v, err := b.Value(ctx, "name")
	require.NoError(t, err)
	require.Equal(t, "result", string(v.Data))
	require.NoError(t, held.Unlock(ctx))
	next, err := b.TryLock(ctx, "name")
	require.NoError(t, err)
	require.Greater(t, next.Token(), held.Token())

	hello, err = db.RunCommand(ctx, bson.M{"hello": 1}).Raw()
	require.NoError(t, err)
	for addr, server := range servers {
		if server != primary && addr != hello.Lookup("me").StringValue() {
			_, err = mongostore.Open(ctx, server.URL)
			require.ErrorIs(t, err, store.ErrUnsafe, "a direct connection to a secondary")
		}
	}
}
