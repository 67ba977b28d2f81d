package compare

import (
	"cmp"
	"fmt"
	"math"
	"slices"

	"github.com/dustin/go-humanize/english"
)

const (
	// closeEnough is the share of the best rate at which a simpler strategy wins. Short runs
	// differ from each other by about as much.
	closeEnough = 0.8
	// longTail is how many times another's p99 counts as much worse.
	longTail = 3
)

// Recommendation is the strategy to use for one kind of job.
type Recommendation struct {
	Job      string `json:"job"`
	Strategy string `json:"strategy"`
	Why      string `json:"why"`
}

// conclude draws the findings and the recommendations from the results.
func (r *Report) conclude() {
	for _, finding := range slices.Concat([]string{r.danger(), r.transactionCost(), r.shardingGain()}, r.faults()) {
		if finding != "" {
			r.Findings = append(r.Findings, finding)
		}
	}
	for _, job := range []struct {
		reach Reach
		name  string
	}{{OneField, "A rule on one field"}, {QuickLogic, "Any quick logic on one item"}, {SlowWork, "Slow work between read and write"}} {
		able := slices.DeleteFunc(slices.Clone(r.Results), func(res Result) bool {
			return res.reach < job.reach || !res.Exact() || res.GaveUp > 0 || res.PerSecond == 0
		})
		if len(able) > 0 {
			best, why := pick(able)
			r.Recommendations = append(r.Recommendations, Recommendation{job.name, best.Strategy, why})
		}
	}
}

func byRate(a, b Result) int { return cmp.Compare(a.PerSecond, b.PerSecond) }

// pick returns the first, and so the simplest, result that is close to the fastest in both
// its rate and its tail.
func pick(able []Result) (best Result, why string) {
	fastest := slices.MaxFunc(able, byRate)
	best = able[slices.IndexFunc(able, func(r Result) bool {
		return r.PerSecond >= closeEnough*fastest.PerSecond && r.P99 <= longTail*fastest.P99
	})]
	others := slices.DeleteFunc(slices.Clone(able), func(r Result) bool { return r.Strategy == best.Strategy })
	why = fmt.Sprintf("%s sales a second, p99 %s", count(best.PerSecond), latency(best.P99))
	switch {
	case len(others) == 0:
		return best, why + ". No other strategy for this job was measured."
	case best.Strategy != fastest.Strategy:
		why += fmt.Sprintf(". It is simpler than %s, and had %.0f%% of its rate.", fastest.Strategy, 100*best.PerSecond/fastest.PerSecond)
	default:
		next := slices.MaxFunc(others, byRate)
		why += fmt.Sprintf(": %s times the rate of the next best, %s.", ratio(best.PerSecond/next.PerSecond), next.Strategy)
	}
	others = slices.DeleteFunc(others, func(r Result) bool { return r.P99*longTail > best.P99 || r.PerSecond < best.PerSecond/2 })
	if len(others) > 0 {
		steady := slices.MaxFunc(others, byRate)
		why += fmt.Sprintf(" If the slowest calls matter more, %s had a p99 of %s.", steady.Strategy, latency(steady.P99))
	}
	return best, why
}

func (r *Report) result(name string) (Result, bool) {
	i := slices.IndexFunc(r.Results, func(res Result) bool { return res.Strategy == name })
	if i < 0 {
		return Result{}, false
	}
	return r.Results[i], true
}

func (r *Report) danger() string {
	res, ok := r.result(unsafeWrite)
	switch {
	case !ok:
		return ""
	case res.Oversold > 0:
		return fmt.Sprintf("%s is unsafe: the database holds %s orders for %d units.", unsafeWrite, count(res.Orders), LastUnits)
	case res.LostUpdates > 0:
		return fmt.Sprintf("%s is unsafe: %s of its sales never left the stock.", unsafeWrite, count(res.LostUpdates))
	case r.Clients*r.Goroutines == 1:
		return unsafeWrite + " oversold nothing, since a lone caller races nobody. It is unsafe with two."
	}
	return unsafeWrite + " oversold nothing this time, by luck. It is still unsafe."
}

func (r *Report) transactionCost() string {
	tx, _ := r.result(transaction)
	plain, _ := r.result(plainWrite)
	if tx.PerSecond == 0 || plain.PerSecond == 0 {
		return ""
	}
	return fmt.Sprintf("A transaction cost %s times a plain write, going by their rates.", ratio(plain.PerSecond/tx.PerSecond))
}

// shardingGain compares with the guarded update, which shares writes just as shards do.
func (r *Report) shardingGain() string {
	many, _ := r.result(sharded)
	one, _ := r.result(guarded)
	switch {
	case many.PerSecond == 0 || one.PerSecond == 0:
		return ""
	case many.ServerConflicts == nil || one.ServerConflicts == nil:
		return "The server didn't tell its own count of conflicts, so the effect of sharding on them is unknown."
	}
	before, after := per100(one.Conflicts, one), per100(many.Conflicts, many)
	effect := fmt.Sprintf("removed %.0f%% of the conflicts", math.Floor(100*(1-after/before)))
	if before < 0.1 {
		effect = "had hardly any conflicts to remove"
	} else if after >= before {
		effect = "removed none of the conflicts"
	}
	return fmt.Sprintf("Sharding %s of a guarded update, and ran at %s times its rate.", effect, ratio(many.PerSecond/one.PerSecond))
}

// faults says what is wrong with the safe strategies or their figures.
func (r *Report) faults() (found []string) {
	for _, res := range r.Results {
		switch {
		case !res.Safe:
		case !res.Exact():
			found = append(found, fmt.Sprintf("%s went wrong: %s orders and %s left of %d units, and the timed stock is off by %s.",
				res.Strategy, count(res.Orders), count(res.Left), LastUnits, count(res.LostUpdates)))
		case res.GaveUp > 0:
			found = append(found, fmt.Sprintf("%s gave up on %s among conflicts.", res.Strategy, english.Plural(int(res.GaveUp), "call", "")))
		case res.PerSecond*r.Seconds < float64(res.Sales)/2:
			found = append(found, res.Strategy+" ended most of its sales after the time was up, so its rate is rough. Give a longer --duration.")
		}
	}
	return found
}

// per100 returns n for each 100 of a result's sales, or 0 if it is unknown.
func per100(n *int64, r Result) float64 {
	if n == nil {
		return 0
	}
	return 100 * float64(*n) / float64(max(r.Sales, 1))
}
