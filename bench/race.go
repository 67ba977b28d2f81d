package main

import (
	"cmp"
	"context"
	"fmt"
	"runtime"
	"slices"
	"time"

	"github.com/turnlock/turnlock/internal/load"
)

// A race is a row in which contenders take turns at one workload.
type race struct {
	name       string
	round      time.Duration
	contenders []contender
	metrics    []metric
}

// A contender is Turnlock or a peer, set to one workload.
type contender struct {
	name string
	// open connects, within the scope, and returns the workload.
	open func(context.Context, *scope) (roundFunc, error)
}

// A roundFunc runs a workload for about d.
type roundFunc func(ctx context.Context, d time.Duration) (sample, error)

// A sample is one round's measurements.
type sample struct {
	perSecond   float64
	longestWait time.Duration
	conflicts   float64 // the server's, for each operation
}

// A metric makes one line of the table out of a race's samples.
type metric struct {
	label  string
	value  func(sample) float64
	target target
}

// throughput must be at least ratio times the best peer's. Zero sets no target.
func throughput(ratio float64) metric {
	return metric{"ops/s", func(s sample) float64 { return s.perSecond }, atLeast(ratio)}
}

// longestWait must be at most ratio times the best peer's. Zero sets no target.
func longestWait(ratio float64) metric {
	return metric{"longest wait, ms", func(s sample) float64 { return s.longestWait.Seconds() * 1000 }, atMost(ratio)}
}

func (r race) row() row { return row{r.name, r.measure} }

func (r race) measure(ctx context.Context, sc *scope, s settings) ([]result, error) {
	round := cmp.Or(s.round, r.round)
	var names []string
	var runs []roundFunc
	for _, c := range r.contenders {
		if !s.contenders.MatchString(c.name) {
			continue
		}
		run, err := c.open(ctx, sc)
		if err == nil {
			_, err = run(ctx, round/2) // fills pools and loads scripts
		}
		if err != nil {
			return nil, fmt.Errorf("%s: %w", c.name, err)
		}
		names, runs = append(names, c.name), append(runs, run)
	}
	if len(runs) == 0 {
		return nil, nil
	}

	samples := make([][]sample, len(runs))
	for first := range s.rounds {
		for turn := range runs {
			i := (first + turn) % len(runs)
			runtime.GC() // nobody pays for another's garbage
			sample, err := runs[i](ctx, round)
			if err != nil {
				return nil, fmt.Errorf("%s: %w", names[i], err)
			}
			samples[i] = append(samples[i], sample)
		}
	}

	var results []result
	for _, m := range r.metrics {
		res := result{name: r.name + ": " + m.label, target: m.target}
		if len(names) < len(r.contenders) {
			res.target.bound = 0 // the best peer may be among those left out
		}
		for i, name := range names {
			res.figures = append(res.figures, figure{name, median(samples[i], m.value)})
		}
		results = append(results, res)
	}
	return results, nil
}

func median(samples []sample, value func(sample) float64) float64 {
	var values []float64
	for _, s := range samples {
		values = append(values, value(s))
	}
	slices.Sort(values)
	return (values[(len(values)-1)/2] + values[len(values)/2]) / 2
}

// An operation is a worker's nth unit of work. It reports how long it waited.
type operation func(ctx context.Context, worker, n int) (wait time.Duration, err error)

// repeat is [load.Repeat], and also finds the longest wait.
func repeat(ctx context.Context, d time.Duration, workers int, op operation) (sample, error) {
	longest := make([]time.Duration, workers)
	perSecond, err := load.Repeat(ctx, d, workers, func(ctx context.Context, worker, n int) error {
		wait, err := op(ctx, worker, n)
		if wait > longest[worker] {
			longest[worker] = wait
		}
		return err
	})
	return sample{perSecond: perSecond, longestWait: slices.Max(longest)}, err
}
