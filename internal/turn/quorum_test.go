package turn_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/turnlock/turnlock/internal/turn"
	"github.com/turnlock/turnlock/store"
)

func quorumScene() *scene {
	s := newScene()
	s.env.Quorum = true
	return s
}

// refuse answers the next call as a quorum that lets nobody in.
func (s *scene) refuse(split bool) store.Change {
	c, answer := s.send(), s.snapshot()
	answer.Tentative = split
	s.key.Applied(answer, s.now)
	return c
}

func TestAJoinThatAQuorumRefusedIsSentAgainWithItsPlace(t *testing.T) {
	s := quorumScene()
	s.rival(ttl)
	s.add(writer)
	first := s.refuse(false).Joins[0]
	p := s.key.Plan(s.now)
	require.True(t, p.Waiting)
	require.Equal(t, turn.NeedNothing, p.Need)
	require.Less(t, p.Wake-s.now, time.Second)

	s.key.Observe(store.Snapshot{}, s.now)
	require.Equal(t, turn.NeedApply, s.key.Plan(s.now).Need)
	first.Since = s.record.Revision
	require.Equal(t, []store.Join{first}, s.send().Joins)
}

func TestATryOutlastsAFewSplitVotes(t *testing.T) {
	s, try := quorumScene(), writer
	try.Try = true
	c := s.add(try)
	votes := 0
	for ; c.ended == nil && votes < 100; votes++ {
		s.refuse(true)
	}
	require.Equal(t, 9, votes)
	require.Equal(t, turn.Busy, c.ended.Reason)
}

func TestAQuorumIsNeverAskedToRestoreALapsedEntry(t *testing.T) {
	s, brief := quorumScene(), writer
	brief.TTL = time.Second
	c := s.add(brief)
	answer := s.apply(s.send())
	s.now += brief.TTL // others may have been granted higher tickets meanwhile
	s.key.Applied(answer, s.now)
	next := s.send()
	require.Zero(t, c.grant.Token)
	require.Empty(t, next.Updates)
	require.Len(t, next.Joins, 1)
}
