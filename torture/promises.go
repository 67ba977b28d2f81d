//go:build unix

package main

import (
	"fmt"
	"slices"

	"github.com/anishathalye/porcupine"

	"github.com/turnlock/turnlock/store"
)

// A promise is checked on the operations of each key in turn.
type promise struct {
	name string
	// judge returns a model and a history for it, which is empty if the promise says nothing
	// about these operations.
	judge func(ops []Op) (porcupine.Model, []porcupine.Operation)
	// needsData says that a store which lost data can't keep it.
	needsData bool
}

var promises = []promise{
	{name: "no-lost-update", judge: noLostUpdate},
	{name: "no-oversell", judge: noOversell},
	{name: "rising-tokens", judge: risingTokens},
	{name: "exclusion", judge: exclusion, needsData: true},
	{name: "once", judge: runsOnce, needsData: true},
	{name: "no-task-twice", judge: func(ops []Op) (porcupine.Model, []porcupine.Operation) { return queueOrder(ops, false) }},
	{name: "no-task-lost", judge: func(ops []Op) (porcupine.Model, []porcupine.Operation) { return queueOrder(ops, true) }, needsData: true},
}

// effects returns the events of a workload's operations that had, or may have had, an effect.
func effects(ops []Op, workload string, describe func(Op) string) (events []event) {
	for _, op := range ops {
		if op.Workload == workload && op.Outcome != noEffect {
			events = append(events, event{Op: op, from: op.Call, to: op.Return, open: op.Outcome == unknown, text: describe(op)})
		}
	}
	return events
}

// noLostUpdate: each increment starts from the number that the one before it left.
func noLostUpdate(ops []Op) (porcupine.Model, []porcupine.Operation) {
	events := effects(ops, "counter", func(op Op) string { return fmt.Sprintf("%d to %d", op.Value, op.Value+1) })
	return linearize(events, func(n int64, e event) (int64, bool) { return n + 1, e.Value == n })
}

// noOversell: each unit is sold once, and buyers are turned away only when none is left.
func noOversell(ops []Op) (porcupine.Model, []porcupine.Operation) {
	events := effects(ops, "stock", func(op Op) string {
		switch {
		case op.Outcome == unknown || op.Value == replayed:
			return "take"
		case op.Value == soldOut:
			return "sold out"
		}
		return fmt.Sprintf("take, leaving %d", op.Value)
	})
	return linearize(events, func(sold int64, e event) (int64, bool) {
		if !e.open && e.Value == soldOut {
			return sold, sold == initialStock
		}
		return sold + 1, sold < initialStock && (e.open || e.Value == replayed || e.Value == initialStock-sold-1)
	})
}

// tokens are the highest so far: of all grants, and of those that exclude all others.
type tokens struct{ Any, Exclusive int64 }

// after returns the tokens after a grant, and whether its own is above those that it excludes.
func (t tokens) after(e event) (tokens, bool) {
	if e.Weight == e.Capacity {
		return tokens{e.Token, e.Token}, e.Token > t.Any
	}
	return tokens{max(t.Any, e.Token), t.Exclusive}, e.Token > t.Exclusive
}

func describeGrant(op Op) string {
	switch {
	case op.Capacity != store.MaxCapacity:
		return fmt.Sprintf("%d of %d permits, token %d", op.Weight, op.Capacity, op.Token)
	case op.Weight == op.Capacity:
		return fmt.Sprint("write lock, token ", op.Token)
	}
	return fmt.Sprint("read lock, token ", op.Token)
}

// risingTokens: a lock that is asked for after another was granted gets a higher token.
func risingTokens(ops []Op) (porcupine.Model, []porcupine.Operation) {
	var events []event
	for _, op := range ops {
		if op.Token != 0 {
			events = append(events, event{Op: op, from: op.Call, to: op.Granted, text: describeGrant(op)})
		}
	}
	return linearize(events, tokens.after)
}

// exclusion: the leases that are trusted at any instant fit together, and come in the order
// of their tokens.
func exclusion(ops []Op) (porcupine.Model, []porcupine.Operation) {
	var events []event
	for _, op := range ops {
		if op.Token != 0 && op.Granted < op.Trusted {
			events = append(events,
				event{Op: op, from: op.Granted, to: op.Granted, text: describeGrant(op)},
				event{Op: op, from: op.Trusted, to: op.Trusted, text: "end of " + describeGrant(op)})
		}
	}
	type lock struct {
		Load   int64
		Tokens tokens
	}
	return linearize(events, func(l lock, e event) (lock, bool) {
		if e.from == e.Trusted {
			return lock{l.Load - e.Weight, l.Tokens}, true
		}
		highest, rose := l.Tokens.after(e)
		return lock{l.Load + e.Weight, highest}, rose && l.Load+e.Weight <= e.Capacity
	})
}

// runsOnce: a key's effect happens once, and every answer is that run's. Once an answer has
// been given, the key is never found abandoned.
func runsOnce(ops []Op) (porcupine.Model, []porcupine.Operation) {
	events := effects(ops, "once", func(op Op) string {
		switch {
		case op.Ran:
			return fmt.Sprint("run ", op.ID)
		case op.Abandoned:
			return "abandoned"
		}
		return fmt.Sprint("replay of ", op.Value)
	})
	for i := range events {
		// Only the saving of a run's result is ever in doubt. Its effect has happened.
		events[i].open = false
	}
	type key struct {
		Run      int64
		Answered bool
	}
	return linearize(events, func(k key, e event) (key, bool) {
		switch {
		case e.Ran:
			return key{e.ID, e.Outcome == done}, k.Run == 0
		case e.Abandoned:
			return k, !k.Answered
		}
		return key{k.Run, true}, k.Run != 0 && e.Value == k.Run
	})
}

// queueOrder: a document's tasks apply once each, in the order in which they were accepted.
// The longest answer gives that order, and the state is the place in it. Unless keepsTasks
// is set, a task that was only submitted may go missing.
func queueOrder(ops []Op, keepsTasks bool) (porcupine.Model, []porcupine.Operation) {
	events := effects(ops, "queue", func(op Op) string { return fmt.Sprint("task ", op.ID, " ", op.Tasks) })
	var order []int64
	for i, e := range events {
		events[i].open = e.open || e.Tasks == nil && !keepsTasks
		if len(e.Tasks) > len(order) {
			order = e.Tasks
		}
	}
	return linearize(events, func(applied int, e event) (int, bool) {
		if applied == len(order) { // no answer shows what came after
			return applied, e.Tasks == nil && !e.open
		}
		return applied + 1, order[applied] == e.ID && (e.Tasks == nil || slices.Equal(e.Tasks, order[:applied+1]))
	})
}
