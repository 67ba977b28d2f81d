package storetest

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/turnlock/turnlock"
	"github.com/turnlock/turnlock/store"
)

type dropper func(link, string) <-chan struct{}

var droppers = map[string]dropper{"Silently": link.DropNextReply, "WithTheConnection": link.CloseOnNextReply}

func (e leases) DroppedReplyToAnAcquireMakesOneHold(*testing.T) {
	each(e.env, droppers, func(t *testing.T, e *env, drop dropper) {
		a, wire := e.linked()
		b := e.client()
		e.unlock(e.must(b.Lock(e.ctx, "other"))) // so that the first reply isn't a request for the script
		// Sent again, a writer's join could be busy with itself, and a reader's could enter twice.
		for _, m := range modes {
			dropped := drop(wire, "unanswered")
			l := e.must(a.TryLock(e.ctx, m.name, m.options(turnlock.Owner("unanswered"))...))
			receive(t, dropped)
			state := e.inspect(b, m.name)
			require.Empty(t, state.Waiters)
			require.Len(t, state.Holders, 1)
			require.Equal(t, l.Token(), state.Holders[0].Token)
			e.unlock(l)
			e.must(b.TryLock(e.ctx, m.name))
		}
	})
}

func (e values) DroppedReplyToAFinishIsStillASuccess(t *testing.T) {
	a, wire := e.linked()
	claim := e.claim(a, "name")
	dropped := wire.CloseOnNextReply(claim.ID())
	require.NoError(t, claim.Finish(e.ctx, []byte("result"), time.Hour))
	receive(t, dropped)
	require.Equal(t, "result", string(e.value(e.client(), "name").Data))
}

func (e leases) StaleUnlockFreesNothing(*testing.T) {
	each(e.env, map[string]bool{"SameClient": true, "OtherClient": false}, func(t *testing.T, e *env, same bool) {
		a, wire := e.linked()
		b, successor := e.client(), a
		if !same {
			successor = b
		}
		stale := e.must(a.Lock(e.ctx, "name", e.short()))
		wire.Cut()
		receive(t, stale.Context().Done())
		e.heal(wire)
		e.must(a.Lock(e.ctx, "other")) // waits until the driver has reconnected
		l := e.must(successor.Lock(e.ctx, "name"))
		require.Greater(t, l.Token(), stale.Token())

		require.ErrorIs(t, stale.Unlock(e.ctx), turnlock.ErrLost)
		e.busy(a.TryLock(e.ctx, "name"))
		e.busy(b.TryLock(e.ctx, "name"))
		require.Equal(t, l.Token(), e.inspect(b, "name").Holders[0].Token)
		require.NoError(t, l.Err())
	})
}

func (e leases) SilentStoreEndsAWaitOnTimeAndNotAsBusy(t *testing.T) {
	a, wire := e.linked()
	e.must(e.client().Lock(e.ctx, "name"))
	ctx, cancel := context.WithCancelCause(e.ctx)
	defer cancel(nil)
	waiter := startWaiting(e.env, func(onWait turnlock.Option) (*turnlock.Lease, error) { return a.Lock(ctx, "name", onWait) })
	wire.Swallow()
	deadline := time.Now().Add(e.backend.Lease)
	timed, stop := context.WithDeadline(e.ctx, deadline)
	defer stop()
	context.AfterFunc(timed, func() { cancel(timed.Err()) })
	try := start(e.env, func() (*turnlock.Lease, error) { return a.TryLock(timed, "name") })

	for _, c := range []*call[*turnlock.Lease]{waiter, try} {
		require.ErrorIs(t, c.wait(), turnlock.ErrUnavailable)
		require.NotErrorIs(t, c.wait(), turnlock.ErrBusy)
		require.Less(t, c.ended.Sub(deadline), slack)
	}
	require.ErrorIs(t, waiter.wait(), context.DeadlineExceeded)
	e.heal(wire)
}

