package redlock

import (
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"

	"github.com/turnlock/turnlock/internal/testserver"
)

// Redis takes its uptime from the wall clock, which is often set just after a machine has
// started. A test can't set it, so the script is given the figure that Redis then reports.
func TestANodeWhoseClockWasSetBackSinceItsStartIsNotOld(t *testing.T) {
	client := redis.NewClient(&redis.Options{Addr: testserver.Start(t, testserver.Redis()).Addr})
	defer client.Close()
	const info = "call('INFO', 'server')"
	require.Contains(t, voteSource, info)
	script := strings.Replace(voteSource, info, info+":gsub('uptime_in_seconds:%d+', 'uptime_in_seconds:-3600')", 1)

	reply, err := client.Eval(t.Context(), script, []string{"records"}, newBallot(time.Minute, true, 0).seal("").args...).Slice()
	require.NoError(t, err)
	a := decodeAnswer(reply, 0)
	require.NoError(t, a.err)
	require.Negative(t, a.uptime)
}
