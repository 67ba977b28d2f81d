//go:build unix

package main

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"slices"
	"time"

	"github.com/anishathalye/porcupine"
)

// An event is something that an operation did at one instant between from and to.
type event struct {
	Op
	from, to instant
	// open says that it may instead have happened at any later time, or never.
	open bool
	text string
	// last marks the end of a history, and no operation.
	last bool
}

// linearize prepares events for Porcupine. step returns the state after an event, and
// whether that event can happen in the given state. The first state is S's zero value.
//
// An open event that never happened takes its place after a last one that is added here.
// Were it free to do nothing anywhere, the search would double with each of them.
func linearize[S comparable](events []event, step func(S, event) (S, bool)) (porcupine.Model, []porcupine.Operation) {
	type state struct {
		value S
		over  bool
	}
	model := porcupine.Model{
		Init: func() any { return state{} },
		Step: func(before, input, _ any) (bool, any) {
			s, e := before.(state), input.(event)
			if s.over || e.last {
				return true, state{over: true}
			}
			next, ok := step(s.value, e)
			return ok, state{value: next}
		},
		DescribeOperation: func(input, _ any) string { return input.(event).text },
		DescribeState:     func(s any) string { return fmt.Sprintf("%+v", s.(state).value) },
	}
	if len(events) == 0 {
		return model, nil
	}
	var end instant
	for _, e := range events {
		end = max(end, e.from+1, e.to+1)
	}
	var history []porcupine.Operation
	var lanes []instant // when each row of the picture is free again
	for _, e := range append(events, event{from: end + 1, to: end + 1, last: true, text: "end"}) {
		switch {
		case e.open:
			e.to, e.text = end+2, e.text+" (unknown)"
		case e.to == 0: // its client died
			e.to = end
		}
		lane := slices.IndexFunc(lanes, func(free instant) bool { return free < e.from })
		if lane < 0 {
			lane, lanes = len(lanes), append(lanes, 0)
		}
		lanes[lane] = e.to
		if !e.last {
			e.text = fmt.Sprintf("client %d: %s", e.Client, e.text)
		}
		history = append(history, porcupine.Operation{ClientId: lane, Input: e, Call: int64(e.from), Return: int64(e.to)})
	}
	return model, history
}

// A finding is a key on which a promise was not shown to hold.
type finding struct {
	promise, key string
	timedOut     bool
	// excused says that the store lost data while the key was in use, and the promise needs it.
	excused bool
	// draw writes Porcupine's picture.
	draw func(path string) error
}

// check holds a history to every promise. A check that takes longer than limit is a finding.
func check(h history, limit time.Duration) (findings []finding) {
	byKey := map[string][]Op{}
	for _, op := range h.Ops {
		byKey[op.Key] = append(byKey[op.Key], op)
	}
	for _, p := range promises {
		for _, key := range slices.Sorted(maps.Keys(byKey)) {
			model, events := p.judge(byKey[key])
			if len(events) == 0 {
				continue
			}
			result := porcupine.CheckOperationsTimeout(model, events, limit)
			if result == porcupine.Ok {
				continue
			}
			findings = append(findings, finding{
				promise: p.name, key: key, timedOut: result == porcupine.Unknown,
				excused: result == porcupine.Illegal && p.needsData && h.lostDataOf(byKey[key]) && p.holdsAroundLosses(h, byKey[key], limit),
				draw: func(path string) error {
					_, info := porcupine.CheckOperationsVerbose(model, events, limit)
					return porcupine.VisualizePath(model, info, path)
				},
			})
		}
	}
	return findings
}

// lostDataOf reports whether the store lost data between the first of ops and the last.
func (h history) lostDataOf(ops []Op) bool {
	first, last := instant(math.MaxInt64), instant(0)
	for _, op := range ops {
		first, last = min(first, op.Call), max(last, op.Trusted, cmp.Or(op.Return, op.Call+opTimeout))
	}
	return slices.ContainsFunc(h.Strikes, func(s strike) bool { return s.LosesData && first < s.End && s.Start < last })
}

// holdsAroundLosses reports whether the leases that no loss of data touched keep the promise.
// It lets a key that is in use for long, such as the counter's, be excused only in part.
func (p promise) holdsAroundLosses(h history, ops []Op, limit time.Duration) bool {
	model, events := p.judge(slices.DeleteFunc(slices.Clone(ops), func(op Op) bool { return op.Token == 0 || h.lostDataOf([]Op{op}) }))
	return len(events) == 0 || porcupine.CheckOperationsTimeout(model, events, limit) == porcupine.Ok
}
