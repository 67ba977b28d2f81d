//go:build unix

package serial_test

import (
	"context"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/turnlock/turnlock/internal/testserver"
	"github.com/turnlock/turnlock/serial"
)

// openOnSet returns the queue on a caller's failover or cluster client.
func (s *site) openOnSet(set *testserver.RedisSet) *queue {
	opts := &redis.UniversalOptions{Addrs: testserver.Addrs(set.Nodes), ContextTimeoutEnabled: true}
	if len(set.Sentinels) > 0 {
		opts.Addrs, opts.MasterName = testserver.Addrs(set.Sentinels), testserver.SentinelName
	}
	client := redis.NewUniversalClient(opts)
	s.t.Cleanup(func() { _ = client.Close() })
	q, err := serial.New[int, int](s.ctx, client, s.docs(s.coll), s.name, s.opts)
	require.NoError(s.t, err)
	return q
}

// throughFaults counts upwards in several documents, from before the faults until after them.
// They get a key of the queue, and a function that waits for progress.
func throughFaults(t *testing.T, set *testserver.RedisSet, faults func(key string, progress func())) {
	s := newSite(t, serial.Options{Partitions: 4}, 0, 1, 2, 3)
	q := s.openOnSet(set)
	s.work(s.openOnSet(set), appendTask, serial.WorkOptions{})
	var done atomic.Int64
	var over atomic.Bool
	var senders sync.WaitGroup
	defer senders.Wait()
	defer over.Store(true)
	for id := range 4 {
		senders.Go(func() {
			for n := 1; !over.Load(); n++ {
				// A task that was lost or applied twice would put the length out of step.
				if length, err := q.Do(s.ctx, id, n); !assert.NoError(t, err) || !assert.Equal(t, n, length) {
					return
				}
				done.Add(1)
			}
		})
	}
	progress := func() {
		before := done.Load()
		require.Eventually(t, func() bool { return done.Load() > before+40 }, patience, 5*time.Millisecond)
	}
	progress()
	faults("{serial:"+s.name+"}", progress)
	progress()
	over.Store(true)
	senders.Wait()
	s.await(q, serial.Stats{})
}

func killPrimary(t *testing.T, set *testserver.RedisSet, key string) {
	primary, err := set.Primary(t.Context(), key)
	require.NoError(t, err)
	primary.Kill()
}

func TestTasksApplyOnceAndInOrderThroughASentinelFailover(t *testing.T) {
	t.Parallel()
	set := testserver.StartRedisSet(t, testserver.LaunchSentinel, testserver.RedisSetOptions{Replicas: 1})
	throughFaults(t, set, func(key string, _ func()) { killPrimary(t, set, key) })
}

func TestTasksApplyOnceAndInOrderWhileAClusterMovesTheSlotAndFailsOver(t *testing.T) {
	t.Parallel()
	set := testserver.StartRedisSet(t, testserver.LaunchCluster, testserver.RedisSetOptions{Replicas: 1})
	throughFaults(t, set, func(key string, progress func()) {
		require.NoError(t, set.MoveSlot(t.Context(), key, func() { time.Sleep(200 * time.Millisecond) }))
		progress()
		killPrimary(t, set, key)
	})
}

// If a failover lost such a task, its sender would add it again.
func TestTaskThatAReplicaLacksIsNeitherAcceptedNorApplied(t *testing.T) {
	t.Parallel()
	set := testserver.StartRedisSet(t, testserver.LaunchSentinel, testserver.RedisSetOptions{Replicas: 1, FailAfter: time.Minute})
	s := newSite(t, serial.Options{Partitions: 1}, "doc")
	q, happened := s.openOnSet(set), make(chan string, 16)
	s.work(s.openOnSet(set), func(ctx context.Context, doc *journal, n int) (int, error) {
		happened <- "applied"
		return appendTask(ctx, doc, n)
	}, serial.WorkOptions{TTL: time.Minute})
	require.NoError(t, receive(t, s.start(q, "doc", 1)).err)
	receive(t, happened)
	q = s.openOnSet(set) // waits until the replica has all that the worker wrote

	require.NoError(t, set.Nodes[1].Signal(syscall.SIGSTOP))
	go func() { assert.NoError(t, q.Submit(s.ctx, "doc", 2)); happened <- "accepted" }()
	// The task is then sent again, and looked for, on connections that have written nothing.
	s.await(q, serial.Stats{Pending: 1})
	require.NoError(t, set.Do(t.Context(), set.Nodes[0], "client", "kill", "type", "normal").Err())
	select {
	case what := <-happened:
		require.FailNow(t, "the task was "+what)
	case <-time.After(2 * time.Second): // long enough for the sender to ask again
	}
	require.NoError(t, set.Nodes[1].Signal(syscall.SIGCONT))
	require.ElementsMatch(t, []string{"accepted", "applied"}, []string{receive(t, happened), receive(t, happened)})
	s.await(q, serial.Stats{})
	require.Equal(t, []int{1, 2}, s.log("doc"))
}
