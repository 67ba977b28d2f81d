package mongodoc

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/turnlock/turnlock"
	"github.com/turnlock/turnlock/internal/faultproxy"
	"github.com/turnlock/turnlock/internal/testserver"
)

// locksOf returns one more process's locks on a collection.
func locksOf(t testing.TB, c *Collection) *Locks {
	t.Helper()
	locks, err := c.Locks(t.Context(), turnlock.Config{})
	require.NoError(t, err)
	t.Cleanup(func() { _ = locks.Close() })
	return locks
}

func lockDoc(t testing.TB, locks *Locks, id any, opts ...turnlock.Option) *Lease {
	t.Helper()
	lease, err := locks.Lock(t.Context(), id, opts...)
	require.NoError(t, err)
	return lease
}

// queueFor returns once a new caller waits in the document, and gives its result later.
func queueFor(t *testing.T, locks *Locks, id any) <-chan error {
	waiting, done := make(chan struct{}, 1), make(chan error, 1)
	go func() {
		done <- locks.WithLock(t.Context(), id, func(context.Context, *Lease) error { return nil }, turnlock.OnWait(func(turnlock.Position) {
			select {
			case waiting <- struct{}{}:
			default:
			}
		}))
	}()
	select {
	case <-waiting:
	case err := <-done:
		require.FailNow(t, "it didn't wait", "%v", err)
	}
	return done
}

// deaf returns a lease whose holder goes on believing in it, as a paused one's write in flight
// does: its client hears nothing more, and its own writes reach the server.
func deaf(t *testing.T, c *Collection, id any, opts ...turnlock.Option) *Lease {
	far, proxy := proxied(t, c)
	lease := lockDoc(t, locksOf(t, far), id, append(opts, turnlock.TTL(time.Hour))...)
	proxy.Cut()
	t.Cleanup(func() { _ = proxy.Heal() })
	lease.c = c
	return lease
}

// expireLocks ends the time of every entry, on the server.
func expireLocks(t *testing.T, c *Collection, id any) {
	_, err := c.coll.UpdateByID(t.Context(), id, doc("$set", doc(c.book("lock.e.$[].x"), 1)))
	require.NoError(t, err)
}

func TestLockingNeverCreatesADocument(t *testing.T) {
	t.Parallel()
	c := newCollection(t, doc("_id", 0), doc("_id", 2), doc("_id", 4), doc("_id", 6))
	locks := locksOf(t, c)
	together(24, func(i int) { // alone and in batches
		lease, err := locks.TryRLock(t.Context(), i%8)
		if i%2 == 1 {
			assert.ErrorIs(t, err, turnlock.ErrNotFound)
			assert.NotErrorIs(t, err, turnlock.ErrBusy)
		} else if assert.NoError(t, err) {
			assert.NoError(t, lease.Unlock(t.Context()))
		}
	})
	_, err := locks.Inspect(t.Context(), 1)
	assert.ErrorIs(t, err, turnlock.ErrNotFound)
	count, err := c.coll.CountDocuments(t.Context(), bson.D{})
	require.NoError(t, err)
	assert.EqualValues(t, 4, count)
}

func TestEveryKindOfIDHasOneLock(t *testing.T) {
	t.Parallel()
	c := newCollection(t)
	locks, other := locksOf(t, c), locksOf(t, c)
	oid := bson.NewObjectID()
	spellings := [][2]any{{int32(1), 1.0}, {"1", "1"}, {"$a:b", "$a:b"}, {oid, oid}, {doc("a", 1), doc("a", int64(1))}, {nil, nil}, {[]byte{1}, []byte{1}}, {1.5, 1.5}}
	for _, ids := range spellings {
		_, err := c.coll.InsertOne(t.Context(), doc("_id", ids[0]))
		require.NoError(t, err)
	}
	together(len(spellings), func(i int) {
		lease, err := locks.Lock(t.Context(), spellings[i][0])
		if !assert.NoError(t, err) {
			return
		}
		for _, rival := range []*Locks{locks, other} {
			_, err := rival.TryLock(t.Context(), spellings[i][1])
			assert.ErrorIs(t, err, turnlock.ErrBusy)
		}
		assert.NoError(t, lease.Modify(t.Context(), doc("$set", doc("n", 1))))
		assert.NoError(t, lease.Unlock(t.Context()))
	})
}

