package turn_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/turnlock/turnlock/internal/turn"
	"github.com/turnlock/turnlock/store"
)

const ttl = 30 * time.Second

var writer = turn.Spec{Weight: store.MaxCapacity, Capacity: store.MaxCapacity, TTL: ttl}

// scene is one key and a store, stepped by hand.
type scene struct {
	env    turn.Env
	key    turn.Key
	now    turn.Time
	record store.Record
}

func newScene() *scene {
	s := &scene{env: turn.Env{Client: "this-client-"}, now: time.Hour}
	s.key.Init(&s.env, "key")
	return s
}

type caller struct {
	claim turn.Claim
	grant turn.Grant
	trust turn.Time
	ended *turn.Outcome
	// lastTrust is trust as it was when the caller heard of the end.
	lastTrust turn.Time
}

func (c *caller) Waiting(store.Snapshot, int) {}
func (c *caller) Granted(g turn.Grant)        { c.grant = g }
func (c *caller) Trusted(until turn.Time)     { c.trust = until }
func (c *caller) Ended(o turn.Outcome)        { c.ended, c.lastTrust = &o, c.trust }

func (s *scene) add(spec turn.Spec) *caller {
	c := &caller{}
	c.claim = turn.Claim{Spec: spec, Caller: c}
	s.key.Add(&c.claim, s.now)
	return c
}

func (s *scene) send() (c store.Change) {
	s.key.StartApply(&c, s.now)
	return c
}

func (s *scene) snapshot() store.Snapshot {
	return store.Snapshot{Record: s.record, Time: s.now.Microseconds()}
}

func (s *scene) apply(c store.Change) store.Snapshot {
	s.record = store.Step(s.record, c, s.now.Microseconds())
	return s.snapshot()
}

func (s *scene) roundTrip() { s.key.Applied(s.apply(s.send()), s.now) }

// rival makes another client the holder.
func (s *scene) rival(lease time.Duration) {
	s.apply(store.Change{Joins: []store.Join{{ID: "rival", Count: 1, Weight: writer.Weight, Capacity: writer.Capacity, TTL: lease}}})
}

func (s *scene) rivalLeaves() store.Snapshot { return s.apply(store.Change{Leave: []string{"rival"}}) }

func TestLateJoinIsRemovedInTheBackground(t *testing.T) {
	s := newScene()
	c := s.add(writer)
	late := s.send()
	s.key.Failed(errNoAnswer, s.now)
	s.key.Cancel(&c.claim, s.now)
	s.roundTrip()
	require.False(t, s.key.Plan(s.now).Idle, "the join may still turn up")

	s.key.Observe(s.apply(late), s.now)
	for range 2 { // one to confirm what the read showed, one to leave
		require.Equal(t, turn.NeedApply, s.key.Plan(s.now).Need)
		s.roundTrip()
	}
	require.Empty(t, s.record.Entries)
}

func TestLateCopyOfAJoinIsNotTakenForTheEntry(t *testing.T) {
	s := newScene()
	s.rival(time.Second)
	c := s.add(writer)
	join := s.send()
	s.key.Applied(s.apply(join), s.now)

	s.now += store.WaiterTTL // the entry expires, and the copy takes its place
	s.apply(join)
	s.roundTrip()
	require.Zero(t, c.grant.Token)

	s.roundTrip()
	require.NotEqual(t, join.Joins[0].ID, c.grant.ID)
	require.Equal(t, s.record.Entries[0].Ticket, c.grant.Token)
}

func TestOnlyAnApplyExpiresAnotherHolder(t *testing.T) {
	s := newScene()
	s.rival(time.Second)
	c := s.add(writer)
	s.roundTrip()
	read := s.apply(store.Change{})

	s.now += 1100 * time.Millisecond
	read.Time = s.now.Microseconds()
	s.key.Observe(read, s.now)
	require.Zero(t, c.grant.Token)

	require.Equal(t, turn.NeedApply, s.key.Plan(s.now).Need)
	s.roundTrip()
	require.NotZero(t, c.grant.Token)
}

