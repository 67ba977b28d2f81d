package doctor

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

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

func TestVersionsCompareAsNumbers(t *testing.T) {
	for version, level := range map[string]Level{"7.9.3": Warning, "7.10.0": OK, "10.0.0-rc1": OK, "": Unchecked} {
		var r Report
		r.check("version").version("Elasticsearch", version, 7, 10)
		require.Equal(t, level, r.Verdict(), version)
	}
}
