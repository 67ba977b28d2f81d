package compare

import (
	_ "embed"
	"html/template"
	"io"
	"math"
	"slices"

	"github.com/dustin/go-humanize"
)

//go:embed page.html
var pageSource string

// page is what the template sees.
type page struct {
	*Report
	Rows  []pageRow
	Ticks []tick
}

// A pageRow has a result's figures as text, and the lengths of its marks in percent.
type pageRow struct {
	Result
	Bad, Chosen                                bool
	Rate, Median, Tail, Conflicted, Retried    string
	RateBar, MedianAt, TailAt                  float64
	ConflictBar, RetryBar, StockBar, ExcessBar float64
}

// A tick labels a power of ten on the axis of latencies.
type tick struct {
	At    float64
	Label string
}

// WriteHTML writes the report as one page, which loads nothing and runs no script.
func (r *Report) WriteHTML(w io.Writer) error {
	t, err := template.New("page").Funcs(template.FuncMap{"count": count[int64]}).Parse(pageSource)
	if err != nil {
		return err
	}
	return t.Execute(w, r.page())
}

func (r *Report) page() page {
	orZero := func(n *int64, res Result) float64 {
		if n == nil {
			return 0
		}
		return per100(n, res)
	}
	const shortest = 0.001 // ms
	quickest, slowest, conflicts, orders := math.MaxFloat64, shortest, 1.0, float64(LastUnits)
	for _, res := range r.Results {
		quickest, slowest = min(quickest, max(res.P50, shortest)), max(slowest, res.P99)
		conflicts = max(conflicts, orZero(res.Conflicts, res), orZero(res.Retries, res))
		orders = max(orders, float64(res.Orders), float64(LastUnits+res.Oversold))
	}
	percent := func(part, whole float64) float64 { return math.Round(1e4*part/whole) / 100 }
	low := math.Floor(math.Log10(min(quickest, slowest)))
	high := max(math.Ceil(math.Log10(slowest)), low+1)
	at := func(ms float64) float64 { return percent(math.Log10(max(ms, shortest))-low, high-low) }

	p := page{Report: r}
	for power := low; power <= high; power++ {
		ms := math.Pow(10, power)
		label := humanize.Ftoa(ms) + " ms"
		if power >= 3 {
			label = humanize.Ftoa(ms/1000) + " s"
		}
		p.Ticks = append(p.Ticks, tick{at(ms), label})
	}
	for _, res := range r.Results {
		p.Rows = append(p.Rows, pageRow{
			Result: res, Bad: !res.Safe || !res.Exact(),
			Chosen: slices.ContainsFunc(r.Recommendations, func(rec Recommendation) bool { return rec.Strategy == res.Strategy }),
			Rate:   count(res.PerSecond), Median: latency(res.P50), Tail: latency(res.P99),
			Conflicted: share(res.Conflicts, res), Retried: share(res.Retries, res),
			RateBar: percent(res.PerSecond, r.topRate()), MedianAt: at(res.P50), TailAt: at(res.P99),
			ConflictBar: percent(orZero(res.Conflicts, res), conflicts), RetryBar: percent(orZero(res.Retries, res), conflicts),
			StockBar: percent(float64(min(res.Orders, LastUnits)), orders), ExcessBar: percent(float64(res.Oversold), orders),
		})
	}
	return p
}
