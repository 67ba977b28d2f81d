//go:build unix

package main

import (
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/turnlock/turnlock/store"
)

// inTurn numbers operations from 1, and gives those without times one interval after another.
func inTurn(ops ...Op) history {
	ops = slices.Clone(ops)
	for i := range ops {
		op := &ops[i]
		op.ID, op.Key = int64(i+1), "key"
		if op.Call == 0 {
			op.Call, op.Return = instant(10*i+10), instant(10*i+15)
		}
	}
	return history{Ops: ops}
}

func brokenIn(h history) (names []string) {
	for _, f := range check(h, time.Minute) {
		switch {
		case f.timedOut:
			names = append(names, "timed out: "+f.promise)
		case f.excused:
			names = append(names, "excused: "+f.promise)
		default:
			names = append(names, f.promise)
		}
	}
	return names
}

func counted(from int64, o outcome) Op { return Op{Workload: "counter", Outcome: o, Value: from} }
func took(left int64, o outcome) Op    { return Op{Workload: "stock", Outcome: o, Value: left} }
func ran(o outcome) Op                 { return Op{Workload: "once", Outcome: o, Ran: true} }
func replay(run int64) Op              { return Op{Workload: "once", Outcome: done, Value: run} }
func task(o outcome, ids ...int64) Op  { return Op{Workload: "queue", Outcome: o, Tasks: ids} }

var abandoned = Op{Workload: "once", Outcome: done, Abandoned: true}

func held(weight, capacity, token int64, from, to instant) Op {
	return Op{
		Workload: "readers", Outcome: done, Weight: weight, Capacity: capacity, Token: token,
		Call: from - 1, Granted: from, Trusted: to, Return: to,
	}
}

func reader(token int64, from, to instant) Op { return held(1, store.MaxCapacity, token, from, to) }
func writer(token int64, from, to instant) Op {
	return held(store.MaxCapacity, store.MaxCapacity, token, from, to)
}

// sale sells the first n units, and goes on with the given operations.
func sale(n int64, then ...Op) (ops []Op) {
	for sold := range n {
		ops = append(ops, took(initialStock-sold-1, done))
	}
	return append(ops, then...)
}

func TestHistoriesThatKeepThePromisesPass(t *testing.T) {
	for name, ops := range map[string][]Op{
		"increments":                          {counted(0, done), counted(1, done)},
		"an unknown increment that happened":  {counted(0, unknown), counted(1, done)},
		"an unknown increment that didn't":    {counted(0, unknown), counted(0, done), counted(1, done)},
		"a refused increment":                 {counted(0, noEffect), counted(0, done)},
		"a sale to the end":                   sale(initialStock, took(soldOut, done)),
		"an unknown take that lands late":     {took(0, unknown), took(initialStock-1, done), took(initialStock-3, done)},
		"a replayed take":                     {took(replayed, done), took(initialStock-2, done)},
		"readers together, in any order":      {reader(2, 10, 30), reader(1, 20, 40), writer(3, 50, 60)},
		"permits up to the limit":             {held(2, 3, 1, 10, 30), held(1, 3, 2, 20, 40)},
		"a grant that was stale on arrival":   {writer(1, 10, 5), writer(2, 12, 30)},
		"a run and its replay":                {ran(done), replay(1)},
		"a result that was saved after all":   {ran(unknown), replay(1)},
		"a run that died":                     {ran(unknown), abandoned},
		"tasks in order":                      {task(done), task(done, 1, 2), task(done)},
		"unknown tasks, late and never there": {task(unknown), task(unknown), task(done, 3), task(done, 3, 2, 4)},
	} {
		require.Empty(t, brokenIn(inTurn(ops...)), name)
	}
}

func TestHistoriesThatBreakAPromiseAreCaught(t *testing.T) {
	for name, c := range map[string]struct {
		ops  []Op
		want []string
	}{
		"a lost update":                {[]Op{counted(0, done), counted(0, done)}, []string{"no-lost-update"}},
		"a refused write that landed":  {[]Op{counted(0, noEffect), counted(1, done)}, []string{"no-lost-update"}},
		"a stale write that landed":    {[]Op{counted(0, unknown), counted(0, done), counted(1, done), counted(1, done)}, []string{"no-lost-update"}},
		"a unit too many":              {sale(initialStock, took(replayed, done)), []string{"no-oversell"}},
		"a unit sold twice":            {sale(1, took(initialStock-1, done)), []string{"no-oversell"}},
		"a take applied twice":         {[]Op{took(0, unknown), took(initialStock-3, done)}, []string{"no-oversell"}},
		"sold out too soon":            {sale(initialStock-1, took(soldOut, done)), []string{"no-oversell"}},
		"two writers":                  {[]Op{writer(1, 10, 30), writer(2, 20, 40)}, []string{"exclusion"}},
		"a reader beside a writer":     {[]Op{writer(1, 10, 30), reader(2, 20, 40)}, []string{"exclusion"}},
		"too many permits":             {[]Op{held(2, 3, 1, 10, 30), held(2, 3, 2, 20, 40)}, []string{"exclusion"}},
		"a repeated token":             {[]Op{writer(1, 10, 20), writer(1, 30, 40)}, []string{"rising-tokens", "exclusion"}},
		"a reader behind a writer":     {[]Op{writer(2, 10, 20), reader(1, 30, 40)}, []string{"rising-tokens", "exclusion"}},
		"two runs":                     {[]Op{ran(done), ran(done)}, []string{"once"}},
		"a rerun after a crash":        {[]Op{ran(unknown), ran(unknown)}, []string{"once"}},
		"another run's result":         {[]Op{ran(done), replay(7)}, []string{"once"}},
		"abandoned after an answer":    {[]Op{ran(unknown), replay(1), abandoned}, []string{"once"}},
		"a task applied twice":         {[]Op{task(done), task(done, 1, 1, 2)}, []string{"no-task-twice", "no-task-lost"}},
		"a refused task that applied":  {[]Op{task(noEffect), task(done, 1, 2)}, []string{"no-task-twice", "no-task-lost"}},
		"an answered task rolled back": {[]Op{task(done, 1), task(done, 2)}, []string{"no-task-twice", "no-task-lost"}},
		"a submitted task missing":     {[]Op{task(done), task(done, 2)}, []string{"no-task-lost"}},
		"tasks out of order":           {[]Op{task(done), task(done), task(done, 2, 1, 3)}, []string{"no-task-lost"}},
	} {
		require.Equal(t, c.want, brokenIn(inTurn(c.ops...)), name)
	}
}

