package compare

import (
	"context"
	"math"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"
	"unicode/utf8"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

func measured(name string, reach Reach, perSecond, p99 float64) Result {
	return Result{
		Strategy: name, reach: reach, Safe: reach != Nothing, PerSecond: perSecond, Sales: 1000, P50: p99 / 4, P99: p99,
		Orders: LastUnits, Conflicts: new(int64), ServerConflicts: new(int64), Retries: new(int64),
	}
}

func concluded(results ...Result) *Report {
	r := newReport(brief(""))
	r.Results, r.Seconds = results, 60
	r.conclude()
	return r
}

func TestRecommendationFollowsTheFigures(t *testing.T) {
	for name, c := range map[string]struct {
		change func(byName map[string]*Result)
		want   []string
	}{
		"the unsafe way never wins":   {func(map[string]*Result) {}, []string{guarded, optimistic, storeLock}},
		"a small lead is not enough":  {func(r map[string]*Result) { r[sharded].PerSecond = 1200 }, []string{guarded, optimistic, storeLock}},
		"a clear lead is":             {func(r map[string]*Result) { r[sharded].PerSecond = 1300 }, []string{sharded, optimistic, storeLock}},
		"so is a far shorter tail":    {func(r map[string]*Result) { r[sharded].PerSecond, r[sharded].P99 = 1100, 3 }, []string{sharded, optimistic, storeLock}},
		"a lock can do every job":     {func(r map[string]*Result) { r[redisLock].PerSecond = 5000 }, []string{redisLock, redisLock, redisLock}},
		"overselling disqualifies":    {func(r map[string]*Result) { r[guarded].Oversold = 1 }, []string{sharded, optimistic, storeLock}},
		"so does a vanished unit":     {func(r map[string]*Result) { r[storeLock].Orders-- }, []string{guarded, optimistic, redisLock}},
		"so does giving up on a call": {func(r map[string]*Result) { r[optimistic].GaveUp = 1 }, []string{guarded, storeLock, storeLock}},
	} {
		results := []Result{
			measured(unsafeWrite, Nothing, 9000, 1), measured(guarded, OneField, 1000, 10), measured(optimistic, QuickLogic, 500, 10),
			measured(sharded, OneField, 900, 10), measured(storeLock, SlowWork, 100, 10), measured(redisLock, SlowWork, 110, 10),
		}
		byName := map[string]*Result{}
		for i := range results {
			byName[results[i].Strategy] = &results[i]
		}
		c.change(byName)
		var got []string
		for _, rec := range concluded(results...).Recommendations {
			got = append(got, rec.Strategy)
		}
		assert.Equal(t, c.want, got, name)
	}
}

func TestFindingsFollowTheFigures(t *testing.T) {
	one, many := measured(guarded, OneField, 1000, 100), measured(sharded, OneField, 600, 10)
	*one.Conflicts, *many.Conflicts, many.Sales = 400, 50, 500
	r := concluded(one, measured(plainWrite, OneField, 300, 10), many, measured(transaction, QuickLogic, 40, 10))
	assert.Equal(t, []string{
		"A transaction cost 7.5 times a plain write, going by their rates.",
		"Sharding removed 75% of the conflicts of a guarded update, and ran at 0.6 times its rate.",
	}, r.Findings)
	assert.Equal(t, "1,000 sales a second, p99 100 ms: 1.7 times the rate of the next best, sharded-stock. "+
		"If the slowest calls matter more, sharded-stock had a p99 of 10 ms.", r.Recommendations[0].Why)

	assert.Contains(t, concluded(measured(storeLock, SlowWork, 8, 1)).Findings[0], "longer --duration")

	one.ServerConflicts = nil
	r = concluded(one, many)
	assert.Contains(t, r.Findings[0], "is unknown")
	assert.Contains(t, r.legend(), "clusterMonitor")
}

func TestAnyFiguresMakeAReadableReport(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var results []Result
		for i, name := range []string{unsafeWrite, guarded, plainWrite, optimistic, sharded, transaction}[:rapid.IntRange(1, 6).Draw(t, "n")] {
			r := measured(name, Reach(min(i, 2)), float64(rapid.IntRange(0, 999_999).Draw(t, "rate")), float64(rapid.IntRange(0, 6e7).Draw(t, "p99"))/1000)
			r.Oversold, *r.Conflicts = rapid.Int64Range(0, 99_999).Draw(t, "oversold"), rapid.Int64Range(0, 99_999).Draw(t, "conflicts")
			if rapid.Bool().Draw(t, "opaque") {
				r.Conflicts, r.ServerConflicts, r.Retries = nil, nil, nil
			}
			results = append(results, r)
		}
		r := concluded(results...)
		var text, rest strings.Builder
		require.NoError(t, r.WriteText(&text, false))
		for line := range strings.SplitSeq(text.String(), "\n") {
			require.LessOrEqual(t, utf8.RuneCountInString(line), lineWidth, line)
		}
		require.NoError(t, r.WriteHTML(&rest))
		require.NoError(t, r.WriteJSON(&rest))
		for _, fault := range []string{"NaN", "Inf", "\x1b", "%!", "width: -", `"left: -`} {
			require.NotContains(t, text.String()+rest.String(), fault)
		}
	})
}

func TestServersTextStaysTextInThePage(t *testing.T) {
	r := concluded(measured(guarded, OneField, 1, 1))
	r.Server, r.Skipped = printable("<script>\x1b[2J"), []Skipped{{queue, `<img src="x">`}}
	var page strings.Builder
	require.NoError(t, r.WriteHTML(&page))
	assert.Contains(t, page.String(), "&lt;script&gt; [2J")
	assert.NotRegexp(t, `<script|<img|<link|url\(|https?:`, page.String())
}

func TestQuantilesAreWithinOnePercent(t *testing.T) {
	assert.Zero(t, new(histogram).quantile(0.5))
	rapid.Check(t, func(t *rapid.T) {
		waits := rapid.SliceOfN(rapid.Int64Range(1e3, int64(time.Hour)), 1, 300).Draw(t, "waits")
		var h histogram
		for _, d := range waits {
			h.add(time.Duration(d))
		}
		slices.Sort(waits)
		for _, q := range []float64{0.5, 0.99} {
			require.InEpsilon(t, waits[int(math.Ceil(q*float64(len(waits))))-1], int64(h.quantile(q)), 0.01)
		}
	})
}

func TestInterruptedCallsGetAGraceAndNoMore(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		tr := &trial{run: &run{Config: Config{Clients: 2, Goroutines: 1, Progress: func(Progress) {}}}}
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		began := time.Now()
		var ended [2][]time.Duration
		_, err := tr.round(ctx, Timing, time.Hour, func(ctx context.Context, client int) error {
			select {
			case <-time.After([]time.Duration{1500 * time.Millisecond, time.Hour}[client]):
			case <-ctx.Done():
			}
			ended[client] = append(ended[client], time.Since(began))
			return ctx.Err()
		})
		assert.ErrorIs(t, err, context.DeadlineExceeded)
		assert.Equal(t, [2][]time.Duration{{1500 * time.Millisecond}, {time.Second + grace}}, ended)
	})
}
