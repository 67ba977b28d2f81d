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
		p := planFor(now.Add(left), now)

		require.True(t, p.term.Before(p.kill), "TERM comes before KILL")
		require.True(t, p.kill.Before(p.trusted), "KILL comes before trust ends")
		require.LessOrEqual(t, p.kill.Sub(p.term), Grace)
		outageEnds := now.Add(left / 3 * 2) // it began as the renewal was due
		require.True(t, outageEnds.Add(left/10).Before(p.term), "a retry has time to succeed")
		require.Less(t, p.poll, p.kill.Sub(outageEnds)/2, "the watchdog hears of the renewal in time")
	})
}
