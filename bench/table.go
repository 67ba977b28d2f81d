package main

import (
	"fmt"
	"io"
	"math"
	"slices"
	"strings"
	"text/tabwriter"

	"github.com/dustin/go-humanize"
)

// ours is Turnlock's name as a contender.
const ours = "turnlock"

// A result is one line of a table.
type result struct {
	name    string
	figures []figure
	// target applies to our ratio to the best peer or, in a line without
	// peers, to our figure.
	target target
}

type figure struct {
	contender string
	value     float64
}

// A target says which way is better and, unless its bound is 0, what is enough.
type target struct {
	bound         float64
	lowerIsBetter bool
}

func atLeast(bound float64) target { return target{bound, false} }
func atMost(bound float64) target  { return target{bound, true} }

func (r result) figure(contender string) (float64, bool) {
	i := slices.IndexFunc(r.figures, func(f figure) bool { return f.contender == contender })
	if i < 0 {
		return 0, false
	}
	return r.figures[i].value, true
}

// score returns the number that the target applies to.
func (r result) score() (score float64, isRatio bool) {
	own, ok := r.figure(ours)
	var peers []float64
	for _, f := range r.figures {
		if f.contender != ours {
			peers = append(peers, f.value)
		}
	}
	switch {
	case !ok || len(peers) == 0:
		return own, false
	case r.target.lowerIsBetter:
		return own / slices.Min(peers), true
	default:
		return own / slices.Max(peers), true
	}
}

// missed is written so that a score that is not a number misses.
func (r result) missed() bool {
	score, _ := r.score()
	met := score >= r.target.bound
	if r.target.lowerIsBetter {
		met = score <= r.target.bound
	}
	return r.target.bound != 0 && !met
}

func printTable(out io.Writer, results []result) {
	var contenders []string
	for _, r := range results {
		for _, f := range r.figures {
			if !slices.Contains(contenders, f.contender) {
				contenders = append(contenders, f.contender)
			}
		}
	}
	w := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	fmt.Fprintf(w, "\t%s\tratio\ttarget\t\n", strings.Join(contenders, "\t"))
	for _, r := range results {
		cells := []string{r.name}
		for _, c := range contenders {
			cell := "-"
			if value, ok := r.figure(c); ok {
				cell = formatNumber(value)
			}
			cells = append(cells, cell)
		}
		fmt.Fprintln(w, strings.Join(append(cells, r.verdict()...), "\t"))
	}
	_ = w.Flush()
}

// verdict returns the last three cells: ratio, target, and pass or miss.
func (r result) verdict() []string {
	ratio, unit := "-", ""
	if score, isRatio := r.score(); isRatio {
		ratio, unit = fmt.Sprintf("%.2fx", score), "x"
	}
	if r.target.bound == 0 {
		return []string{ratio, "-", ""}
	}
	relation, outcome := ">= ", "pass"
	if r.target.lowerIsBetter {
		relation = "<= "
	}
	if r.missed() {
		outcome = "MISS"
	}
	return []string{ratio, relation + formatNumber(r.target.bound) + unit, outcome}
}

func formatNumber(v float64) string {
	if v >= 100 || v == math.Round(v) {
		return humanize.Comma(int64(math.Round(v)))
	}
	return fmt.Sprintf("%.2f", v)
}
