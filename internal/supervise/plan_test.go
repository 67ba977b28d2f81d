package supervise

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

func TestPlanStopsTheJobInTimeButRidesOutAThirdOfTheLease(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		left := time.Duration(rapid.Int64Range(int64(100*time.Millisecond), int64(365*24*time.Hour)).Draw(t, "left"))
		now := time.Now()
		var p plan
		p.update(now.Add(left), now)

		require.True(t, p.term().Before(p.kill()), "TERM comes before KILL")
		require.True(t, p.kill().Before(p.trusted), "KILL comes before trust ends")
		require.LessOrEqual(t, p.kill().Sub(p.term()), Grace)
		outageEnds := now.Add(left / 3 * 2) // it began as the renewal was due
		require.True(t, outageEnds.Add(left/10).Before(p.term()), "a retry has time to succeed")
		require.Less(t, p.poll(), p.kill().Sub(outageEnds)/2, "the watchdog hears of the renewal in time")
	})
}

func TestOnlyARenewalPutsOffTerm(t *testing.T) {
	now := time.Now()
	trusted := now.Add(30 * time.Second)
	var p plan
	p.update(trusted, now)
	term := p.term()

	now = now.Add(24 * time.Second)
	require.False(t, p.update(trusted.Add(time.Microsecond), now))
	require.True(t, p.update(trusted.Add(-time.Second), now))
	require.Equal(t, term.Add(-time.Second), p.term())
	require.True(t, p.update(trusted, now))
	require.Equal(t, term, p.term())
	require.True(t, p.update(now.Add(30*time.Second), now))
	require.Equal(t, term.Add(24*time.Second), p.term())
}
