package compare

import (
	"fmt"
	"io"

	"github.com/dustin/go-humanize/english"
)

// Step is a part of a run.
type Step string

// The steps, in order. Those from Preparing to Rushing come once for each strategy.
const (
	Creating  Step = "creating"
	Preparing Step = "preparing"
	WarmingUp Step = "warming up"
	Timing    Step = "timing"
	Rushing   Step = "selling out"
	Removing  Step = "removing"
	Done      Step = "done"
)

// Progress says where a run is.
type Progress struct {
	Step Step
	// Scratch is in the name of all that the run creates. It comes with Creating and Removing.
	Scratch string
	// Strategy is the Number'th Of those to run.
	Strategy   string
	Number, Of int
	// Part is how much of the step's time has passed, and Sales how many it has made.
	Part  float64
	Sales int64
}

// ProgressOn returns a [Config.Progress] that redraws one line on a terminal, and elsewhere
// writes a line for each strategy. It names the scratch space for good, in case the process is killed.
func ProgressOn(w io.Writer, terminal bool) func(Progress) {
	return func(p Progress) {
		var line string
		switch {
		case p.Step == Creating:
			line = fmt.Sprintf("Working in %s, which is removed afterwards.\n", p.Scratch)
		case p.Step == Preparing && !terminal:
			line = fmt.Sprintf("[%d/%d] %s\n", p.Number, p.Of, p.Strategy)
		case !terminal, p.Step == Done:
		case p.Step == Removing:
			line = "Removing " + p.Scratch
		case p.Step == Timing:
			line = fmt.Sprintf("[%d/%d] %-17s %s %s", p.Number, p.Of, p.Strategy, bar(p.Part, barWidth), english.Plural(int(p.Sales), "sale", ""))
		default:
			line = fmt.Sprintf("[%d/%d] %-17s %s", p.Number, p.Of, p.Strategy, p.Step)
		}
		if terminal {
			line = "\r\x1b[K" + line
		}
		if line != "" {
			_, _ = io.WriteString(w, line) // the race goes on unseen
		}
	}
}