func TestLostDataExcusesOnlyWhatItTouched(t *testing.T) {
	lossAt := func(at instant, ops ...Op) []string {
		h := inTurn(ops...)
		h.Strikes = []strike{{Start: at, End: at + 1, LosesData: true}, {Start: 1, End: 1000}}
		return brokenIn(h)
	}
	require.Equal(t, []string{"excused: once"}, lossAt(17, ran(done), ran(done)))
	require.Equal(t, []string{"once"}, lossAt(30, ran(done), ran(done)))
	require.Equal(t, []string{"once"}, lossAt(5, ran(done), ran(done)))
	require.Equal(t, []string{"excused: exclusion"}, lossAt(15, writer(1, 10, 30), writer(2, 20, 40)))
	require.Equal(t, []string{"exclusion"}, lossAt(15, writer(1, 10, 30), writer(2, 50, 70), writer(3, 60, 80)))
	require.Equal(t, []string{"no-lost-update"}, lossAt(17, counted(0, done), counted(0, done)))
	require.Contains(t, lossAt(15, writer(2, 10, 20), writer(1, 30, 40)), "rising-tokens")
}

func TestManyUnknownOutcomesDoNotHideALostUpdate(t *testing.T) {
	var ops []Op
	for n := range int64(300) {
		ops = append(ops, counted(n, unknown), counted(n, done))
	}
	require.Empty(t, brokenIn(inTurn(ops...)))
	require.Equal(t, []string{"no-lost-update"}, brokenIn(inTurn(append(ops, counted(299, done))...)))
}

func TestACheckThatTimesOutFailsEvenAControl(t *testing.T) {
	ops := slices.Repeat([]Op{took(0, unknown)}, 60) // any ten of them could have emptied the stock
	h := inTurn(append(ops, took(soldOut, done), took(1, done))...)
	for _, mustBreak := range [][]string{nil, {"no-oversell"}} {
		v := verdict{trial: &trial{topology: topology{mustBreak: mustBreak}}, findings: check(h, 50*time.Millisecond)}
		require.Contains(t, v.failures(), "the check of no-oversell on key timed out")
	}
}

func TestAControlThatBreaksNothingFails(t *testing.T) {
	v := verdict{trial: &trial{topology: topology{mustBreak: []string{"once"}}}}
	require.Equal(t, []string{"the control failed to break once"}, v.failures())
}

func TestAFailingHistoryIsKeptWithItsPicture(t *testing.T) {
	h := inTurn(counted(0, done), counted(0, done))
	v := verdict{trial: &trial{dir: t.TempDir()}, history: h, findings: check(h, time.Minute)}
	require.Equal(t, []string{"no-lost-update is broken on key"}, v.failures())
	require.NoError(t, v.keep())
	require.FileExists(t, filepath.Join(v.dir, "history.json"))
	picture, err := os.ReadFile(filepath.Join(v.dir, "no-lost-update.key.html"))
	require.NoError(t, err)
	require.Contains(t, string(picture), "0 to 1")
}

func TestAStuckWorkerIsNamed(t *testing.T) {
	j := newJudge(false)
	require.NoError(t, j.Note(Op{Client: 1, Workload: "once", Outcome: done, Call: now() + time.Hour, Return: 1}, new(int64)))
	require.NoError(t, j.Note(Op{Client: 2, Workload: "once", Outcome: done, Call: now(), Return: 1}, new(int64)))
	require.ErrorContains(t, j.awaitProgress(t.Context(), []worker{{1, "once"}, {2, "once"}}, 0), "[{2 once}]")
}

func TestADeckDealsEveryFaultBeforeAnyAgain(t *testing.T) {
	d, random := deck{faults: []fault{{name: "a"}, {name: "b"}, {name: "slow", slow: true}}}, rand.New(rand.NewPCG(1, 1))
	for _, want := range [][]string{{"a", "b"}, {"a", "b"}, {"a", "b", "slow"}, {"a", "b"}} {
		var dealt []string
		for range want {
			dealt = append(dealt, d.deal(random).name)
		}
		require.ElementsMatch(t, want, dealt)
	}
}