func TestAnIDThatMatchesOnlyByCollationIsRefused(t *testing.T) {
	t.Parallel()
	c := newCollection(t)
	caseless := options.CreateCollection().SetCollation(&options.Collation{Locale: "en", Strength: 2})
	require.NoError(t, c.coll.Database().CreateCollection(t.Context(), c.coll.Name(), caseless))
	_, err := c.coll.InsertOne(t.Context(), doc("_id", "a"))
	require.NoError(t, err)
	locks := locksOf(t, c)
	held := lockDoc(t, locks, "a")
	_, err = locks.Lock(t.Context(), "A")
	assert.ErrorIs(t, err, turnlock.ErrInvalid)
	state, err := locks.Inspect(t.Context(), "a")
	require.NoError(t, err)
	assert.Empty(t, state.Waiters)
	assert.NoError(t, held.Unlock(t.Context()))
}

func TestLockTrafficLeavesDataAndVersionAlone(t *testing.T) {
	t.Parallel()
	c := newCollection(t, bson.M{"_id": "a", "name": "x"})
	_, before, err := Get[bson.M](t.Context(), c, "a")
	require.NoError(t, err)
	lease := lockDoc(t, locksOf(t, c), "a")
	_, during, err := Get[bson.M](t.Context(), c, "a") // a dirty read, which doesn't wait
	require.NoError(t, err)
	assert.Equal(t, before, during)

	require.NoError(t, lease.Modify(t.Context(), doc("$inc", doc("n", 1))))
	_, err = Replace(t.Context(), c, "a", before, bson.M{"name": "y"})
	assert.ErrorIs(t, err, turnlock.ErrConflict)
	_, _, err = Update(t.Context(), c, "a", func(m *bson.M) error { (*m)["name"] = "z"; return nil })
	require.NoError(t, err)
	assert.NoError(t, lease.Modify(t.Context(), doc("$inc", doc("n", 1))), "an update kept the lock")
	assert.NoError(t, lease.Unlock(t.Context()))
}

func TestWritersOfSeveralProcessesLoseNoCount(t *testing.T) {
	t.Parallel()
	ids := []any{0, 1, 2, 3, 4, 5, 6, 7}
	c := newCollection(t)
	for _, id := range ids {
		_, err := c.coll.InsertOne(t.Context(), doc("_id", id))
		require.NoError(t, err)
	}
	processes := []*Locks{locksOf(t, c), locksOf(t, c)}
	together(4*len(ids), func(i int) {
		for range 3 {
			assert.NoError(t, processes[i%2].WithLock(t.Context(), i/4, func(ctx context.Context, l *Lease) error {
				return l.Modify(ctx, doc("$set", doc("n", storedInt(t, c, i/4, "n")+1)))
			}))
		}
	})
	for _, id := range ids {
		assert.EqualValues(t, 12, storedInt(t, c, id, "n"))
	}
}

func TestTheServerRefusesAStaleHolder(t *testing.T) {
	t.Parallel()
	for name, lose := range map[string]func(*testing.T, *Collection){
		"a reader has been granted": func(t *testing.T, c *Collection) {
			expireLocks(t, c, "a")
			lockDoc(t, locksOf(t, c), "a", turnlock.Shared())
		},
		"another program replaced the document": func(t *testing.T, c *Collection) {
			_, err := c.coll.ReplaceOne(t.Context(), doc("_id", "a"), bson.D{})
			require.NoError(t, err)
		},
		"a late copy of its join took its place": func(t *testing.T, c *Collection) {
			_, err := c.coll.UpdateByID(t.Context(), "a", doc("$inc", doc(c.book("lock.e.0.t"), 1)))
			require.NoError(t, err)
		},
		"another has its token, after the store lost data": func(t *testing.T, c *Collection) {
			_, err := c.coll.UpdateByID(t.Context(), "a", doc("$set", doc(c.book("lock.e.0.i"), "another")))
			require.NoError(t, err)
		},
		"it was downgraded after the write left": func(t *testing.T, c *Collection) {
			_, err := c.coll.UpdateByID(t.Context(), "a", doc("$set", doc(c.book("lock.e.0.w"), 1)))
			require.NoError(t, err)
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c := newCollection(t, doc("_id", "a"))
			stale := deaf(t, c, "a")
			lose(t, c)
			require.NoError(t, stale.Err())
			assert.ErrorIs(t, stale.Modify(t.Context(), doc("$set", doc("n", 1))), turnlock.ErrLost)
			assert.ErrorIs(t, stale.Delete(t.Context()), turnlock.ErrLost)
			assert.Zero(t, storedInt(t, c, "a", "n"))
		})
	}
}

