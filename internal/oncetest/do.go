package oncetest

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/turnlock/turnlock"
	"github.com/turnlock/turnlock/once"
)

var shortLease = once.Lease(turnlock.TTL(lease))

func racingCopiesRunOnce(r *rig) {
	clients := []*turnlock.Client{r.client(), r.client(), r.client(), r.client()}
	var calls []<-chan answer
	for i := range 200 {
		calls = append(calls, r.start(clients[i%len(clients)], returns(fmt.Sprint("copy ", i))))
	}
	seen := map[answer]int{}
	var winner string
	for _, call := range calls {
		a := <-call
		seen[a]++
		winner = a.Value
	}
	require.Equal(r, map[answer]int{fresh(winner): 1, replayed(winner): 199}, seen)
	require.EqualValues(r, 1, r.runs.Load())
}

// The retention is shorter than the run too, so only renewals keep the key's mark alive.
func longHandlerRunsOnce(r *rig) {
	other := r.client()
	end := r.hold(r.client(), returns("first"), shortLease, once.Retain(lease))
	var waiters []<-chan answer
	for range 6 {
		waiters = append(waiters, r.start(other, returns("second"), once.Rerun()))
		time.Sleep(lease / 2)
		require.ErrorIs(r, r.do(other, returns("third"), once.Rerun(), once.NoWait()).err, once.ErrInProgress)
		require.Equal(r, once.Running, r.state(other))
	}
	require.Equal(r, fresh("first"), end())
	for _, waiter := range waiters {
		require.Equal(r, replayed("first"), <-waiter)
	}
	require.EqualValues(r, 1, r.runs.Load())
}

func scopesAreSeparate(r *rig) {
	client := r.client()
	keys := [][2]string{
		{once.Scope("pay", "ann"), "k"}, {once.Scope("pay", "bob"), "k"}, {once.Scope("refund", "ann"), "k"},
		{"a:b", "c"}, {"a", "b:c"}, {"a/b", "c"}, {"a", "b/c"}, {"a%2Fb", "c"}, {"a", "B/c"},
		{once.Scope("x:y", "z"), "k"}, {once.Scope("x", "y:z"), "k"}, {once.Scope("x", "y", "z"), "k"},
		{"$lock", "$$NOW"}, {"{a}", "'\"\\\x00é*"}, {"long", strings.Repeat("k", 1000)},
	}
	for _, again := range []bool{false, true} {
		for i, k := range keys {
			result, err := once.Do(r.ctx, client, k[0], k[1], returns(fmt.Sprint(i, again)))
			require.NoError(r, err)
			require.Equal(r, once.Result[string]{Value: fmt.Sprint(i, false), Replayed: again, Stored: true}, result, "%q", k)
		}
	}
}

func otherPayloadIsAMismatch(r *rig) {
	clients := []*turnlock.Client{r.client(), r.client()}
	expect := func(state once.State) {
		for _, client := range clients {
			for _, opts := range [][]once.Option{{once.Payload([]byte("$6"))}, {once.Payload([]byte("$6")), once.NoWait()}, {}} {
				var mismatch *once.MismatchError
				require.ErrorAs(r, r.do(client, returns("second"), opts...).err, &mismatch)
				require.Equal(r, state, mismatch.State)
			}
		}
	}
	end := r.hold(clients[0], returns("first"), once.Payload([]byte("$5")))
	expect(once.Running)
	require.Equal(r, fresh("first"), end())
	expect(once.Done)
	require.Equal(r, replayed("first"), r.do(clients[1], returns("second"), once.Payload([]byte("$5"))))
}

func largeResultStillCounts(r *rig) {
	client := r.client()
	largest := strings.Repeat("\xff\x00", once.MaxResult/2)
	require.True(r, fresh(largest) == r.do(client, returns(largest)))
	require.True(r, replayed(largest) == r.do(client, returns("")))
	require.NoError(r, once.Forget(r.ctx, client, "scope", "key"))

	require.True(r, answer{Result: once.Result[string]{Value: largest + "x"}} == r.do(client, returns(largest+"x")))
	again := r.do(r.client(), returns(""), once.Rerun())
	require.ErrorIs(r, again.err, once.ErrNoResult)
	require.True(r, again.Replayed)
	require.EqualValues(r, 2, r.runs.Load())
}

var errDeclined = errors.New("declined")

func fails(context.Context, once.Attempt) (string, error) { return "", errDeclined }

