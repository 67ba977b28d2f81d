package serial_test

import (
	"context"
	"errors"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/turnlock/turnlock"
	"github.com/turnlock/turnlock/internal/testserver"
	"github.com/turnlock/turnlock/serial"
)

// shortLived is for a worker that is going to be cut off. To the others that is its death.
var shortLived = serial.WorkOptions{TTL: 1500 * time.Millisecond}

// writing is in a worker's write to a document, and in no read.
const writing = "stamp"

func TestAWorkerDiesBeforeItsWriteWhichArrivesLate(t *testing.T) {
	t.Parallel()
	s := newSite(t, serial.Options{Partitions: 1})
	_, err := s.coll.InsertOne(s.ctx, bson.M{"_id": "a", "_turnlock": bson.M{"version": 1}})
	require.NoError(t, err)
	q := s.open()
	s.submit(q, "a", 1, 2, 3)
	doomed, toRedis, toMongo := s.openProxied()
	late := toMongo.HoldNext(writing)
	s.work(doomed, appendTask, shortLived)
	receive(t, late.Caught)
	toMongo.Cut()
	toRedis.Cut()

	// The successor changes no data, so only the position can stop the late write.
	s.work(q, func(context.Context, *journal, int) (int, error) { return 0, serial.Reject("no") }, serial.WorkOptions{})
	s.await(q, serial.Stats{})
	late.Release()
	receive(t, late.Answered)
	assert.Empty(t, s.log("a"))
}

func TestAWorkerDiesBeforeItsWrite(t *testing.T) {
	t.Parallel()
	s := newSite(t, serial.Options{Partitions: 1}, "a")
	q := s.open()
	s.submit(q, "a", 1, 2, 3)
	doomed, toRedis, toMongo := s.openProxied()
	lost := toMongo.HoldNext(writing)
	s.work(doomed, appendTask, shortLived)
	receive(t, lost.Caught)
	toMongo.Cut()
	toRedis.Cut()

	s.work(q, appendTask, serial.WorkOptions{})
	assert.Equal(t, answer{result: 4}, receive(t, s.start(q, "a", 4)))
	assert.Equal(t, []int{1, 2, 3, 4}, s.log("a"))
}

func TestAWorkerDiesBetweenItsWriteAndItsAcknowledgement(t *testing.T) {
	t.Parallel()
	s := newSite(t, serial.Options{Partitions: 1}, "a")
	q := s.open()
	const rejected, failing = 2, 3
	var calls []<-chan answer
	for n := 1; n <= 4; n++ {
		calls = append(calls, s.start(q, "a", n))
		s.await(q, serial.Stats{Pending: n})
	}
	doomed, toRedis, toMongo := s.openProxied()
	written := toMongo.DropNextReply(writing)
	decide := func(ctx context.Context, doc *journal, n int) (int, error) {
		switch n {
		case rejected:
			return 0, serial.Reject("no")
		case failing:
			return 0, errors.New("boom")
		}
		return appendTask(ctx, doc, n)
	}
	s.work(doomed, decide, serial.WorkOptions{TTL: shortLived.TTL, Attempts: 1})
	receive(t, written)
	toMongo.Cut()
	toRedis.Cut()

	// On a slow machine the first batch may have ended early, so the successor decides alike.
	var again []int
	stop := s.work(q, func(ctx context.Context, doc *journal, n int) (int, error) {
		again = append(again, n)
		return decide(ctx, doc, n)
	}, serial.WorkOptions{Attempts: 1})
	assert.Equal(t, answer{result: 1}, receive(t, calls[0]))
	assert.ErrorIs(t, receive(t, calls[1]).err, serial.ErrRejected)
	assert.ErrorIs(t, receive(t, calls[2]).err, serial.ErrFailed)
	assert.Equal(t, answer{result: 2}, receive(t, calls[3]))
	s.await(q, serial.Stats{Dead: 1})
	stop()
	assert.NotContains(t, again, 1)
	assert.Equal(t, []int{1, 4}, s.log("a"))
}

func TestAStaleWorkersVerdictIsIgnored(t *testing.T) {
	t.Parallel()
	s := newSite(t, serial.Options{Partitions: 1})
	q := s.open()
	call := s.start(q, "a", 1)
	s.await(q, serial.Stats{Pending: 1})
	doomed, toRedis, _ := s.openProxied()
	notFound := toRedis.HoldNext(":replies:")
	s.work(doomed, appendTask, shortLived)
	receive(t, notFound.Caught)
	toRedis.Cut()

	_, err := s.coll.InsertOne(s.ctx, bson.M{"_id": "a"})
	require.NoError(t, err)
	s.work(q, func(ctx context.Context, doc *journal, n int) (int, error) {
		notFound.Release()
		<-notFound.Answered
		return appendTask(ctx, doc, n)
	}, serial.WorkOptions{})
	assert.Equal(t, answer{result: 1}, receive(t, call))
}

func TestLostRepliesRepeatNothing(t *testing.T) {
	t.Parallel()
	s := newSite(t, serial.Options{}, "a")
	sender, fromSender, _ := s.openProxied()
	worker, fromWorker, toMongo := s.openProxied()
	s.work(worker, appendTask, serial.WorkOptions{})
	var want []int
	for n, lose := range []func() <-chan struct{}{
		func() <-chan struct{} { return fromSender.CloseOnNextReply(":senders") },
		func() <-chan struct{} { return fromSender.CloseOnNextReply("xread") },
		func() <-chan struct{} { return toMongo.CloseOnNextReply(writing) },
		func() <-chan struct{} { return fromWorker.CloseOnNextReply(":replies:") },
	} {
		lost := lose()
		assert.Equal(t, answer{result: n + 1}, receive(t, s.start(sender, "a", n)))
		receive(t, lost)
		want = append(want, n)
	}
	s.await(sender, serial.Stats{})
	assert.Equal(t, want, s.log("a"))
}