func (e leases) LeaseOutlastsACutOfAThirdOfIt(*testing.T) {
	a, wire := e.linked()
	l := e.must(a.Lock(e.ctx, "name", e.short()))
	e.stillHeld(e.backend.Lease/12, l) // the cut then covers the first renewal
	wire.Cut()
	e.stillHeld(e.backend.Lease/3, l)
	e.heal(wire)
	e.stillHeld(3*e.backend.Lease, l)
	e.busy(e.client().TryLock(e.ctx, "name"))
}

func (e leases) IsolatedHolderStopsBeforeTheNextGrant(*testing.T) {
	faults := map[string]func(link){"Cut": link.Cut, "Swallowed": link.Swallow, "Unanswered": link.DropReplies}
	each(e.env, faults, func(t *testing.T, e *env, isolate func(link)) {
		a, wire := e.linked()
		b := e.client()
		holder := e.must(a.Lock(e.ctx, "name", e.short()))
		stopped := holder.Context().Done()
		isolate(wire)
		require.Greater(t, e.must(b.Lock(e.ctx, "name")).Token(), holder.Token())
		select {
		case <-stopped:
		default:
			require.Fail(t, "the next holder is in, and the context of the last has not ended")
		}
		require.ErrorIs(t, context.Cause(holder.Context()), turnlock.ErrLost)
		e.heal(wire)
	})
}

// The release comes just after the waiter has joined, when its next look is furthest off.
// A busy machine can only make an attempt slower, so one in time is proof enough.
func (e leases) LostNotificationCostsAtMostASecond(t *testing.T) {
	s := e.open()
	if _, ok := s.(store.Watcher); !ok {
		t.Skip("the store's clients poll")
	}
	a, deaf := e.client(), e.clientOn(deafStore{s}, turnlock.Config{})
	handOver := func() time.Duration {
		holder := e.must(a.Lock(e.ctx, "name"))
		next := e.queue(deaf, "name")
		e.unlock(holder)
		released := time.Now()
		e.unlock(next.granted())
		return next.ended.Sub(released)
	}
	handOver() // a client's first wait subscribes, and then takes an extra look
	e.until("a waiter is in within a second", func() bool { return handOver() < time.Second })
}

func (e leases) WaiterKeepsItsPlaceThroughACut(*testing.T) {
	a, wire := e.linked()
	holder := e.must(e.client().Lock(e.ctx, "name"))
	other := e.client()
	first, second := e.queue(a, "name"), e.queue(other, "name")
	wire.Cut()
	e.unlock(holder)
	e.heal(wire)
	first.granted()
	second.pending()
}

func (e leases) LeaderCampaignsAgainAfterALostTerm(t *testing.T) {
	a, wire := e.linked()
	var terms []int64
	require.NoError(t, a.Lead(e.ctx, "name", func(ctx context.Context, l *turnlock.Lease) error {
		if terms = append(terms, l.Token()); len(terms) == 1 {
			wire.Cut()
			<-ctx.Done()
			e.heal(wire)
		}
		return ctx.Err()
	}, e.short()))
	require.Len(t, terms, 2)
	require.Greater(t, terms[1], terms[0])
}

func (e leases) LostClaimLeavesItsMarkAndCannotFinish(t *testing.T) {
	a, wire := e.linked()
	b := e.client()
	lost := e.claim(a, "name", e.short())
	wire.Cut()
	next, _, err := b.Claim(e.ctx, "name", mark("request"))
	require.NoError(t, err)
	require.Equal(t, "request", string(next.Abandoned.Data))
	e.heal(wire)
	require.ErrorIs(t, lost.Finish(e.ctx, []byte("stale"), time.Hour), turnlock.ErrLost)
	require.NoError(t, next.Finish(e.ctx, []byte("result"), time.Hour))
	require.Equal(t, "result", string(e.value(b, "name").Data))
}
