//go:build unix

package redisstore_test

import (
	"context"
	"net"
	"strconv"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"

	"github.com/turnlock/turnlock"
	"github.com/turnlock/turnlock/internal/testserver"
	"github.com/turnlock/turnlock/store"
	"github.com/turnlock/turnlock/store/redisstore"
)

// replicated is a primary that nothing fails over.
type replicated struct {
	*testserver.Server
	admin *redis.Client
}

func newReplicated(t *testing.T) replicated {
	server := testserver.Start(t, testserver.Redis("--repl-diskless-sync-delay", "0"))
	return replicated{server, connect(t, server.URL)}
}

// addReplica returns once the new replica has acknowledged a write.
func (p replicated) addReplica(t *testing.T) *testserver.Server {
	before := strings.Count(p.admin.Info(t.Context(), "replication").Val(), "state=online")
	replica := testserver.Start(t, testserver.Redis("--replicaof", "127.0.0.1", strconv.Itoa(p.Port)))
	conn := p.admin.Conn()
	defer conn.Close()
	eventually(t, func() bool {
		return conn.Incr(t.Context(), "probe").Err() == nil && conn.Wait(t.Context(), before+1, 100*time.Millisecond).Val() > int64(before)
	})
	return replica
}

func pause(t *testing.T, s *testserver.Server)  { require.NoError(t, s.Signal(syscall.SIGSTOP)) }
func resume(t *testing.T, s *testserver.Server) { require.NoError(t, s.Signal(syscall.SIGCONT)) }

func openStore(t *testing.T, url string) *redisstore.Store {
	s, err := redisstore.Open(t.Context(), url)
	require.NoError(t, err)
	t.Cleanup(func() { _ = s.Close() })
	return s
}

// write makes one call that changes no record.
func write(t *testing.T, s store.Store) error {
	ctx, cancel := context.WithTimeout(t.Context(), time.Second)
	defer cancel()
	results, err := s.Apply(ctx, []store.Change{{Key: "key"}})
	if err != nil {
		return err
	}
	return results[0].Err
}

func tentative(t *testing.T, s store.Store) bool {
	results, err := s.Read(t.Context(), []string{"key"})
	require.NoError(t, err)
	return results[0].Tentative
}

func grantAndResultWaitForEveryReplica(t *testing.T) {
	p := newReplicated(t)
	p.addReplica(t)
	slow := p.addReplica(t)
	c, other := openClient(t, p.URL), openClient(t, p.URL)
	claim, _, err := other.Claim(t.Context(), "value", turnlock.Mark{Retain: time.Hour})
	require.NoError(t, err)
	pause(t, slow)

	ctx, cancel := context.WithTimeout(t.Context(), time.Second)
	defer cancel()
	finished := make(chan error, 1)
	go func() { finished <- claim.Finish(t.Context(), []byte("result"), time.Hour) }()
	_, err = c.Lock(ctx, "name")
	require.ErrorIs(t, err, context.DeadlineExceeded)
	require.NotErrorIs(t, err, turnlock.ErrBusy)
	lock(t, openClient(t, p.URL+"?replica_wait=false"), "other")
	require.Empty(t, finished)
	resume(t, slow)
	require.NoError(t, <-finished)
	await(t, c, "name")
}

func unacknowledgedReleaseGrantsNothing(t *testing.T) {
	p := newReplicated(t)
	replica := p.addReplica(t)
	holder, waiter := openClient(t, p.URL+"?replica_wait=false"), openClient(t, p.URL+"?min_replicas=1")
	held, granted := lock(t, holder, "name"), make(chan error, 1)
	go func() { _, err := waiter.Lock(t.Context(), "name"); granted <- err }()
	eventually(t, func() bool { return len(p.admin.PubSubChannels(t.Context(), "*").Val()) == 1 })
	lock(t, waiter, "other") // lets the waiter's calls so far come back

	pause(t, replica)
	require.NoError(t, held.Unlock(t.Context()))
	select {
	case err := <-granted:
		require.FailNow(t, "a notification or a read ended the wait", "error: %v", err)
	case <-time.After(1200 * time.Millisecond): // longer than between two reads
	}
	resume(t, replica)
	require.NoError(t, <-granted)
}

func replicaIsWaitedForWhileItKeepsUp(t *testing.T) {
	p := newReplicated(t)
	s := openStore(t, p.URL)
	require.False(t, tentative(t, s))
	replica := p.addReplica(t)
	waitedFor := func() bool { return write(t, s) == nil && tentative(t, s) }
	eventually(t, waitedFor)

	pause(t, replica)
	start := time.Now()
	require.ErrorContains(t, write(t, s), "0 of 1 replicas")
	eventually(t, func() bool { return write(t, s) == nil })
	require.Greater(t, time.Since(start), 4*time.Second)
	require.False(t, tentative(t, s))

	resume(t, replica)
	eventually(t, waitedFor)
}

func primaryGoesOnWithHalfOfItsGroupButNotWithLess(t *testing.T) {
	p := newReplicated(t)
	first, second := p.addReplica(t), p.addReplica(t)
	s := openStore(t, p.URL)
	first.Kill()
	second.Kill()
	for start := time.Now(); time.Since(start) < 7*time.Second; {
		require.Error(t, write(t, s))
	}
	p.addReplica(t)
	eventually(t, func() bool { return write(t, s) == nil })
}

