package compare

import (
	"fmt"
	"math"
	"strings"
	"time"
	"unicode"

	"github.com/dustin/go-humanize"
	"github.com/dustin/go-humanize/english"
)

func milliseconds(d time.Duration) float64 { return float64(d.Microseconds()) / 1000 }

func count[N int | int64 | float64](n N) string { return humanize.Comma(int64(math.Round(float64(n)))) }

// ratio keeps a decimal only while it matters.
func ratio(x float64) string {
	if x >= 9.95 {
		return count(x)
	}
	return fmt.Sprintf("%.1f", x)
}

func latency(ms float64) string {
	switch {
	case ms >= 999.5:
		return ratio(ms/1000) + " s"
	case ms < 0.995:
		return fmt.Sprintf("%.2f ms", ms)
	}
	return ratio(ms) + " ms"
}

// share shows n for each 100 of a result's sales.
func share(n *int64, r Result) string {
	switch {
	case n == nil:
		return "-"
	case *n == 0:
		return "0"
	case per100(n, r) < 0.05:
		return "<0.1"
	}
	return ratio(per100(n, r))
}

func words(parts ...string) string { return strings.TrimSpace(strings.Join(parts, " ")) }

// printable replaces whatever in a server's or a user's text a terminal might act on.
func printable(text string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsPrint(r) {
			return r
		}
		return ' '
	}, text)
}

// workload describes the callers, the items and the time.
func (r *Report) workload() string {
	return fmt.Sprintf("%s × %s on %s, %s for each strategy", english.Plural(r.Clients, "client", ""), english.Plural(r.Goroutines, "goroutine", ""),
		english.Plural(r.Items, "item", ""), time.Duration(math.Round(r.Seconds*float64(time.Second))))
}

// legend explains the figures that their headings don't.
func (r *Report) legend() string {
	text := fmt.Sprintf("Conflicts and retries are per 100 sales. Oversold is the orders in the database beyond the stock, "+
		"after every caller rushed for an item's last %d units.", r.LastUnits)
	for _, res := range r.Results {
		if res.Conflicts != nil && res.ServerConflicts == nil {
			return text + " Conflicts leave out those that the server retried itself: it tells them only to the role clusterMonitor, and not through mongos."
		}
	}
	return text
}

// topRate is the length of the longest bar.
func (r *Report) topRate() (top float64) {
	for _, res := range r.Results {
		top = max(top, res.PerSecond)
	}
	return max(top, 1)
}
