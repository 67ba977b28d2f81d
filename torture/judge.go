//go:build unix

package main

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"
)

// A Judge hears of every operation, and keeps the ledger: numbers outside any store, which
// only fencing tokens protect. Clients call it by RPC, over links that never fail.
type Judge struct {
	unfenced bool

	mu     sync.Mutex
	ops    map[int64]Op
	latest map[worker]instant // the call of the latest operation that was done
	aims   map[worker]chan chan struct{}
	ledger map[string]account
}

// A worker is one workload in one client, whichever process that is by now.
type worker struct {
	client   int
	workload string
}

type account struct{ value, stamp int64 }

func newJudge(unfenced bool) *Judge {
	return &Judge{
		unfenced: unfenced, ops: map[int64]Op{}, latest: map[worker]instant{},
		aims: map[worker]chan chan struct{}{}, ledger: map[string]account{},
	}
}

// Note records the state of an operation, and gives a new one its id. An operation that
// hasn't returned is at its most exposed when it reports, so faults are aimed here.
func (j *Judge) Note(op Op, id *int64) error {
	w := worker{op.Client, op.Workload}
	j.mu.Lock()
	op.ID = cmp.Or(op.ID, int64(len(j.ops)+1))
	j.ops[op.ID], *id = op, op.ID
	var aim chan chan struct{}
	if op.Return == 0 {
		aim = j.aims[w]
		delete(j.aims, w)
	} else if op.Outcome == done && !op.Abandoned {
		j.latest[w] = max(j.latest[w], op.Call)
	}
	j.mu.Unlock()
	if aim != nil {
		resume := make(chan struct{})
		aim <- resume
		<-resume
	}
	return nil
}

// catch calls hit while a worker is in the middle of an operation, or at some other moment
// if it gets to none in time.
func (j *Judge) catch(w worker, within time.Duration, hit func()) {
	aim := make(chan chan struct{}, 1)
	j.mu.Lock()
	j.aims[w] = aim
	j.mu.Unlock()
	giveUp := time.AfterFunc(within, func() {
		j.mu.Lock()
		defer j.mu.Unlock()
		if j.aims[w] == aim {
			delete(j.aims, w)
			aim <- make(chan struct{})
		}
	})
	defer giveUp.Stop()
	defer close(<-aim)
	hit()
}

// awaitProgress waits until each worker has done an operation that it began from now on.
func (j *Judge) awaitProgress(ctx context.Context, workers []worker, within time.Duration) error {
	for since := now(); ; sleep(ctx, 20*time.Millisecond) {
		j.mu.Lock()
		stuck := slices.DeleteFunc(slices.Clone(workers), func(w worker) bool { return j.latest[w] > since })
		j.mu.Unlock()
		switch {
		case len(stuck) == 0 || ctx.Err() != nil:
			return context.Cause(ctx)
		case now()-since > within:
			return fmt.Errorf("no progress within %s, by client and workload: %v", within, stuck)
		}
	}
}

func (j *Judge) operations() []Op {
	j.mu.Lock()
	defer j.mu.Unlock()
	return slices.SortedFunc(maps.Values(j.ops), func(a, b Op) int { return cmp.Compare(a.Call, b.Call) })
}

// An Access reads a number of the ledger, or writes it.
type Access struct {
	Key   string
	Token int64
	Write bool
	Value int64
}

// Access refuses a token below the highest that the number has seen.
func (j *Judge) Access(a Access, value *int64) error {
	j.mu.Lock()
	defer j.mu.Unlock()
	acc := j.ledger[a.Key]
	if a.Token < acc.stamp && !j.unfenced {
		return fmt.Errorf("fenced off: token %d is behind %d", a.Token, acc.stamp)
	}
	acc.stamp = a.Token
	if a.Write {
		acc.value = a.Value
	}
	j.ledger[a.Key], *value = acc, acc.value
	return nil
}

func sleep(ctx context.Context, d time.Duration) {
	select {
	case <-ctx.Done():
	case <-time.After(d):
	}
}
