package compare

import (
	_ "embed"
	"io"
	"slices"
)

//go:embed page.css
var pageStyle markup

const pageFrame = `<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>Strategies compared on %s</title>
<style>
%s</style>
</head>
<body>
<main>
<header>
<h1>Strategies compared on %[1]s</h1>
<p class="soft">%[3]s</p>
<p class="soft">%s</p>
<p class="soft">%s, by turnlock compare</p>
</header>
%s
</main>
</body>
</html>
`

// WriteHTML writes the report as one page, which loads nothing and runs no script.
func (r *Report) WriteHTML(w io.Writer) error {
	advice := each(r.Recommendations, func(rec Recommendation) markup {
		return tag(`<div class="card"><h3>%s</h3><strong>%s</strong><p>%s</p></div>`, rec.Job, rec.Strategy, rec.Why)
	})
	findings := each(r.Findings, func(text string) markup { return tag(`<li>%s</li>`, text) }) +
		each(r.Skipped, func(s Skipped) markup { return tag(`<li class="soft">Not measured: %s %s.</li>`, s.Strategy, s.Reason) })
	methods := each(r.Results, func(res Result) markup { return tag(`<dt>%s</dt><dd>%s</dd>`, res.Strategy, res.How) })
	body := section("Recommendation", `<section class="advice">%s</section>`, advice) +
		section("Findings", `<section class="card"><ul>%s</ul></section>`, findings) +
		section("Charts", `<section class="charts">%s</section>`, r.rateChart()+r.orderChart()+r.latencyChart()+r.wasteChart()) +
		section("Figures", `<section class="card">%s</section>`, r.table()) +
		section("What was run", `<dl class="card">%s</dl>`, methods)
	page := tag(pageFrame, r.Server, pageStyle, r.workload(), r.Store, r.Time.Format("2 January 2006, 15:04 MST"), body)
	_, err := io.WriteString(w, string(page))
	return err
}

// section is empty if its content is.
func section(title string, frame, content markup) markup {
	if content == "" {
		return ""
	}
	return tag("\n<h2>%s</h2>\n%s", title, tag(frame, content))
}

func (r *Report) table() markup {
	rows := each(r.Results, func(res Result) markup {
		return tag(`<tr class="%s"><th scope="row">%s</th><td>%s</td><td>%s</td><td>%s</td><td>%s</td><td>%s</td><td>%s</td></tr>`,
			r.class(res), res.Strategy, count(res.PerSecond), alarming(res, res.Oversold), latency(res.P50), latency(res.P99),
			share(res.Conflicts, res), share(res.Retries, res))
	})
	return tag(`<p class="note">%s</p>
<div class="scroll" tabindex="0"><table>
<thead><tr><th>Strategy</th><th>Sales/s</th><th>Oversold</th><th>p50</th><th>p99</th><th>Conflicts</th><th>Retries</th></tr></thead>
<tbody>%s</tbody>
</table></div>`, r.legend(), rows)
}

// class gives a strategy its colour.
func (r *Report) class(res Result) string {
	switch {
	case !res.trusted():
		return "bad"
	case slices.ContainsFunc(r.Recommendations, func(rec Recommendation) bool { return rec.Strategy == res.Strategy }):
		return "chosen"
	}
	return ""
}

// alarming makes n stand out if the strategy oversold.
func alarming(res Result, n int64) markup {
	if res.Oversold > 0 {
		return tag(`<b class="over">%s</b>`, count(n))
	}
	return tag(`%s`, count(n))
}