func TestCancellingSaysWhetherTheTaskMayHaveLeft(t *testing.T) {
	t.Parallel()
	s := newSite(t, serial.Options{}, "a")
	q, toRedis, _ := s.openProxied()
	held := toRedis.HoldNext(":senders")
	ctx, cancel := context.WithCancel(s.ctx)
	first := make(chan error)
	go func() { first <- q.Submit(ctx, "a", 1) }()
	receive(t, held.Caught)

	brief, stop := context.WithTimeout(s.ctx, 20*time.Millisecond)
	defer stop()
	err := q.Submit(brief, "a", 2)
	assert.ErrorIs(t, err, context.DeadlineExceeded)
	assert.NotErrorIs(t, err, turnlock.ErrUnknownOutcome)
	cancel()
	assert.ErrorIs(t, receive(t, first), turnlock.ErrUnknownOutcome)

	held.Release()
	receive(t, held.Answered)
	s.work(s.open(), appendTask, serial.WorkOptions{})
	assert.Equal(t, answer{result: 2}, receive(t, s.start(q, "a", 3)))
	assert.Equal(t, []int{1, 3}, s.log("a"))
}

func TestAnOutageOfMongoDBUsesUpNoAttempts(t *testing.T) {
	t.Parallel()
	s := newSite(t, serial.Options{}, "a")
	q, _, toMongo := s.openProxied()
	var cut sync.Once
	s.work(q, func(ctx context.Context, doc *journal, n int) (int, error) {
		cut.Do(func() {
			toMongo.Cut()
			time.AfterFunc(300*time.Millisecond, func() { assert.NoError(t, toMongo.Heal()) })
		})
		return appendTask(ctx, doc, n)
	}, serial.WorkOptions{Attempts: 1})
	assert.Equal(t, answer{result: 1}, receive(t, s.start(q, "a", 1)))
}

func TestRedisGoesBackToOlderData(t *testing.T) {
	t.Parallel()
	s := newSiteOn(t, testserver.Start(t, testserver.Redis()), serial.Options{}, "a")
	q := s.open()
	s.submit(q, "a", 1)
	require.NoError(t, s.client(s.redis.Addr).Save(s.ctx).Err())
	s.work(q, appendTask, shortLived)
	for n := 2; n <= 3; n++ { // by the last write, the document has forgotten the first task
		assert.Equal(t, answer{result: n}, receive(t, s.start(q, "a", n)))
	}
	s.redis.Kill()
	require.NoError(t, s.redis.Restart(s.ctx, testserver.KeepData))

	assert.Equal(t, answer{result: 4}, receive(t, s.start(q, "a", 4)))
	assert.Equal(t, []int{1, 2, 3, 4}, s.log("a"))
	letters := s.deadLetters(q)
	require.Len(t, letters, 1)
	assert.Contains(t, letters[0].Reason, "may have been applied")
}

func TestATaskThatIsSentAgainAfterRedisLostItsDataAppliesOnce(t *testing.T) {
	t.Parallel()
	s := newSiteOn(t, testserver.Start(t, testserver.Redis()), serial.Options{}, "a")
	q := s.open()
	s.work(q, appendTask, shortLived)
	sender, toRedis, _ := s.openProxied()
	s.submit(sender, "a", 1)
	unanswered := toRedis.DropNextReply(":senders")
	submitted := make(chan error, 1)
	go func() { submitted <- sender.Submit(s.ctx, "a", 2) }()
	receive(t, unanswered)
	toRedis.Cut()
	assert.Equal(t, answer{result: 3}, receive(t, s.start(q, "a", 3)))

	require.NoError(t, s.redis.Restart(s.ctx, testserver.LoseData))
	require.NoError(t, toRedis.Heal())
	require.NoError(t, receive(t, submitted))
	assert.Equal(t, answer{result: 4}, receive(t, s.start(sender, "a", 4)))
	assert.Equal(t, []int{1, 2, 3, 4}, s.log("a"))
	assert.Empty(t, s.deadLetters(q), "a letter would invite someone to requeue it")
}

func TestAQueueThatFillsRedisStillDrains(t *testing.T) {
	t.Parallel()
	s := newSiteOn(t, testserver.Start(t, testserver.Redis("--maxmemory-policy", "volatile-lru")), serial.Options{}, "a")
	q, client := s.open(), s.client(s.redis.Addr)
	s.submit(q, "a", 1, 2, 3)
	require.NoError(t, client.ConfigSet(s.ctx, "maxmemory", "1").Err())
	assert.ErrorIs(t, q.Submit(s.ctx, "a", 4), serial.ErrFull)
	s.work(q, appendTask, serial.WorkOptions{})
	s.await(q, serial.Stats{})
	assert.Equal(t, []int{1, 2, 3}, s.log("a"))

	keys, err := client.Keys(s.ctx, "*").Result()
	require.NoError(t, err)
	for _, key := range keys {
		assert.True(t, strings.HasPrefix(key, "turnlock:{serial:"+s.name+"}:") || key == "turnlock:records", key)
	}
}
