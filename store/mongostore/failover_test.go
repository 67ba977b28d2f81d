//go:build unix

package mongostore_test

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.mongodb.org/mongo-driver/v2/bson"
	"golang.org/x/sync/errgroup"

	"github.com/turnlock/turnlock"
	"github.com/turnlock/turnlock/internal/testserver"
	"github.com/turnlock/turnlock/store"
	"github.com/turnlock/turnlock/store/mongostore"
)

var quickElections = testserver.MongoOptions{ElectionTimeout: 3 * time.Second}

// contendThrough has two clients take turns on several names, so that they write in batches,
// before and after each fault. No call may fail, and a lock that is held throughout stays held.
func contendThrough(t *testing.T, url string, faults ...func() error) {
	clients := []*turnlock.Client{clientAt(t, url), clientAt(t, url)}
	held, err := clients[0].Lock(t.Context(), "held")
	require.NoError(t, err)
	var names [8]struct {
		sync.Mutex
		token int64
		turns atomic.Int64
	}
	var enough atomic.Bool
	callers, ctx := errgroup.WithContext(t.Context())
	for i := range 2 * len(names) {
		name := &names[i/2]
		turn := func(_ context.Context, l *turnlock.Lease) error {
			if !name.TryLock() {
				return errors.New("two holders")
			}
			defer name.Unlock()
			if l.Token() <= name.token {
				return fmt.Errorf("token %d came after %d", l.Token(), name.token)
			}
			name.token = l.Token()
			name.turns.Add(1)
			time.Sleep(20 * time.Millisecond)
			return nil
		}
		callers.Go(func() (err error) {
			for err == nil && !enough.Load() {
				err = clients[i%2].WithLock(ctx, fmt.Sprint("name", i/2), turn, turnlock.TTL(turnlock.DefaultTTL))
			}
			return err
		})
	}
	progress := func() {
		for i := range names {
			for from := names[i].turns.Load(); names[i].turns.Load() < from+3 && ctx.Err() == nil; {
				time.Sleep(5 * time.Millisecond)
			}
		}
	}
	progress()
	for _, fault := range faults {
		err = errors.Join(err, fault())
		progress()
	}
	enough.Store(true)
	require.NoError(t, errors.Join(err, callers.Wait()))
	_, err = clients[1].TryLock(t.Context(), "held")
	require.ErrorIs(t, err, turnlock.ErrBusy)
	require.NoError(t, held.Unlock(t.Context()))
}

func TestLocksHoldThroughStepDownAndKill(t *testing.T) {
	t.Parallel()
	set := start(t, testserver.LaunchMongoSet, quickElections)
	contendThrough(t, set.URL, func() error { return set.StepDown(t.Context()) }, func() error {
		primary, err := set.Primary(t.Context())
		if err == nil {
			primary.Kill()
		}
		return err
	})
}

// The servers and the client have their default settings. The primary falls silent, which
// the driver is slower to notice than a death, and does so just before a renewal.
func TestDefaultLeaseSurvivesAnElection(t *testing.T) {
	t.Parallel()
	set := start(t, testserver.LaunchMongoSet, testserver.MongoOptions{})
	primary, err := set.Primary(t.Context())
	require.NoError(t, err)
	holder, rival := clientAt(t, set.URL), clientAt(t, set.URL)
	lease, err := holder.Lock(t.Context(), "name", turnlock.TTL(turnlock.DefaultTTL))
	require.NoError(t, err)
	time.Sleep(turnlock.DefaultTTL / 4)
	require.NoError(t, primary.Signal(syscall.SIGSTOP))
	stopped := time.Now()

	// Only a new primary can have extended the lease this far.
	require.Eventually(t, func() bool {
		return lease.Err() != nil || lease.TrustedUntil().After(stopped.Add(turnlock.DefaultTTL))
	}, time.Minute, 20*time.Millisecond)
	require.NoError(t, lease.Err())
	_, err = rival.TryLock(t.Context(), "name")
	require.ErrorIs(t, err, turnlock.ErrBusy)
	require.NoError(t, lease.Unlock(t.Context()))
	next, err := rival.Lock(t.Context(), "name")
	require.NoError(t, err)
	require.Greater(t, next.Token(), lease.Token())
}

func TestLeasesAndValuesOutlastTheLossOfThePrimary(t *testing.T) {
	t.Parallel()
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	defer cancel()
	set := start(t, testserver.LaunchMongoSet, quickElections)
	db := connect(t, set.URL)
	s, _ := newStore(ctx, t, db)
	a, b := newClient(t, s), newClient(t, s)
	held, err := a.Lock(ctx, "name")
	require.NoError(t, err)
	claim, _, err := a.Claim(ctx, "name", turnlock.Mark{Retain: time.Hour})
	require.NoError(t, err)

	primary, err := set.Primary(ctx)
	require.NoError(t, err)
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

	hello, err := db.RunCommand(ctx, bson.M{"hello": 1}).Raw()
	require.NoError(t, err)
	for _, server := range set.Members {
		if server != primary && server.Addr != hello.Lookup("me").StringValue() {
			_, err = mongostore.Open(ctx, server.URL)
			require.ErrorIs(t, err, store.ErrUnsafe, "a direct connection to a secondary")
		}
	}
}
