package serial_test

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/turnlock/turnlock"
	"github.com/turnlock/turnlock/internal/testserver"
	"github.com/turnlock/turnlock/serial"
	"github.com/turnlock/turnlock/store/redisstore"
)

// requireOnceInOrder checks a log of the numbers sender*1000 + 0, 1, 2 and so on.
func requireOnceInOrder(t *testing.T, log []int, senders, each int) {
	t.Helper()
	next := make([]int, senders)
	for _, n := range log {
		require.Equal(t, next[n/1000], n%1000, "of sender %d", n/1000)
		next[n/1000]++
	}
	require.Equal(t, slices.Repeat([]int{each}, senders), next)
}

func TestTasksApplyOnceAndInOrderWhileWorkersComeAndGo(t *testing.T) {
	t.Parallel()
	ids := []any{"a", "b", 3, bson.NewObjectID(), bson.D{{Key: "x", Value: 1}}, "$x"}
	s := newSite(t, serial.Options{Partitions: 4}, ids...)
	const senders, each = 4, 60
	var sending sync.WaitGroup
	for sender := range senders {
		q := s.open()
		sending.Go(func() {
			for n := range each {
				for _, id := range ids {
					assert.NoError(t, q.Submit(s.ctx, id, sender*1000+n))
				}
			}
		})
	}
	q := s.open()
	for range 4 {
		handled, enough := new(atomic.Int64), make(chan struct{})
		stop := s.work(q, func(ctx context.Context, doc *journal, n int) (int, error) {
			if handled.Add(1) == 100 {
				close(enough)
			}
			time.Sleep(time.Millisecond) // makes batches end early
			return appendTask(ctx, doc, n)
		}, serial.WorkOptions{Parallel: 2})
		receive(t, enough)
		stop()
	}
	for range 3 {
		s.work(s.open(), appendTask, serial.WorkOptions{})
	}
	sending.Wait()
	s.await(q, serial.Stats{})
	for _, id := range ids {
		requireOnceInOrder(t, s.log(id), senders, each)
	}
}

func TestABacklogLargerThanTheWindowDrainsInOrder(t *testing.T) {
	t.Parallel()
	s := newSite(t, serial.Options{Partitions: 1}, "a")
	q := s.open()
	const senders, each = 26, 50
	var sending sync.WaitGroup
	for sender := range senders {
		sending.Go(func() {
			for n := range each {
				assert.NoError(t, q.Submit(s.ctx, "a", sender*1000+n))
			}
		})
	}
	sending.Wait()
	var seen []int // in the document, a log this long would make each task slow
	stop := s.work(q, func(_ context.Context, doc *journal, n int) (int, error) {
		doc.Log = append(doc.Log, 0)[:1]
		seen = append(seen[:doc.Log[0]], n)
		doc.Log[0]++
		return 0, nil
	}, serial.WorkOptions{})
	s.await(q, serial.Stats{})
	stop()
	require.Equal(t, []int{senders * each}, s.log("a"))
	requireOnceInOrder(t, seen, senders, each)
}

func TestEachCallerGetsItsOwnResult(t *testing.T) {
	t.Parallel()
	s := newSite(t, serial.Options{}, int32(1))
	s.work(s.open(), func(ctx context.Context, doc *journal, n int) (int, error) {
		length, _ := appendTask(ctx, doc, n)
		if length > 100 {
			return 0, serial.Reject("sold out")
		}
		return length, nil
	}, serial.WorkOptions{})
	queues, spellings := []*queue{s.open(), s.open()}, []any{int32(1), int64(1), 1.0}
	var calls []<-chan answer
	for n := range 130 {
		calls = append(calls, s.start(queues[n%2], spellings[n%3], n))
	}
	won := make([]int, 100)
	rejected := 0
	for n, call := range calls {
		if a := receive(t, call); a.err == nil {
			won[a.result-1] = n
		} else {
			assert.Equal(t, &serial.RejectedError{Reason: "sold out"}, a.err)
			rejected++
		}
	}
	assert.Equal(t, 30, rejected)
	assert.Equal(t, won, s.log(1))
	s.await(queues[0], serial.Stats{})
}