func TestAWritersLateWriteIsRefusedOnceTheNextOfItsProcessIsIn(t *testing.T) {
	t.Parallel()
	c := newCollection(t, doc("_id", "a"))
	far, proxy := proxied(t, c)
	locks := locksOf(t, far)
	var late *faultproxy.Held // the write of the writer before
	together(6, func(int) {
		assert.NoError(t, locks.WithLock(t.Context(), "a", func(ctx context.Context, l *Lease) error {
			if late != nil {
				late.Release()
				<-late.Answered
			}
			ctx, giveUp := context.WithCancel(ctx)
			held := proxy.HoldNext("overdue")
			go func() { <-held.Caught; giveUp() }()
			assert.ErrorIs(t, l.Modify(ctx, doc("$inc", doc("overdue", 1))), turnlock.ErrUnknownOutcome)
			late = held
			return nil
		}))
	})
	assert.Zero(t, storedInt(t, c, "a", "overdue"))
}

func TestDeletingEndsTheWaitsAndIsNoLoss(t *testing.T) {
	t.Parallel()
	c := newCollection(t, doc("_id", "a"), doc("_id", "b"), doc("_id", "c"))
	locks := locksOf(t, c)
	lease := lockDoc(t, locks, "a")
	waiters := []<-chan error{queueFor(t, locks, "a"), queueFor(t, locksOf(t, c), "a")}
	require.NoError(t, lease.Delete(t.Context()))
	for _, waiter := range waiters {
		assert.ErrorIs(t, <-waiter, turnlock.ErrNotFound)
	}
	assert.ErrorIs(t, lease.Modify(t.Context(), doc("$set", doc("n", 1))), turnlock.ErrNotFound)
	assert.NoError(t, lease.Unlock(t.Context()))

	assert.NoError(t, locks.WithLock(t.Context(), "b", func(ctx context.Context, l *Lease) error {
		return transactor(t, c, TxOptions{}).Run(ctx, l.Delete)
	}))
	assert.ErrorIs(t, locks.WithLock(t.Context(), "c", func(ctx context.Context, _ *Lease) error {
		_, err := c.coll.DeleteOne(ctx, doc("_id", "c")) // not through the lease
		return err
	}), turnlock.ErrLost)
	count, err := c.coll.CountDocuments(t.Context(), bson.D{})
	require.NoError(t, err)
	assert.Zero(t, count)
}

func TestAStaleGuardStopsItsTransaction(t *testing.T) {
	t.Parallel()
	for _, afterSnapshot := range []bool{false, true} {
		c := newCollection(t, doc("_id", "category"), doc("_id", "contact"))
		stale := deaf(t, c, "category", turnlock.Shared())
		overtaken := false
		overtake := func() {
			if !overtaken {
				overtaken = true
				expireLocks(t, c, "category")
				lockDoc(t, locksOf(t, c), "category")
			}
		}
		if !afterSnapshot {
			overtake()
		}
		err := transactor(t, c, TxOptions{}).Run(t.Context(), func(ctx context.Context) error {
			require.NoError(t, raiseN(ctx, c, "contact"))
			overtake()           // the snapshot may still show the lease
			_ = stale.Guard(ctx) // even if its error is ignored
			return nil
		})
		assert.ErrorIs(t, err, turnlock.ErrLost)
		assert.Zero(t, storedInt(t, c, "contact", "n"))
	}
}

