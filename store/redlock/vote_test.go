package redlock

import (
	"crypto/rand"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"

	"github.com/turnlock/turnlock/internal/testserver"
	"github.com/turnlock/turnlock/store"
)

// voter is one node with nothing in its hash, as after a restart. Its ballots are on one key.
type voter struct {
	t            *testing.T
	client       *redis.Client
	script, hash string
	now          int64 // a ticket from the clock
}

func newVoter(t *testing.T) *voter {
	client := redis.NewClient(&redis.Options{Addr: testserver.Shared(t, testserver.Redis()).Addr})
	t.Cleanup(func() { require.NoError(t, client.Close()) })
	return &voter{t, client, voteSource, rand.Text(), time.Now().UnixMicro()}
}

func (v *voter) answer(fill func(*ballot)) answer {
	b := newBallot(time.Hour, true, 1)
	fill(b)
	reply, err := v.client.Eval(v.t.Context(), v.script, []string{v.hash}, b.seal("").args...).Slice()
	require.NoError(v.t, err)
	a := decodeAnswer(reply, len(b.fields))
	require.NoError(v.t, a.err)
	return a
}

// votes returns the ticket of each id that has the node's vote after a ballot.
func (v *voter) votes(fill func(*ballot)) map[string]int64 {
	a := v.answer(fill)
	r, err := a.record(0)
	require.NoError(v.t, err)
	tickets := map[string]int64{}
	for _, e := range r.Entries {
		if e.Ticket != 0 {
			tickets[e.ID] = e.Ticket
		}
	}
	return tickets
}

func joining(id string, ticket int64) func(*ballot) {
	j := store.Join{ID: id, Count: 1, Weight: store.MaxCapacity, TTL: time.Hour, IfFits: true}
	return func(b *ballot) { b.change(&store.Change{Joins: []store.Join{j}}, ticket) }
}

func renewing(id string, ticket int64) func(*ballot) {
	u := store.Update{ID: id, Ticket: ticket, Weight: store.MaxCapacity, Seats: 1, TTL: time.Hour}
	return func(b *ballot) { b.change(&store.Change{Updates: []store.Update{u}}, 0) }
}

func leaving(id string) func(*ballot) {
	return func(b *ballot) { b.change(&store.Change{Leave: []string{id}}, 0) }
}

func TestNeitherAJoinNorARenewalGetsAVoteThatARivalHas(t *testing.T) {
	v := newVoter(t)
	rival := v.votes(renewing("rival", v.now))
	require.Equal(t, map[string]int64{"rival": v.now}, rival)
	require.Equal(t, rival, v.votes(joining("mine", v.now+100)))
	require.Equal(t, rival, v.votes(renewing("mine", v.now+100)))
}

func TestATicketMustBeAboveThoseGrantedRestoredOrForgotten(t *testing.T) {
	v := newVoter(t)
	require.Empty(t, v.votes(joining("from before the restart", v.now-(2*time.Hour).Microseconds())))
	for i, earlier := range []func(string, int64) func(*ballot){joining, renewing} {
		ticket := v.now + int64(i)*1000
		require.Len(t, v.votes(earlier("earlier", ticket)), 1)
		require.Empty(t, v.votes(leaving("earlier")))
		require.Empty(t, v.votes(joining("later", ticket)))
	}
	require.Len(t, v.votes(joining("later", v.now+2000)), 1)
}

func TestLateCopiesOfALostAttemptLeaveTheWinningOneAlone(t *testing.T) {
	v := newVoter(t)
	lost, won := v.now, v.votes(renewing("mine", v.now+100))
	require.Len(t, won, 1)
	require.Equal(t, won, v.votes(joining("mine", lost)))
	require.Equal(t, won, v.votes(renewing("mine", lost)))
	for _, try := range []bool{false, true} {
		require.Equal(t, won, v.votes(func(b *ballot) {
			b.key("", false)
			b.op(op{kind: opUndo, flag: try, id: "mine", ticket: lost})
		}))
	}
}

// A restarted node counts for renewals after that long, so no forgotten join may last longer.
func TestAVoteForAJoinLastsOnlyAWaitersLease(t *testing.T) {
	v := newVoter(t)
	a := v.answer(joining("mine", v.now))
	r, err := a.record(0)
	require.NoError(t, err)
	require.Equal(t, a.time+store.WaiterTTL.Microseconds(), r.Expires())
}

// Redis takes its uptime from the wall clock, which is often set just after a machine has
// started. A test can't set it, so the script is given the figure that Redis then reports.
func TestANodeWhoseClockWasSetBackSinceItsStartIsNotOld(t *testing.T) {
	const info = "call('INFO', 'server')"
	v := newVoter(t)
	require.Contains(t, v.script, info)
	v.script = strings.Replace(v.script, info, info+":gsub('uptime_in_seconds:%d+', 'uptime_in_seconds:-3600')", 1)
	require.Negative(t, v.answer(joining("mine", v.now)).uptime)
}