func TestTasksThatArriveDuringAWriteRunOnceAfterIt(t *testing.T) {
	t.Parallel()
	s := newSite(t, serial.Options{}, "a")
	q, toRedis, _ := s.openProxied()
	first := s.start(s.open(), "a", 0)
	acknowledgement := toRedis.HoldNext(":replies:")
	var runs atomic.Int64
	s.work(q, func(ctx context.Context, doc *journal, n int) (int, error) {
		runs.Add(1)
		return appendTask(ctx, doc, n)
	}, serial.WorkOptions{})
	receive(t, acknowledgement.Caught)
	s.submit(s.open(), "a", 1, 2)
	acknowledgement.Release()
	assert.Equal(t, answer{result: 1}, receive(t, first))
	assert.Equal(t, answer{result: 4}, receive(t, s.start(s.open(), "a", 3)))
	assert.EqualValues(t, 4, runs.Load())
}

func TestUnknownFieldsSurviveAndEachChangeRaisesTheVersion(t *testing.T) {
	t.Parallel()
	s := newSite(t, serial.Options{})
	_, err := s.coll.InsertOne(s.ctx, bson.M{"_id": "a", "other": "kept"})
	require.NoError(t, err)
	q := s.open()
	s.submit(q, "a", 1, 2, 3)
	var interfere sync.Once
	s.work(q, func(ctx context.Context, doc *journal, n int) (int, error) {
		interfere.Do(func() { // another program, between the worker's read and its write
			_, err := s.coll.UpdateByID(ctx, "a", bson.M{"$push": bson.M{"log": 0}})
			assert.NoError(t, err)
		})
		return appendTask(ctx, doc, n)
	}, serial.WorkOptions{})
	s.await(q, serial.Stats{})
	assert.Equal(t, []int{0, 1, 2, 3}, s.log("a"))
	raw, err := s.coll.FindOne(s.ctx, bson.M{}).Raw()
	require.NoError(t, err)
	assert.Equal(t, "kept", raw.Lookup("other").StringValue())
	assert.EqualValues(t, 3, raw.Lookup("_turnlock", "version").AsInt64())
}

func TestAStuckDocumentHoldsUpNoOtherInItsPartition(t *testing.T) {
	t.Parallel()
	s := newSite(t, serial.Options{Partitions: 1}, "stuck", "free")
	q := s.open()
	s.submit(q, "stuck", -1, 1)
	proceed := make(chan struct{})
	s.work(q, func(ctx context.Context, doc *journal, n int) (int, error) {
		if n < 0 {
			<-proceed
		}
		return appendTask(ctx, doc, n)
	}, serial.WorkOptions{})
	for n := range 3 {
		assert.Equal(t, answer{result: n + 1}, receive(t, s.start(q, "free", n)))
	}
	close(proceed)
	s.await(q, serial.Stats{})
	assert.Equal(t, []int{-1, 1}, s.log("stuck"))
}

func TestWorkersShareThePartitions(t *testing.T) {
	t.Parallel()
	ids := []any{0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11}
	s := newSite(t, serial.Options{Partitions: 4}, ids...)
	q := s.open()
	hire := func(name int) func() {
		return s.work(s.open(), func(context.Context, *journal, int) (int, error) { return name, nil }, serial.WorkOptions{})
	}
	awaitWorkers := func(want ...int) {
		require.EventuallyWithT(t, func(t *assert.CollectT) {
			var names []int
			for _, id := range ids {
				name, err := q.Do(s.ctx, id, 0)
				require.NoError(t, err)
				names = append(names, name)
			}
			slices.Sort(names)
			require.Equal(t, want, slices.Compact(names))
		}, patience, 50*time.Millisecond)
	}
	stopFirst := hire(1)
	awaitWorkers(1)
	hire(2)
	awaitWorkers(1, 2)
	stopFirst()
	awaitWorkers(2)
}

func TestAFullQueueRefusesAndTrimsNothing(t *testing.T) {
	t.Parallel()
	s := newSite(t, serial.Options{Backlog: 10}, "a")
	q := s.open()
	var mu sync.Mutex
	var accepted []int
	var sending sync.WaitGroup
	for n := range 40 {
		sending.Go(func() {
			err := q.Submit(s.ctx, "a", n)
			mu.Lock()
			defer mu.Unlock()
			if err == nil {
				accepted = append(accepted, n)
			} else {
				assert.ErrorIs(t, err, serial.ErrFull)
			}
		})
	}
	sending.Wait()
	require.Len(t, accepted, 10)
	assert.ErrorIs(t, s.open().Submit(s.ctx, "a", 40), serial.ErrFull)
	s.work(q, appendTask, serial.WorkOptions{})
	s.await(q, serial.Stats{})
	assert.ElementsMatch(t, accepted, s.log("a"))
	assert.NoError(t, q.Submit(s.ctx, "a", 0))
}

