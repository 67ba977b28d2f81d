package turn_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/turnlock/turnlock/internal/turn"
	"github.com/turnlock/turnlock/store"
)

func marked(request string) turn.Spec {
	spec := writer
	spec.Mark = &turn.Mark{Data: []byte(request), Tag: len(request), Retain: time.Hour}
	return spec
}

func TestWaitersAreComparedAgainOnlyWithAnotherRequestsValue(t *testing.T) {
	s := newScene()
	s.rival(time.Minute)
	put := func(data string) {
		s.apply(store.Change{Put: &store.Put{ID: "rival", Ticket: s.record.Entries[0].Ticket, Data: []byte(data), TTL: time.Hour}})
		s.roundTrip()
	}
	s.add(marked("a"))
	short, long := s.add(marked("a")), s.add(marked("ab"))
	put("ab, first attempt")

	mark := short.claim.Mark
	short.claim.Mark = &turn.Mark{Tag: 1} // a look at it would panic
	put("ab, second attempt")
	require.Nil(t, long.ended)

	short.claim.Mark = mark
	put("ac")
	require.Equal(t, turn.Settled, long.ended.Reason)
	require.Nil(t, short.ended)
}

func TestOutageLeavesAClientOnlySoManyMarksToTakeBack(t *testing.T) {
	s := newScene()
	kept := 0
	for range 1500 {
		var key turn.Key
		key.Init(&s.env, "key")
		c := &caller{}
		c.claim = turn.Claim{Spec: marked("a"), Caller: c}
		key.Add(&c.claim, s.now)
		key.StartApply(&store.Change{}, s.now)
		key.Failed(errNoAnswer, s.now)
		key.Cancel(&c.claim, s.now)
		if !key.Plan(s.now + time.Minute).Idle {
			kept++
			defer func() { require.True(t, key.Plan(s.now+2*time.Hour).Idle, "the mark has expired") }()
		}
	}
	require.Equal(t, 1000, kept)
}
