package main

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"runtime"
	"strconv"
	"sync/atomic"
	"time"
)

// leaseTTL is every contender's lease.
const leaseTTL = 30 * time.Second

// A lockFunc waits for a lock. One that has no read locks ignores shared.
type lockFunc func(ctx context.Context, name string, shared bool) (unlockFunc, error)

type unlockFunc func(context.Context) error

// A library is a way to take locks.
type library struct {
	name string
	// connect makes one client, with connections of its own, for a workload.
	connect func(context.Context, *scope, lockWorkload) (lockFunc, error)
}

// naming says which names a workload locks.
type naming int

const (
	oneName naming = iota
	namePerGoroutine
	namePerOperation
)

// A lockWorkload locks and unlocks as fast as it can.
type lockWorkload struct {
	clients, goroutines int // goroutines for each client
	naming              naming
	readers             bool // nine operations in ten take a read lock
}

func (w lockWorkload) contended() bool { return w.naming == oneName && w.clients*w.goroutines > 1 }

// lockTargets are ratios to the best peer. Zero sets no target.
type lockTargets struct {
	distinct, contended, readers, manyClients, longestWait, alone float64
}

// lockRows lists the rows that every store's group has.
func lockRows(libraries []library, round time.Duration, t lockTargets) []row {
	return []row{
		lockWorkload{clients: 1, goroutines: 64, naming: namePerGoroutine}.
			row("64 goroutines, distinct names", libraries, round, throughput(t.distinct)),
		lockWorkload{clients: 1, goroutines: 64, naming: namePerOperation}.
			row("64 goroutines, never-used names", libraries, round, throughput(0)),
		lockWorkload{clients: 4, goroutines: 16}.
			row("4 clients x 16, one name", libraries, round, throughput(t.contended)),
		lockWorkload{clients: 4, goroutines: 16, readers: true}.
			row("4 clients x 16, 90% readers", libraries, round, throughput(t.readers)),
		// A round caps the longest wait that it can show, so these are longer.
		lockWorkload{clients: 16, goroutines: 1}.
			row("16 clients x 1, one name", libraries, 2*round, throughput(t.manyClients), longestWait(t.longestWait)),
		lockWorkload{clients: 1, goroutines: 1}.
			row("one goroutine", libraries, round, throughput(t.alone)),
	}
}

func (w lockWorkload) row(name string, libraries []library, round time.Duration, metrics ...metric) row {
	r := race{name: name, round: round, metrics: metrics}
	for _, lib := range libraries {
		r.contenders = append(r.contenders, w.contender(lib))
	}
	return r.row()
}

func (w lockWorkload) contender(lib library) contender {
	return contender{lib.name, func(ctx context.Context, sc *scope) (roundFunc, error) {
		clients := make([]lockFunc, w.clients)
		for i := range clients {
			var err error
			if clients[i], err = lib.connect(ctx, sc, w); err != nil {
				return nil, err
			}
		}
		return func(ctx context.Context, d time.Duration) (sample, error) {
			return repeat(ctx, d, w.clients*w.goroutines, w.operation(clients))
		}, nil
	}}
}

// operation returns one round's operation, on names that no other round uses.
func (w lockWorkload) operation(clients []lockFunc) operation {
	guards := make([]guard, 1)
	if w.naming != oneName {
		guards = make([]guard, w.clients*w.goroutines)
	}
	prefix := rand.Text()[:8]
	for i := range guards {
		guards[i].name = fmt.Sprintf("%s-%d", prefix, i)
	}

	return func(ctx context.Context, worker, n int) (time.Duration, error) {
		g := &guards[worker%len(guards)]
		name := g.name
		if w.naming == namePerOperation {
			name += "-" + strconv.Itoa(n)
		}
		shared := w.readers && (worker+n)%10 != 0

		start := time.Now()
		unlock, err := clients[worker%len(clients)](ctx, name, shared)
		if err != nil {
			return 0, fmt.Errorf("lock: %w", err)
		}
		wait := time.Since(start)
		// Yielding now and then gives a second holder the time to show itself.
		excluded := g.visit(shared, w.contended() && n%8 == 0)
		if err := unlock(ctx); err != nil {
			return 0, fmt.Errorf("unlock: %w", err)
		}
		if !excluded {
			return 0, errOverlap
		}
		return wait, nil
	}
}

var errOverlap = errors.New("mutual exclusion failed: a writer shared its lock")

// A guard checks mutual exclusion on one name.
type guard struct {
	name   string
	inside atomic.Int64 // 1 for each reader, writerWeight for each writer
	_      [104]byte    // keeps guards on separate cache lines
}

const writerWeight = 1 << 32

// visit is the critical section. It reports whether the caller was rightly let in.
func (g *guard) visit(shared, yield bool) bool {
	weight := int64(writerWeight)
	if shared {
		weight = 1
	}
	others := g.inside.Add(weight) - weight
	if yield {
		runtime.Gosched()
	}
	g.inside.Add(-weight)
	return others == 0 || shared && others < writerWeight
}