func TestAFailingTaskIsRetriedInPlaceAndThenKeptAsADeadLetter(t *testing.T) {
	t.Parallel()
	s := newSite(t, serial.Options{}, "a")
	q := s.open()
	const flaky, failing, panicking = 2, 3, 4
	var runs [6]atomic.Int64
	var mended atomic.Bool
	s.submit(q, "a", 1, flaky, failing)
	s.work(q, func(ctx context.Context, doc *journal, n int) (int, error) {
		length, _ := appendTask(ctx, doc, n)
		switch run := runs[n].Add(1); {
		case n == flaky && run < 3, n == failing && !mended.Load():
			return 0, errors.New("boom")
		case n == panicking:
			panic("ouch")
		}
		return length, nil
	}, serial.WorkOptions{Attempts: 3})

	_, err := q.Do(s.ctx, "a", panicking)
	assert.ErrorIs(t, err, serial.ErrFailed)
	assert.ErrorContains(t, err, "ouch")
	s.submit(q, "a", 5)
	s.await(q, serial.Stats{Dead: 2})
	assert.Equal(t, []int{1, flaky, 5}, s.log("a"))
	assert.EqualValues(t, 3, runs[failing].Load())

	letters := s.deadLetters(q)
	require.Len(t, letters, 2)
	assert.Equal(t, serial.DeadLetter[int]{ID: letters[0].ID, Key: `"a"`, Task: failing, Reason: "boom"}, letters[0])
	mended.Store(true)
	for range 2 {
		require.NoError(t, q.Requeue(s.ctx, letters[0].ID))
		require.NoError(t, q.Discard(s.ctx, letters[1].ID))
	}
	s.await(q, serial.Stats{})
	assert.Equal(t, []int{1, flaky, 5, failing}, s.log("a"))
}

func TestATaskThatTheServerRefusesFailsAlone(t *testing.T) {
	t.Parallel()
	s := newSite(t, serial.Options{}, "a")
	_, err := s.coll.InsertOne(s.ctx, bson.M{"_id": "invalid already", "log": bson.A{13}})
	require.NoError(t, err)
	rule := bson.D{{Key: "collMod", Value: s.name}, {Key: "validator", Value: bson.M{"log": bson.M{"$ne": 13}}}}
	require.NoError(t, s.coll.Database().RunCommand(s.ctx, rule).Err())
	q := s.open()
	s.submit(q, "a", 10, 11, 12, 13, 14, 15)
	s.submit(q, "invalid already", 1)
	s.work(q, appendTask, serial.WorkOptions{Attempts: 2})
	s.await(q, serial.Stats{Dead: 2})
	assert.Equal(t, []int{10, 11, 12, 14, 15}, s.log("a"))
	for _, letter := range s.deadLetters(q) {
		assert.Contains(t, letter.Reason, "validation")
	}
}

func TestAMissingDocumentIsNeverCreated(t *testing.T) {
	t.Parallel()
	s := newSite(t, serial.Options{})
	caseless := options.CreateCollection().SetCollation(&options.Collation{Locale: "en", Strength: 2})
	require.NoError(t, s.coll.Database().CreateCollection(s.ctx, s.name, caseless))
	_, err := s.coll.InsertOne(s.ctx, bson.M{"_id": "a"})
	require.NoError(t, err)
	q := s.open()
	s.work(q, appendTask, serial.WorkOptions{})

	_, err = q.Do(s.ctx, "nobody", 1)
	assert.ErrorIs(t, err, turnlock.ErrNotFound)
	s.await(q, serial.Stats{})
	s.submit(q, "nobody", 2) // nobody would hear of this one
	s.await(q, serial.Stats{Dead: 1})
	_, err = q.Do(s.ctx, "A", 3) // it would reach "a" through another partition
	assert.ErrorContains(t, err, "give the id as it is stored")

	count, err := s.coll.CountDocuments(s.ctx, bson.M{})
	require.NoError(t, err)
	assert.EqualValues(t, 1, count)
	assert.Empty(t, s.log("a"))
}

