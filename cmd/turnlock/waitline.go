package main

import (
	"fmt"
	"os"
	"sync"

	"github.com/turnlock/turnlock"
)

// waitLine tells a person at a terminal what the command is waiting for. It
// prints a line for each change rather than redrawing one, since the holder is
// often writing to the same terminal.
type waitLine struct {
	name    string
	visible bool
	queued  chan struct{} // closed once the store has said to wait

	mu      sync.Mutex
	holders []turnlock.Entry
	last    string
}

func (a *app) newWaitLine(name string) *waitLine {
	return &waitLine{name: name, queued: make(chan struct{}), visible: !a.quiet && isTerminal(os.Stderr)}
}

func (w *waitLine) update(p turnlock.Position) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.last == "" {
		close(w.queued)
	}
	w.holders = p.Holders
	text := fmt.Sprintf("waiting for %q, %s; number %d in the queue", w.name, heldBy(p.Holders), p.Place)
	if w.visible && text != w.last {
		say("%s", text)
	}
	w.last = text
}

// seen returns the latest holders, and whether the store has said to wait.
func (w *waitLine) seen() ([]turnlock.Entry, bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.holders, w.last != ""
}
