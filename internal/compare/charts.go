package compare

import (
	"math"

	"github.com/dustin/go-humanize"
	"github.com/dustin/go-humanize/english"
)

// The charts are rows of boxes and not pictures, so that their text keeps its size on a phone.

// chart has a row for each strategy, with the marks and the value that row returns.
func (r *Report) chart(title string, note, axis markup, row func(Result) (marks markup, value any)) markup {
	rows := each(r.Results, func(res Result) markup {
		marks, value := row(res)
		return tag(`<div class="row %s"><span class="name">%s</span>%s<span class="value">%s</span></div>`, r.class(res), res.Strategy, marks, value)
	})
	return tag(`
<figure class="card">
<figcaption><h3>%s</h3><p class="note">%s</p></figcaption>
<div class="chart">%s%s</div>
</figure>`, title, note, rows, axis)
}

func percent(part, whole float64) float64 { return math.Round(1e4*part/whole) / 100 }

// box is a bar, or nothing for a part of zero.
func box(class string, part, whole float64) markup {
	if part <= 0 {
		return ""
	}
	return tag(`<i class="bar %s" style="width: %s%%"></i>`, class, percent(part, whole))
}

func key(class, label string) markup {
	return tag(` <span><i class="key %s"></i>%s</span>`, class, label)
}

func (r *Report) rateChart() markup {
	note := "More is better." + key("chosen", "Recommended") + key("excess", "Unsafe")
	return r.chart("Sales a second", note, "", func(res Result) (markup, any) {
		return tag(`<span class="track">%s</span>`, box("", res.PerSecond, r.topRate())), count(res.PerSecond)
	})
}

func (r *Report) orderChart() markup {
	top := float64(LastUnits)
	for _, res := range r.Results {
		top = max(top, float64(res.Orders))
	}
	note := "Counted in the database." + key("", "Covered") + key("excess", "Oversold")
	return r.chart("Orders for the last "+english.Plural(LastUnits, "unit", ""), note, "", func(res Result) (markup, any) {
		marks := box("stock", float64(min(res.Orders, LastUnits)), top) + box("excess", float64(res.Orders-LastUnits), top)
		return tag(`<span class="track">%s</span>`, marks), alarming(res, res.Orders)
	})
}

func (r *Report) latencyChart() markup {
	power := func(ms float64) float64 { return math.Log10(max(ms, 0.001)) }
	low, high := math.Inf(1), math.Inf(-1)
	for _, res := range r.Results {
		low, high = min(low, math.Floor(power(res.P50))), max(high, math.Floor(power(res.P99))+1)
	}
	at := func(ms float64) float64 { return percent(power(ms)-low, high-low) }
	var rules, labels markup
	for p := low; p <= high; p++ {
		ms := math.Pow(10, p)
		label := humanize.Ftoa(ms) + " ms"
		if ms >= 1000 {
			label = count(ms/1000) + " s"
		}
		rules += tag(`<i class="rule" style="left: %s%%"></i>`, at(ms))
		labels += tag(`<span style="left: %s%%">%s</span>`, at(ms), label)
	}
	const note = "From ● p50 to ○ p99, on a logarithmic scale. Less is better."
	return r.chart("Time for one sale", note, tag(`<div class="axis">%s</div>`, labels), func(res Result) (markup, any) {
		return tag(`<span class="track log">%s<i class="span" style="left: %s%%; right: calc(100%% - %s%%)"></i>`+
			`<i class="dot tail" style="left: %[3]s%%"></i><i class="dot" style="left: %[2]s%%"></i></span>`,
			rules, at(res.P50), at(res.P99)), latency(res.P50) + " – " + latency(res.P99)
	})
}

func (r *Report) wasteChart() markup {
	top := 1.0
	for _, res := range r.Results {
		top = max(top, per100(res.Conflicts, res), per100(res.Retries, res))
	}
	note := "Less is better." + key("", "Conflicts") + key("second", "Retries")
	return r.chart("Wasted work in 100 sales", note, "", func(res Result) (markup, any) {
		marks := box("", per100(res.Conflicts, res), top) + box("second", per100(res.Retries, res), top)
		return tag(`<span class="track pair">%s</span>`, marks), share(res.Conflicts, res) + " / " + share(res.Retries, res)
	})
}