func TestNobodyIsGrantedWhileAGuardedTransactionIsOpen(t *testing.T) {
	t.Parallel()
	c := newCollection(t, doc("_id", "category"), doc("_id", "contact"))
	reader := deaf(t, c, "category", turnlock.Shared())
	expireLocks(t, c, "category")
	far, proxy := proxied(t, c)
	writer, seen := locksOf(t, far), make(chan int64, 1)
	require.NoError(t, transactor(t, c, TxOptions{}).Run(t.Context(), func(ctx context.Context) error {
		require.NoError(t, reader.Guard(ctx))
		asked := proxy.NextRequest("findAndModify")
		go func() {
			assert.NoError(t, writer.WithLock(t.Context(), "category", func(context.Context, *Lease) error {
				seen <- storedInt(t, c, "contact", "n")
				return nil
			}))
			close(seen)
		}()
		<-asked
		select {
		case <-seen:
			return errors.New("the writer was granted")
		case <-proxy.NextRequest("findAndModify"): // its first call has timed out
		}
		return raiseN(ctx, c, "contact")
	}))
	assert.EqualValues(t, 1, <-seen)
	<-seen
}

func TestADocumentInATransactionCostsNoOtherItsLease(t *testing.T) {
	t.Parallel()
	c := newCollection(t)
	locks := locksOf(t, c)
	const ttl = 3 * time.Second
	var leases []*Lease
	for id := range 12 {
		_, err := c.coll.InsertOne(t.Context(), doc("_id", id))
		require.NoError(t, err)
		leases = append(leases, lockDoc(t, locks, id, turnlock.TTL(ttl)))
	}
	require.NoError(t, transactor(t, c, TxOptions{}).Run(t.Context(), func(ctx context.Context) error {
		if err := raiseN(ctx, c, 0); err != nil {
			return err
		}
		<-leases[0].Context().Done()
		time.Sleep(ttl / 3) // the others' first leases are over too
		return nil
	}))
	for _, lease := range leases[1:] {
		assert.NoError(t, lease.Unlock(t.Context()))
	}
}

func TestMisusedDocumentLocksAreRefused(t *testing.T) {
	t.Parallel()
	c := newCollection(t, doc("_id", "a"))
	_, err := c.Locks(t.Context(), turnlock.Config{Namespace: "x"})
	assert.ErrorIs(t, err, turnlock.ErrInvalid)
	locks, set := locksOf(t, c), doc("$set", doc("n", 1))
	assert.ErrorIs(t, transactor(t, c, TxOptions{}).Run(t.Context(), func(ctx context.Context) error {
		_, err := locks.Lock(ctx, "a")
		return err
	}), turnlock.ErrInvalid)

	lease := lockDoc(t, locks, "a")
	assert.ErrorIs(t, lease.Guard(t.Context()), turnlock.ErrInvalid)
	assert.ErrorIs(t, lease.Modify(t.Context(), doc("$unset", doc(c.field, 1))), turnlock.ErrInvalid)
	_, err = locks.Lock(lease.Context(), "a")
	assert.ErrorIs(t, err, turnlock.ErrAlreadyHeld)
	require.NoError(t, lease.Downgrade(t.Context()))
	assert.ErrorIs(t, lease.Modify(t.Context(), set), turnlock.ErrInvalid)
	assert.ErrorIs(t, lease.Delete(t.Context()), turnlock.ErrInvalid)
	require.NoError(t, lease.Unlock(t.Context()))
	assert.ErrorIs(t, lease.Modify(t.Context(), set), turnlock.ErrReleased)
}

func TestRevokingADocumentsLockStopsItsHolder(t *testing.T) {
	t.Parallel()
	coll := connect(t, testserver.Shared(t, testserver.Mongo()).URL).Database(testserver.MongoDatabase).Collection(t.Name())
	id := bson.NewObjectID()
	_, err := coll.InsertOne(t.Context(), doc("_id", id))
	require.NoError(t, err)
	c := wrap(t, coll, Config{Field: "meta", VersionField: "__v"})
	lease := lockDoc(t, locksOf(t, c), id, turnlock.Owner("holder"))
	require.NoError(t, lease.Modify(t.Context(), doc("$set", doc("n", 1))))
	assert.EqualValues(t, 1, storedInt(t, c, id, "__v"))

	holders, err := locksOf(t, c).Revoke(t.Context(), id)
	require.NoError(t, err)
	require.Len(t, holders, 1)
	assert.Equal(t, "holder", holders[0].Owner)
	<-lease.Context().Done()
	assert.ErrorIs(t, lease.Delete(t.Context()), turnlock.ErrRevoked)
}