func TestSizesPastTheLimitsChangeNothing(t *testing.T) {
	t.Parallel()
	s := newSite(t, serial.Options{}, "a")
	q, err := serial.New[string, string](s.ctx, s.client(s.redis.Addr), s.docs(s.coll), s.name, serial.Options{})
	require.NoError(t, err)
	assert.ErrorIs(t, q.Submit(s.ctx, "a", strings.Repeat("x", serial.MaxTask)), turnlock.ErrInvalid)
	assert.ErrorIs(t, q.Submit(s.ctx, strings.Repeat("x", 2000), ""), turnlock.ErrInvalid)

	ctx, stop := context.WithCancel(s.ctx)
	done := make(chan error)
	go func() {
		done <- serial.Work(ctx, q, func(_ context.Context, doc *journal, text string) (string, error) {
			doc.Log = append(doc.Log, len(text))
			return text, nil
		}, serial.WorkOptions{Attempts: 1, Logger: quiet})
	}()
	large := strings.Repeat("x", serial.MaxTask-100)
	require.NoError(t, q.Submit(s.ctx, "a", large)) // its result isn't kept
	_, err = q.Do(s.ctx, "a", large)
	assert.ErrorIs(t, err, serial.ErrFailed)
	assert.ErrorContains(t, err, "the limit is 4096")
	assert.Equal(t, []int{len(large)}, s.log("a"))
	stop()
	assert.NoError(t, receive(t, done))
}

func TestBadSettingsAreRefused(t *testing.T) {
	t.Parallel()
	s := newSite(t, serial.Options{})
	q, client := s.open(), s.client(s.redis.Addr)
	open := func(name string, opts serial.Options) error {
		_, err := serial.New[int, int](s.ctx, client, s.docs(s.coll), name, opts)
		return err
	}
	for _, name := range []string{"", "a.b", "{a}", "$a", "a b", strings.Repeat("a", 65)} {
		assert.ErrorIs(t, open(name, serial.Options{}), turnlock.ErrInvalid, name)
	}
	for _, opts := range []serial.Options{{Partitions: -1}, {Partitions: 257}, {Backlog: -1}, {Redis: redisstore.Options{Prefix: "{x}"}}} {
		assert.ErrorIs(t, open("a", opts), turnlock.ErrInvalid, "%+v", opts)
	}
	assert.ErrorContains(t, open(s.name, serial.Options{Partitions: 3}), "made with 16 partitions, not 3")
	for _, opts := range []serial.WorkOptions{{Attempts: -1}, {Parallel: -1}, {Timeout: 30}, {TTL: 30}} {
		assert.ErrorIs(t, serial.Work(s.ctx, q, appendTask, opts), turnlock.ErrInvalid, "%+v", opts)
	}
	assert.ErrorIs(t, q.Discard(s.ctx, "-"), turnlock.ErrInvalid)

	client = s.client(testserver.Start(t, testserver.Redis("--maxmemory-policy", "allkeys-lru")).Addr)
	assert.ErrorIs(t, open("a", serial.Options{}), turnlock.ErrUnsafe)
}

// Otherwise the workers of each would apply the other's tasks to their own documents.
func TestAQueueBelongsToOneCollection(t *testing.T) {
	t.Parallel()
	s := newSite(t, serial.Options{})
	s.open()
	db := s.coll.Database()
	for _, other := range []*mongo.Collection{db.Collection("other"), db.Client().Database("staging").Collection(s.name)} {
		_, err := serial.New[int, int](s.ctx, s.client(s.redis.Addr), s.docs(other), s.name, s.opts)
		assert.ErrorIs(t, err, turnlock.ErrRefused)
		assert.ErrorContains(t, err, db.Name()+"."+s.name)
	}
}

func TestANewerFormatIsRefused(t *testing.T) {
	t.Parallel()
	s := newSite(t, serial.Options{})
	newer := bson.M{"queue": bson.M{s.name: bson.M{"stamp": 1, "at": []byte{2}}}}
	_, err := s.coll.InsertOne(s.ctx, bson.M{"_id": "a", "_turnlock": newer})
	require.NoError(t, err)
	q := s.open()
	s.submit(q, "a", 1)
	assert.ErrorContains(t, serial.Work(s.ctx, q, appendTask, serial.WorkOptions{}), "upgrade Turnlock")
	s.await(q, serial.Stats{Pending: 1})

	require.NoError(t, s.client(s.redis.Addr).HSet(s.ctx, "turnlock:{serial:"+s.name+"}:meta", "format", 2).Err())
	assert.ErrorIs(t, q.Submit(s.ctx, "a", 1), turnlock.ErrRefused)
	assert.ErrorIs(t, q.Discard(s.ctx, "1-1"), turnlock.ErrRefused)
	assert.ErrorIs(t, serial.Work(s.ctx, q, appendTask, serial.WorkOptions{}), turnlock.ErrRefused)
}