func TestTentativeSnapshotIsOnlyAHint(t *testing.T) {
	s := newScene()
	s.rival(ttl)
	c := s.add(writer)
	s.roundTrip()

	hint := s.rivalLeaves()
	hint.Tentative = true
	s.key.Observe(hint, s.now)
	require.Zero(t, c.grant.Token)

	require.Equal(t, turn.NeedApply, s.key.Plan(s.now).Need)
	s.roundTrip()
	require.NotZero(t, c.grant.Token)
}

func TestTrustCountsFromWhenTheCallLeft(t *testing.T) {
	s := newScene()
	s.env.ClockStep = 200 * time.Millisecond
	c, sent := s.add(writer), s.now
	answer := s.apply(s.send())
	s.now += 4 * time.Second
	s.key.Applied(answer, s.now)
	require.Equal(t, sent+ttl-ttl/20-s.env.ClockStep-2*time.Millisecond, c.trust)

	s.send() // a renewal that is never answered
	require.Equal(t, c.trust, s.key.Plan(s.now).Wake)
	s.key.Plan(c.trust)
	require.Equal(t, turn.Expired, c.ended.Reason)
}

func TestAnswerAfterTrustHasEndedGrantsAndRevivesNothing(t *testing.T) {
	s := newScene()
	waiter := s.add(writer)
	answer := s.apply(s.send())
	s.now += ttl
	s.key.Applied(answer, s.now)
	require.Zero(t, waiter.grant.Token)

	s = newScene()
	holder := s.add(writer)
	s.roundTrip()
	s.now += ttl / 2
	answer = s.apply(s.send())
	s.now = holder.trust
	s.key.Applied(answer, s.now)
	require.Equal(t, turn.Expired, holder.ended.Reason)
}

func TestRevokedEntryIsNotSkipped(t *testing.T) {
	s := newScene()
	holder := s.add(writer)
	s.roundTrip()
	next := s.add(writer)
	s.roundTrip()

	e := s.record.Entries[0]
	s.key.Observe(s.apply(store.Change{Updates: []store.Update{{ID: e.ID, Ticket: e.Ticket, Weight: e.Weight, Seats: e.Seats, Freeze: true}}}), s.now)
	require.Equal(t, turn.Revoked, holder.ended.Reason)
	require.Zero(t, next.grant.Token, "the holder may still be winding down")

	s.key.Release(&holder.claim, nil, false, s.now)
	require.Zero(t, next.grant.Token)
	s.roundTrip()
	require.NotZero(t, next.grant.Token)
}

func TestStaleNotificationDoesNotEndAMinimumHold(t *testing.T) {
	s := newScene()
	spec := writer
	spec.MinHold = time.Minute
	c := s.add(spec)
	s.roundTrip()
	stale := s.snapshot()
	s.key.Release(&c.claim, nil, false, s.now)
	s.roundTrip()
	require.True(t, s.key.Plan(s.now).Idle)

	s.key.Init(&s.env, "key")
	next := s.add(writer)
	s.key.Observe(stale, s.now)
	s.roundTrip()
	require.Zero(t, next.grant.Token)
}

func TestWaitersLeaseIsRaisedAfterTheGrant(t *testing.T) {
	s := newScene()
	s.rival(ttl)
	c := s.add(writer)
	s.roundTrip()
	s.key.Observe(s.rivalLeaves(), s.now)
	require.Less(t, c.trust, s.now+store.WaiterTTL)

	s.now = s.key.Plan(s.now).Wake
	require.Equal(t, turn.NeedRenewal, s.key.Plan(s.now).Need)
	s.roundTrip()
	require.Greater(t, c.trust, s.now+ttl*9/10)
}

func TestLostNotificationCostsUnderASecond(t *testing.T) {
	s := newScene()
	s.env.Pushing = true
	s.rival(ttl)
	c := s.add(writer)
	s.roundTrip()
	s.rivalLeaves()

	wake := s.key.Plan(s.now).Wake
	require.Less(t, wake, s.now+time.Second)
	require.Equal(t, turn.NeedRead, s.key.Plan(wake).Need)
	s.key.StartRead(wake)
	s.key.ReadDone(store.Result{Snapshot: s.snapshot()}, wake)
	require.NotZero(t, c.grant.Token)
}

