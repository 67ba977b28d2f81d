package main

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/turnlock/turnlock"
)

// crowdedWaiters is how many of a lock's waiters are shown when the screen is too small for all.
const crowdedWaiters = 3

// watch lists the locks again and again, until a signal ends the process.
func (a *app) watch(cmd *cobra.Command, f *lsFlags, prefix string) error {
	client, err := a.connect(cmd)
	if err != nil {
		return err
	}
	defer client.Close()

	show := (&changeLog{json: f.json}).show
	if !f.json && takesEscapes(os.Stdout) {
		show = redraw
	}
	for first := true; ; first = false {
		began := time.Now()
		ctx, cancel := context.WithTimeout(cmd.Context(), listTimeout)
		states, err := client.List(ctx, prefix)
		cancel()
		if err != nil && first {
			return storeError(err)
		}
		if err := show(states, err); err != nil {
			return &exitError{exitSystem, err}
		}
		time.Sleep(max(time.Duration(f.interval), time.Since(began))) // a long list gets half of the time at most
	}
}

// changeLog shows listings to a program or a file: only those that differ from the last.
type changeLog struct {
	json bool
	last string
}

func (l *changeLog) show(states []turnlock.State, failure error) (err error) {
	var b strings.Builder
	fmt.Fprintln(&b, failure != nil)
	for _, s := range states {
		fmt.Fprintf(&b, "%q %d", s.Name, len(s.Holders))
		for _, e := range slices.Concat(s.Holders, s.Waiters) {
			fmt.Fprintln(&b, "", e.Token, e.Mode, stateOf(e, ""))
		}
	}
	switch {
	case b.String() == l.last:
	case failure != nil:
		say("%v; still trying", failure)
	case l.json:
		_, err = fmt.Println(jsonText(listedLocks(states), ""))
	default:
		_, err = fmt.Printf("%s\n%s\n", summary(states), table(tableRows(states), true))
	}
	l.last = b.String()
	return err
}

// redraw paints a terminal. Each frame is one write that turns the wrapping of lines off and
// on again, so there is nothing to restore when the process is killed or suspended.
func redraw(states []turnlock.State, failure error) error {
	const home, noWrap, wrap, clearRight, clearBelow = "\x1b[H", "\x1b[?7l", "\x1b[?7h", "\x1b[K", "\x1b[J"
	width, height, err := term.GetSize(int(os.Stdout.Fd()))
	if err != nil || width == 0 || height == 0 {
		width, height = 80, 24
	}
	var frame strings.Builder
	frame.WriteString(home + noWrap)
	for _, line := range screenLines(states, failure, width, height-1) { // the cursor has the last line
		frame.WriteString(line + clearRight + "\n")
	}
	_, err = io.WriteString(os.Stdout, frame.String()+clearBelow+wrap)
	return err
}

// screenLines fits a listing into a number of lines. If that takes cutting, the longest queues come first.
func screenLines(states []turnlock.State, failure error, width, height int) []string {
	if failure != nil {
		lines := []string{time.Now().Format(time.TimeOnly) + "  no listing; still trying", ""}
		for part := range slices.Chunk([]rune(escape(plain(failure.Error()))), max(width-1, 1)) {
			lines = append(lines, string(part))
		}
		return lines[:min(len(lines), height)]
	}
	const above = 3 // the summary, a gap and the heading
	room := max(height-above, 1)
	holders, waiters := census(states)
	var rows []row
	if holders+waiters <= room {
		rows = tableRows(states)
	} else {
		rows = crowdedRows(states, room)
	}
	text := summary(states) + "\n\n" + narrowTable(rows, width)
	if holders+waiters > room {
		text += fmt.Sprintf("(%d of %d shown, longest queues first)\n", len(rows), holders+waiters)
	}
	lines := strings.Split(strings.TrimSuffix(text, "\n"), "\n")
	return lines[:min(len(lines), height)]
}

// narrowTable gives up the tokens, and then the middle of long names, to fit a width.
func narrowTable(rows []row, width int) string {
	const shortestName = 16
	excess := func(text string) int {
		heading, _, _ := strings.Cut(text, "\n")
		return len(heading) + len("59m59s") - len("LEFT") - width
	}
	text := table(rows, true)
	if excess(text) > 0 {
		text = table(rows, false)
	}
	if over := excess(text); over > 0 {
		keep := max(strings.Index(text, "STATE")-len("  ")-over, shortestName) - 1
		for i, r := range rows {
			if name := []rune(r.name); len(name) > keep+1 {
				rows[i].name = string(name[:keep/2]) + "…" + string(name[len(name)-(keep+1)/2:])
			}
		}
		text = table(rows, false)
	}
	return text
}

// crowdedRows leaves one line of the room for a footer.
func crowdedRows(states []turnlock.State, room int) (rows []row) {
	states = slices.Clone(states)
	slices.SortFunc(states, func(a, b turnlock.State) int {
		return cmp.Or(cmp.Compare(len(b.Waiters), len(a.Waiters)), strings.Compare(a.Name, b.Name))
	})
	share := max((room-1)/len(states), crowdedWaiters+1) // rows for each lock
	for _, s := range states {
		if len(rows) >= room-1 {
			break
		}
		s.Holders = s.Holders[:min(len(s.Holders), max(share-len(s.Waiters), share/2))]
		s.Waiters = s.Waiters[:min(len(s.Waiters), share-len(s.Holders))]
		rows = append(rows, tableRows([]turnlock.State{s})...)
	}
	return rows[:min(len(rows), room-1)]
}

func census(states []turnlock.State) (holders, waiters int) {
	for _, s := range states {
		holders, waiters = holders+len(s.Holders), waiters+len(s.Waiters)
	}
	return holders, waiters
}

func summary(states []turnlock.State) string {
	holders, waiters := census(states)
	return fmt.Sprintf("%s  locks: %d  holders: %d  waiters: %d", time.Now().Format(time.TimeOnly), len(states), holders, waiters)
}
