package storetest

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/turnlock/turnlock/store"
)

// processes tests crowds of real processes.
type processes struct{ *env }

func (e processes) OneOf32WinsOnAnEmptyStore(t *testing.T) {
	all := e.spawn(32, job{Try: true})
	proceed(all)
	answers := map[string]int{}
	for _, p := range all {
		answer := receive(t, p.lines)
		if strings.HasPrefix(answer, "held ") {
			answer = "held"
		}
		answers[answer]++
	}
	require.Equal(t, map[string]int{"held": 1, "busy": 31}, answers)
}

func (e processes) TurnsOnAnUnprotectedCounterLoseNoIncrement(t *testing.T) {
	counter := filepath.Join(t.TempDir(), "counter")
	require.NoError(t, os.WriteFile(counter, []byte("0 0"), 0o600))
	all := e.spawn(5, job{Counter: counter})
	proceed(all)
	for _, p := range all {
		<-p.exited
		p.expect("done")
	}
	count, _, err := readCounter(counter)
	require.NoError(t, err)
	require.Equal(t, len(all)*counterWorkers*counterTurns, count)
}

// Each host starts the job after the one before has finished and exited.
func (e processes) ShortJobWithAMinimumHoldRunsOnce(*testing.T) {
	hosts := e.spawn(3, job{Try: true, TTL: e.backend.Lease, MinHold: time.Hour})
	hosts[0].proceed()
	hosts[0].held()
	hosts[0].proceed()
	hosts[0].expect("done")
	for _, late := range hosts[1:] {
		late.proceed()
		late.expect("busy")
	}
}

func (e leases) KilledHolderIsFollowedAfterItsLease(*testing.T) {
	pairs := map[string][2]mode{}
	for _, dead := range modes {
		for _, next := range modes {
			pairs[dead.name+" then "+next.name] = [2]mode{dead, next}
		}
	}
	each(e.env, pairs, func(t *testing.T, e *env, pair [2]mode) {
		p, c := e.spawn(1, job{TTL: e.backend.Lease, Shared: pair[0].shared})[0], e.client()
		began := time.Now()
		p.proceed()
		token := p.held()
		p.kill()
		killed := time.Now()
		next := e.must(c.Lock(e.ctx, "name", pair[1].options()...))
		require.Greater(t, next.Token(), token)
		if pair[0].shared && pair[1].shared {
			e.untilQueue(c, "name", 1, 0)
		}
		e.requireExpiry(began, killed)
	})
}

// requireExpiry requires that now is a lease after a holder began, and no more than one after it was killed.
func (e *env) requireExpiry(began, killed time.Time) {
	e.t.Helper()
	e.requireElapsed(e.backend.Lease, began)
	require.Less(e.t, time.Since(killed), e.backend.Lease+slack)
}

func (e leases) KilledReaderExpiresWhileAnotherRenews(t *testing.T) {
	p, c := e.spawn(1, job{TTL: e.backend.Lease, Shared: true})[0], e.client()
	live := e.must(c.RLock(e.ctx, "name", e.short()))
	p.proceed()
	p.held()
	p.kill()
	e.stillHeld(e.backend.Lease, live)
	// Inspect would drop the dead entry itself.
	s := e.open()
	e.until("only the live reader is left", func() bool { return len(e.read(s, live.Key()).Entries) == 1 })
	require.Equal(t, live.ID(), e.read(s, live.Key()).Entries[0].ID)
	e.unlock(live)
	e.must(c.TryLock(e.ctx, "name"))
}

func (e leases) KilledSemaphoreHoldersReturnTheirPermits(*testing.T) {
	dead := e.spawn(2, job{TTL: e.backend.Lease, Limit: 3})
	permits := e.client().Semaphore("name", 3)
	e.must(permits.Acquire(e.ctx, 1))
	began := time.Now()
	proceed(dead)
	for _, p := range dead {
		p.held()
		p.kill()
	}
	killed := time.Now()
	e.must(permits.Acquire(e.ctx, 1))
	e.requireExpiry(began, killed)
	e.must(permits.Acquire(e.ctx, 1))
	e.busy(permits.TryAcquire(e.ctx, 1))
}

func (e leases) KilledWaitersStallTheQueueForOneShortLease(t *testing.T) {
	dead := e.spawn(20, job{})
	holder := e.must(e.client().Lock(e.ctx, "name"))
	for _, p := range dead {
		p.proceed()
		p.expect("waiting")
	}
	c := e.client()
	next := e.queue(c, "name")
	e.untilQueue(c, "name", 1, len(dead)+1)
	for _, p := range dead {
		p.kill()
	}
	killed := time.Now()
	e.unlock(holder)
	next.granted()
	require.Less(t, next.ended.Sub(killed), store.WaiterTTL+slack)
}