func TestUnansweredCallIsNeitherBusyNorDone(t *testing.T) {
	s := newScene()
	holder := s.add(writer)
	s.roundTrip()
	try := writer
	try.Try = true
	trier := s.add(try)
	for trier.ended == nil {
		s.send()
		s.key.Failed(errNoAnswer, s.now)
	}
	require.Equal(t, turn.Unavailable, trier.ended.Reason)

	release := s.key.Release(&holder.claim, nil, false, s.now)
	for !answered(release) {
		s.apply(s.send())
		s.key.Failed(errNoAnswer, s.now)
	}
	require.Equal(t, turn.Unavailable, release.Outcome.Reason)
}

func TestLockPassesInsideABlockWithoutACall(t *testing.T) {
	for _, guarded := range []bool{false, true} {
		s := newScene()
		s.env.Guarded = guarded
		first, second := s.add(writer), s.add(writer)
		s.roundTrip()
		ask := s.key.Release(&first.claim, nil, false, s.now)
		require.Equal(t, guarded, ask != nil)
		require.Equal(t, guarded, second.grant.Token == 0, "a guarded store must hear of it first")
	}
}

func TestUnusedClaimTakesBackItsMark(t *testing.T) {
	marked := writer
	marked.Mark = &turn.Mark{Data: []byte("started"), Retain: time.Hour}

	s := newScene()
	c := s.add(marked)
	s.roundTrip()
	s.key.Cancel(&c.claim, s.now)
	s.roundTrip()
	require.True(t, s.record.Empty(), "cancelled as it was granted")

	c = s.add(marked)
	s.roundTrip()
	s.now = c.trust
	s.roundTrip()
	require.NotNil(t, s.record.Value)
	s.key.Disown(c.grant.ID, marked, s.now)
	s.roundTrip()
	require.True(t, s.record.Empty(), "lost before its caller heard of it")
}

func TestReadersWhoComeBackTogetherJoinTogether(t *testing.T) {
	reader := writer
	reader.Weight = 1
	s := newScene()
	first, _ := s.add(reader), s.add(reader)
	change := s.send()
	s.now += 2 * time.Millisecond
	s.key.Applied(s.apply(change), s.now)

	s.key.Release(&first.claim, nil, false, s.now)
	s.add(reader)
	require.Equal(t, turn.NeedNothing, s.key.Plan(s.now).Need, "the other may be about to follow")
	require.Equal(t, turn.NeedApply, s.key.Plan(s.now+time.Millisecond/2).Need, "a quarter of a round trip later")
}

// The store wakes a waiter only once all that it sees ahead have gone.
func TestAStoreThatNotifiesHearsAtOnceOfAReaderAheadOfOurWriter(t *testing.T) {
	reader := writer
	reader.Weight = 1
	for pushing, need := range map[bool]turn.Need{true: turn.NeedApply, false: turn.NeedNothing} {
		s := newScene()
		s.env.Pushing = pushing
		s.apply(store.Change{Joins: []store.Join{{ID: "rival", Count: 1, Weight: 1, Capacity: reader.Capacity, TTL: ttl}}})
		first, _ := s.add(reader), s.add(writer)
		s.roundTrip()
		s.key.Release(&first.claim, nil, false, s.now)
		require.Equal(t, need, s.key.Plan(s.now).Need, "pushing: %v", pushing)
	}
}

func TestTrustHasEndedWhenAHolderHearsThatItsEntryIsGone(t *testing.T) {
	s := newScene()
	c := s.add(writer)
	s.roundTrip()
	s.record = store.Record{}
	s.now += time.Second
	s.roundTrip()
	require.Equal(t, turn.Vanished, c.ended.Reason)
	require.LessOrEqual(t, c.lastTrust, s.now)
}