func errorPassesTheKeyOn(r *rig) {
	end := r.hold(r.client(), fails)
	waiter := r.queue(r.client(), returns("second"))
	require.Equal(r, answer{err: errDeclined}, end())
	require.Equal(r, fresh("second"), <-waiter)
}

// The function reports a plain error, as one does whose context is cancelled.
func lostLeaseIsNotRunAgain(r *rig) {
	l, other := &link{Store: r.store()}, r.client()
	end := r.hold(r.clientOn(l), func(ctx context.Context, _ once.Attempt) (string, error) {
		<-ctx.Done()
		l.cut.Store(false)
		return "", ctx.Err()
	}, shortLease)
	waiter := r.queue(other, returns("second"))
	l.cut.Store(true)
	lost := end().err
	require.ErrorIs(r, lost, once.ErrUnknownOutcome)
	require.ErrorIs(r, lost, turnlock.ErrLost)

	var abandoned *once.AbandonedError
	require.ErrorAs(r, (<-waiter).err, &abandoned)
	require.Equal(r, other.Owner(), abandoned.Owner)
	require.ErrorIs(r, r.do(other, returns("third")).err, once.ErrUnknownOutcome)
	require.Equal(r, once.Abandoned, r.state(other))
	require.EqualValues(r, 1, r.runs.Load())

	require.NoError(r, once.Forget(r.ctx, other, "scope", "key"))
	require.Equal(r, fresh("fourth"), r.do(other, returns("fourth")))
}

func lateRunnerCannotOverwrite(r *rig) {
	l, other := &link{Store: r.store()}, r.client()
	var first, second once.Attempt
	end := r.hold(r.clientOn(l), func(_ context.Context, a once.Attempt) (string, error) { first = a; return "late", nil }, shortLease)
	l.cut.Store(true)
	rerun := r.do(other, func(_ context.Context, a once.Attempt) (string, error) { second = a; return "rerun", nil }, once.Rerun())
	require.Equal(r, fresh("rerun"), rerun)

	l.cut.Store(false)
	late := end()
	require.ErrorIs(r, late.err, once.ErrNotSaved)
	require.Equal(r, once.Result[string]{Value: "late"}, late.Result)
	require.Equal(r, replayed("rerun"), r.do(other, returns("")))
	require.Equal(r, []int{1, 2}, []int{first.Number, second.Number})
	require.Greater(r, second.Token(), first.Token())
	require.Equal(r, first.Key("charge"), second.Key("charge"))
}

func promotedWaiterLeavesATrace(r *rig) {
	l, other := &link{Store: r.store()}, r.client()
	end := r.hold(other, fails)
	waiter := r.queue(r.clientOn(l), func(context.Context, once.Attempt) (string, error) {
		l.cut.Store(true)
		return "second", nil
	}, shortLease)
	end()
	require.ErrorIs(r, (<-waiter).err, once.ErrNotSaved)
	require.ErrorIs(r, r.do(other, returns("third")).err, once.ErrUnknownOutcome)
	require.EqualValues(r, 2, r.runs.Load())
}

func lostRepliesAreHarmless(r *rig) {
	client := r.clientOn(&link{Store: r.store(), lossy: true})
	require.Equal(r, answer{err: errDeclined}, r.do(client, fails))
	require.Equal(r, fresh("first"), r.do(client, returns("first")))
	require.Equal(r, replayed("first"), r.do(client, returns("second")))
	require.EqualValues(r, 2, r.runs.Load())
}

// fleeting excuses the error of a result that expired before a resend could confirm it.
func fleeting(err error) error {
	if errors.Is(err, once.ErrNotSaved) {
		return nil
	}
	return err
}

func retentionEnds(r *rig) {
	client := r.client()
	require.NoError(r, fleeting(r.do(client, returns("first"), once.Retain(time.Millisecond)).err))
	require.Eventually(r, func() bool {
		_, err := once.Inspect(r.ctx, client, "scope", "key")
		return errors.Is(err, turnlock.ErrNotFound)
	}, patience, 20*time.Millisecond)
	require.Equal(r, fresh("second"), r.do(client, returns("second"), once.Payload([]byte("other"))))
	status, err := once.Inspect(r.ctx, client, "scope", "key")
	require.NoError(r, err)
	require.InDelta(r, once.DefaultRetention, status.TimeLeft, float64(patience))
}
