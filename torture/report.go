//go:build unix

package main

import (
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"text/tabwriter"
	"time"
)

// picturesKept bounds the pictures of one promise in one trial.
const picturesKept = 3

// A verdict is the result of a trial.
type verdict struct {
	*trial
	history  history
	findings []finding
	// err is what ended the trial early, such as a lack of progress.
	err error
}

// broken counts the keys on which each promise was broken, with or without an excuse.
func (v verdict) broken(excused bool) map[string]int {
	keys := map[string]int{}
	for _, f := range v.findings {
		if f.excused == excused && !f.timedOut {
			keys[f.promise]++
		}
	}
	return keys
}

// failures lists why the trial failed, if it did.
func (v verdict) failures() (reasons []string) {
	if v.err != nil {
		reasons = append(reasons, v.err.Error())
	}
	for _, promise := range v.topology.mustBreak {
		if v.broken(false)[promise] == 0 {
			reasons = append(reasons, "the control failed to break "+promise)
		}
	}
	for _, f := range v.findings {
		switch {
		case f.timedOut:
			reasons = append(reasons, fmt.Sprintf("the check of %s on %s timed out", f.promise, f.key))
		case !f.excused && len(v.topology.mustBreak) == 0:
			reasons = append(reasons, fmt.Sprintf("%s is broken on %s", f.promise, f.key))
		}
	}
	return reasons
}

// keep saves the history and the pictures of its findings, if there is anything to see.
func (v verdict) keep() error {
	if v.err == nil && len(v.findings) == 0 {
		return os.RemoveAll(v.dir)
	}
	drawn := map[string]int{}
	for _, f := range v.findings {
		name := f.promise
		if f.excused {
			name = "excused-" + name
		}
		if drawn[name]++; drawn[name] <= picturesKept {
			if err := f.draw(filepath.Join(v.dir, name+"."+f.key+".html")); err != nil {
				return err
			}
		}
	}
	text, err := json.MarshalIndent(v.history, "", "\t")
	if err != nil {
		return err
	}
	return os.WriteFile(filepath.Join(v.dir, "history.json"), text, 0o644)
}

// lostUpdates returns how many increments were acknowledged, and how many of those the
// counter is short of at the end.
func (h history) lostUpdates() (acknowledged, lost int64) {
	var last Op
	for _, op := range h.Ops {
		if op.Workload == "counter" && op.Outcome == done {
			acknowledged++
			if op.Return > last.Return {
				last = op
			}
		}
	}
	return acknowledged, max(0, acknowledged-last.Value-1)
}

func printVerdicts(out io.Writer, verdicts []verdict) {
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "store\toperations\tdone\tunknown\tfaults\tslowest recovery\tviolations\tafter lost data\tverdict")
	for _, v := range verdicts {
		outcomes, violations, excused := map[outcome]int{}, 0, 0
		for _, op := range v.history.Ops {
			outcomes[op.Outcome]++
		}
		for _, f := range v.findings {
			if f.excused {
				excused++
			} else {
				violations++
			}
		}
		word := "ok"
		if len(v.failures()) > 0 {
			word = "FAILED"
		} else if len(v.topology.mustBreak) > 0 {
			word = "caught, as it must be"
		}
		fmt.Fprintf(table, "%s\t%d\t%d\t%d\t%d\t%s\t%d\t%d\t%s\n", v.topology.name, len(v.history.Ops), outcomes[done], outcomes[unknown],
			len(v.history.Strikes), v.slowest.Round(100*time.Millisecond), violations, excused, word)
	}
	_ = table.Flush()
	for _, v := range verdicts {
		v.printDetails(out)
	}
}

func (v verdict) printDetails(out io.Writer) {
	fmt.Fprintf(out, "\n%s\n", v.topology.name)
	faults, finished := map[string]int{}, map[string]int{}
	for _, s := range v.history.Strikes {
		faults[s.Fault]++
	}
	for _, op := range v.history.Ops {
		if op.Outcome == done {
			finished[op.Workload]++
		}
	}
	list := func(title string, counts map[string]int) {
		separator := "  " + title + ": "
		for _, name := range slices.Sorted(maps.Keys(counts)) {
			fmt.Fprintf(out, "%s%s %d", separator, name, counts[name])
			separator = "; "
		}
		if len(counts) > 0 {
			fmt.Fprintln(out)
		}
	}
	list("done", finished)
	list("faults", faults)
	list("keys with a broken promise", v.broken(false))
	list("keys with a broken promise after lost data", v.broken(true))
	if acknowledged, lost := v.history.lostUpdates(); lost > 0 {
		fmt.Fprintf(out, "  lost %d of %d acknowledged increments\n", lost, acknowledged)
	}
	for _, reason := range v.failures() {
		fmt.Fprintln(out, "  FAILED:", reason)
	}
	if v.err != nil || len(v.findings) > 0 {
		fmt.Fprintln(out, "  history, logs and pictures:", v.dir)
	}
}