func minimumOfReplicasHoldsWithoutAny(t *testing.T) {
	p := newReplicated(t)
	s := openStore(t, p.URL+"?min_replicas=1")
	require.ErrorContains(t, write(t, s), "0 of 1 replicas")
	p.addReplica(t)
	eventually(t, func() bool { return write(t, s) == nil })
}

func serverThatForbidsWaitingIsRefusedWithTheFix(t *testing.T) {
	p := newReplicated(t)
	require.NoError(t, p.admin.ACLSetUser(t.Context(), "default", "-wait").Err())
	s := openStore(t, p.URL)
	require.NoError(t, p.admin.ACLSetUser(t.Context(), "default", "+wait").Err())
	p.addReplica(t)
	require.NoError(t, p.admin.ACLSetUser(t.Context(), "default", "-wait").Err())

	_, err := redisstore.Open(t.Context(), p.URL)
	require.ErrorIs(t, err, store.ErrUnsafe)
	require.ErrorContains(t, err, "replica_wait=false")
	eventually(t, func() bool { err = write(t, s); return err != nil })
	require.ErrorContains(t, err, "WAIT")
	require.NotErrorIs(t, err, store.ErrRefused, "the write was applied")
}

// roaming returns a store whose every call connects anew, to whichever server is current.
// So does a client behind a proxy or a DNS name, or one that asks Sentinels that disagree.
func roaming(t *testing.T, first *testserver.Server) (s *redisstore.Store, current *atomic.Pointer[testserver.Server]) {
	current = new(atomic.Pointer[testserver.Server])
	current.Store(first)
	driver := redis.NewClient(&redis.Options{
		ConnMaxLifetime: time.Nanosecond,
		Dialer: func(ctx context.Context, network, _ string) (net.Conn, error) {
			return new(net.Dialer).DialContext(ctx, network, current.Load().Addr)
		},
	})
	t.Cleanup(func() { _ = driver.Close() })
	s, err := redisstore.New(t.Context(), driver, redisstore.Options{})
	require.NoError(t, err)
	return s, current
}

func replacedPrimaryIsNotBelievedAgain(t *testing.T) {
	p := newReplicated(t)
	successor := p.addReplica(t)
	s, current := roaming(t, p.Server)
	admin := connect(t, successor.URL)
	require.NoError(t, admin.Do(t.Context(), "replicaof", "no", "one").Err())
	for range 2 {
		current.Store(successor)
		eventually(t, func() bool { return write(t, s) == nil })
		current.Store(p.Server)
		eventually(t, func() bool {
			err := write(t, s)
			require.Error(t, err)
			return strings.Contains(err.Error(), "has been replaced")
		})
		require.True(t, tentative(t, s))
	}

	// Unless the failover is taken back.
	require.NoError(t, admin.Do(t.Context(), "replicaof", "127.0.0.1", p.Port).Err())
	eventually(t, func() bool { return write(t, s) == nil })
}

// The replica is promoted before a grant that no client makes it acknowledge.
func failoverThatLosesAGrantKeepsTokensRising(t *testing.T) {
	p := newReplicated(t)
	successor := p.addReplica(t)
	require.NoError(t, connect(t, successor.URL).Do(t.Context(), "replicaof", "no", "one").Err())
	eventually(t, func() bool { return !strings.Contains(p.admin.Info(t.Context(), "replication").Val(), "state=online") })
	s, current := roaming(t, p.Server)
	first := await(t, newClient(t, s), "name")

	second := await(t, openClient(t, successor.URL), "name")
	require.NoError(t, first.Err(), "both hold the lock")
	require.Greater(t, second.Token(), first.Token())
	current.Store(successor)
	eventually(t, func() bool { return first.Err() != nil })
	require.ErrorIs(t, first.Err(), turnlock.ErrLost)
	require.NoError(t, second.Err())
}

func TestReplicas(t *testing.T) {
	t.Parallel()
	together(t, map[string]func(*testing.T){
		"GrantAndResultWaitForEveryReplica":             grantAndResultWaitForEveryReplica,
		"UnacknowledgedReleaseGrantsNothing":            unacknowledgedReleaseGrantsNothing,
		"ReplicaIsWaitedForWhileItKeepsUp":              replicaIsWaitedForWhileItKeepsUp,
		"PrimaryGoesOnWithHalfOfItsGroupButNotWithLess": primaryGoesOnWithHalfOfItsGroupButNotWithLess,
		"ReplacedPrimaryIsNotBelievedAgain":             replacedPrimaryIsNotBelievedAgain,
		"FailoverThatLosesAGrantKeepsTokensRising":      failoverThatLosesAGrantKeepsTokensRising,
		"MinimumOfReplicasHoldsWithoutAny":              minimumOfReplicasHoldsWithoutAny,
		"ServerThatForbidsWaitingIsRefusedWithTheFix":   serverThatForbidsWaitingIsRefusedWithTheFix,
	})
}
