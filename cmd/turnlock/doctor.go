package main

import (
	"fmt"
	"os"
	"strings"

	"github.com/mitchellh/go-wordwrap"
	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/turnlock/turnlock/internal/doctor"
)

// exitUnsafe is sysexits(3)'s status for a wrong configuration.
const exitUnsafe = 78

// diagnosis is what `doctor --json` prints.
type diagnosis struct {
	Store    string           `json:"store,omitempty"`
	Verdict  doctor.Level     `json:"verdict"`
	Findings []doctor.Finding `json:"findings"`
}

func (a *app) doctorCommand() *cobra.Command {
	var asJSON, strict bool
	cmd := &cobra.Command{
		Use:   "doctor [flags]",
		Short: "Check that a store is safe for locks, and say how to mend it",
		Long: `Check what the safety of locks rests on in the store: reachability, permissions,
version, eviction, persistence, replicas, failover, clocks and the file system.
Then pass a real lock between two clients. No setting is changed.

The exit status is 0 if the store can be used, or 64 for a bad URL, 69 if it is
unreachable or takes no lock, and 78 if it is unsafe.`,
		Example: `  turnlock doctor --store redis://db:6379
  turnlock doctor --quiet --strict        # in a deployment's checks
  turnlock doctor --json | jq -r '.findings[].fix // empty'`,
		Args: noArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			address, err := a.storeURL(cmd)
			if err != nil {
				return err
			}
			report := doctor.Examine(cmd.Context(), address)
			d := diagnosis{report.Store, report.Verdict(), report.Findings}
			for i := range d.Findings {
				d.Findings[i].Detail = plain(d.Findings[i].Detail)
			}
			status := d.status(report.BadURL, strict)
			switch {
			case asJSON:
				err = emit(jsonText(d, "  ") + "\n")
			case !a.quiet || status != 0:
				err = emit(d.text(a.quiet))
			}
			if status != 0 {
				return &exitError{status: status}
			}
			return err
		},
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "print JSON")
	cmd.Flags().BoolVar(&strict, "strict", false, "exit with 78 on a warning too")
	return cmd
}

func (d diagnosis) status(badURL, strict bool) int {
	switch {
	case badURL:
		return exitUsage
	case d.Verdict == doctor.Failed:
		return exitUnavailable
	case d.Verdict == doctor.Unsafe, d.Verdict == doctor.Warning && strict:
		return exitUnsafe
	}
	return 0
}

func (d diagnosis) text(problemsOnly bool) string {
	const (
		heading   = "%-10s %-14s "
		narrowest = 20 // a narrower column is harder to read than long lines
	)
	indent := fmt.Sprintf(heading, "", "")
	width, _, _ := term.GetSize(int(os.Stdout.Fd())) // zero unless it is a terminal
	var b strings.Builder
	if d.Store != "" {
		fmt.Fprintf(&b, "%s\n\n", escape(d.Store))
	}
	for _, f := range d.Findings {
		if problemsOnly && f.Level == doctor.OK {
			continue
		}
		level, paragraphs := string(f.Level), []string{f.Detail}
		if f.Level != doctor.OK {
			level = strings.ToUpper(level)
			if len(f.Servers) > 0 {
				paragraphs = append(paragraphs, "On: "+strings.Join(f.Servers, ", "))
			}
			paragraphs = append(paragraphs, "Fix: "+f.Fix)
		}
		margin := fmt.Sprintf(heading, level, f.Check)
		for _, paragraph := range paragraphs {
			if paragraph = escape(paragraph); width-len(indent) >= narrowest {
				paragraph = wordwrap.WrapString(paragraph, uint(width-len(indent)))
			}
			for line := range strings.SplitSeq(paragraph, "\n") {
				b.WriteString(margin + line + "\n")
				margin = indent
			}
		}
	}
	return b.String() + "\n" + verdictText(d.Verdict) + "\n"
}

func verdictText(verdict doctor.Level) string {
	switch verdict {
	case doctor.Unsafe:
		return "This store is unsafe for locks."
	case doctor.Failed:
		return "This store can't be used."
	case doctor.Warning:
		return "Locks work. The warnings say what could lose or stall them."
	case doctor.Unchecked:
		return "Locks work. Not everything could be checked."
	default:
		return "Locks work, and nothing was found."
	}
}
