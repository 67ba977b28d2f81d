package compare

import (
	"fmt"
	"io"
	"math"
	"strings"

	"github.com/mitchellh/go-wordwrap"
)

const (
	lineWidth = 80
	barWidth  = 10
	textRow   = "%-17s %8s %s %7s %7s %9s %7s %s\n"
)

// A style is a terminal's code for a colour or a weight.
type style string

const (
	plain style = ""
	bold  style = "1"
	faint style = "2"
	red   style = "31"
	green style = "32"
)

// WriteText writes the report for a terminal that is 80 columns wide.
func (r *Report) WriteText(w io.Writer, colour bool) error {
	var b strings.Builder
	paint := func(s style, text string) string {
		if !colour || s == plain {
			return text
		}
		return "\x1b[" + string(s) + "m" + text + "\x1b[0m"
	}
	fmt.Fprintf(&b, "%s at %s\n%s\n\n", paint(bold, r.Server), r.Store, r.workload())
	fmt.Fprintf(&b, textRow, "STRATEGY", "SALES/S", bar(0, barWidth), "P50", "P99", "CONFLICTS", "RETRIES", "OVERSOLD")
	for _, res := range r.Results {
		barStyle, soldStyle := green, plain
		if !res.trusted() {
			barStyle, soldStyle = red, red
		}
		fmt.Fprintf(&b, textRow, res.Strategy, count(res.PerSecond), paint(barStyle, bar(res.PerSecond/r.topRate(), barWidth)),
			latency(res.P50), latency(res.P99), share(res.Conflicts, res), share(res.Retries, res),
			paint(soldStyle, fmt.Sprintf("%8s", count(res.Oversold))))
	}
	fmt.Fprintf(&b, "\n%s\n", paint(faint, fold(r.legend(), "", "")))

	list := func(title string, lines []string) {
		if len(lines) > 0 {
			fmt.Fprintf(&b, "\n%s\n%s\n", paint(bold, title), strings.Join(lines, "\n"))
		}
	}
	var skipped, findings, advice []string
	for _, s := range r.Skipped {
		skipped = append(skipped, fold(s.Strategy+" "+s.Reason+".", "- ", "  "))
	}
	for _, finding := range r.Findings {
		findings = append(findings, fold(finding, "- ", "  "))
	}
	for _, rec := range r.Recommendations {
		advice = append(advice, "- "+rec.Job+": "+paint(green, rec.Strategy), fold(rec.Why, "  ", "  "))
	}
	list("Not measured", skipped)
	list("Findings", findings)
	list("Recommendation", advice)
	_, err := io.WriteString(w, b.String())
	return err
}

// bar fills a part of width cells, in eighths of a cell. Any part above zero shows.
func bar(part float64, width int) string {
	eighths := int(math.Ceil(part * float64(8*width)))
	text := strings.Repeat("█", eighths/8)
	if rest := eighths % 8; rest > 0 {
		text += string('█' + rune(8-rest))
	}
	return fmt.Sprintf("%-*s", width, text)
}

// fold breaks text between words, and indents it. The first line's indent is as wide as the others'.
func fold(text, first, rest string) string {
	return first + strings.ReplaceAll(wordwrap.WrapString(text, uint(lineWidth-len(rest))), "\n", "\n"+rest)
}
