package redlock_test

import (
	"context"
	"crypto/rand"
	"strings"
	"testing"

	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/logging"
	"github.com/stretchr/testify/require"

	"github.com/turnlock/turnlock/internal/testserver"
	"github.com/turnlock/turnlock/store"
	"github.com/turnlock/turnlock/store/redlock"
	"github.com/turnlock/turnlock/store/storetest"
)

func TestMain(m *testing.M) {
	logging.Disable() // the driver reports every failed dial
	storetest.Child(open)
	testserver.Main(m)
}

func open(ctx context.Context, url string) (store.Store, error) { return redlock.Open(ctx, url) }

// nodes are independent servers.
type nodes []*testserver.Server

func startNodes(t *testing.T, args ...string) nodes {
	return nodes{
		testserver.Start(t, testserver.Redis(args...)), testserver.Start(t, testserver.Redis(args...)),
		testserver.Start(t, testserver.Valkey(args...)),
	}
}

func (ns nodes) hosts() string {
	var addrs []string
	for _, n := range ns {
		addrs = append(addrs, n.Addr)
	}
	return strings.Join(addrs, ",")
}

// connect returns a caller's own client, with the driver's default options.
func connect(t *testing.T, addr string) *redis.Client {
	client := redis.NewClient(&redis.Options{Addr: addr})
	t.Cleanup(func() { require.NoError(t, client.Close()) })
	return client
}

// permissions are those that docs/high-availability.md lists.
const permissions = "~turnlock:* &turnlock:* +eval +evalsha +hget +hmget +hset +hdel +hscan +time +publish +subscribe +info +ping +select"

func TestConformance(t *testing.T) {
	ns := startNodes(t)
	for _, n := range ns {
		require.NoError(t, connect(t, n.Addr).ACLSetUser(t.Context(), "app", strings.Fields("on >secret resetchannels "+permissions)...).Err())
	}
	storetest.Run(t, storetest.Backend{
		NewURL: func(*testing.T) string {
			return "redlock://app:secret@" + ns.hosts() + "/1?assume_fsync=true&max_ttl=24h&prefix=turnlock:" + rand.Text()
		},
		Open: open,
		Skip: skipped(),
	})
}

func skipped() map[string]string {
	skip := map[string]string{}
	for reason, names := range map[string]string{
		"Redlock has no values": "Values RacingClaimsRunOnce LostClaimLeavesItsMarkAndCannotFinish",
		"Redlock has no semaphores": "SemaphoreNeverExceedsItsLimit SemaphoreServesWeightsInOrder SemaphoreKeepsToTheSmallestLimit " +
			"ReleasingTwiceReturnsPermitsOnce KilledSemaphoreHoldersReturnTheirPermits InspectShowsHoldersAndWaiters",
		"a vote is not one Step":    "Contract IdleClientClearsWhatOthersLeft",
		"a waiter has no token yet": "WaiterOutlastsItsShortLeaseAndThenGetsTheFullOne",
	} {
		for name := range strings.FieldsSeq(names) {
			skip[name] = reason
		}
	}
	return skip
}
