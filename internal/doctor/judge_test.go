package doctor

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/turnlock/turnlock"
	"github.com/turnlock/turnlock/store/memstore"
)

func TestTheTrialNoticesClientsThatDoNotExcludeEachOther(t *testing.T) {
	apart := func() *turnlock.Client {
		client, err := turnlock.New(memstore.New(), turnlock.Config{})
		require.NoError(t, err)
		t.Cleanup(func() { _ = client.Close() })
		return client
	}
	_, err := handOver(t.Context(), apart(), apart(), "name")
	require.ErrorIs(t, err, turnlock.ErrUnsafe)
}

func TestASlowAnswerIsNotTakenForAWrongClock(t *testing.T) {
	verdict := func(asked, reading time.Duration) Level {
		var r Report
		now := time.Now()
		r.compareClocks([]clock{clockOf("a", now, now), clockOf("b", now.Add(asked), now.Add(reading))})
		return r.Verdict()
	}
	require.Equal(t, OK, verdict(-time.Hour, -time.Minute))
	require.Equal(t, Warning, verdict(0, -time.Minute))
	require.Equal(t, Warning, verdict(0, time.Minute))
}

func TestASetThatNeedsEveryMemberWithDataIsAWarning(t *testing.T) {
	for _, set := range []struct {
		data, arbiters int
		level          Level
	}{{3, 0, OK}, {2, 0, Warning}, {2, 1, Warning}, {4, 1, OK}, {3, 2, Warning}} {
		var r Report
		judgeSet(t.Context(), &r, mongoHello{Hosts: make([]string, set.data), Arbiters: make([]string, set.arbiters)}, options.Client().SetDirect(true))
		require.Equal(t, set.level, r.Findings[0].Level, "%+v", set)
		require.Contains(t, r.Findings[1].Detail, "directConnection")
	}
}

func TestVersionsCompareAsNumbers(t *testing.T) {
	for version, level := range map[string]Level{"7.9.3": Warning, "7.10.0": OK, "10.0.0-rc1": OK, "": Unchecked} {
		var r Report
		r.check("version").version("Elasticsearch", version, 7, 10)
		require.Equal(t, level, r.Verdict(), version)
	}
}
