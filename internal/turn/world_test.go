package turn_test

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/turnlock/turnlock/internal/turn"
	"github.com/turnlock/turnlock/store"
)

var errNoAnswer = errors.New("no answer")

// world is one key in one store, its clients and the network between them, on
// simulated time. Its seed decides everything that happens.
type world struct {
	*rand.Rand
	now    time.Duration
	events []event // the next is last
	serial int

	record    store.Record
	clockStep time.Duration
	// trouble is the chance that a message is lost, and also that it is late or repeated.
	trouble float64
	// repeatedJoin says that the network delivered one call's join twice, which its client can't know.
	repeatedJoin bool
	nodes        []*node
	log          []string
}

type event struct {
	at     time.Duration
	serial int
	run    func()
}

func (w *world) after(d time.Duration, run func()) {
	w.serial++
	e := event{w.now + d, w.serial, run}
	i, _ := slices.BinarySearchFunc(w.events, e, func(a, b event) int { return cmp.Or(cmp.Compare(b.at, a.at), b.serial-a.serial) })
	w.events = slices.Insert(w.events, i, e)
}

func (w *world) runUntil(end time.Duration) {
	for last := len(w.events) - 1; last >= 0 && w.events[last].at <= end; last = len(w.events) - 1 {
		e := w.events[last]
		w.events, w.now = w.events[:last], e.at
		e.run()
	}
	w.now = end
}

func (w *world) logf(format string, args ...any) {
	w.log = append(w.log, fmt.Sprintf("%12v ", w.now)+fmt.Sprintf(format, args...))
}

func (w *world) chance(p float64) bool { return w.Float64() < p }

func (w *world) upTo(d time.Duration) time.Duration { return time.Duration(w.Int64N(int64(d))) }

// send delivers a message once, promptly, unless there is trouble.
func (w *world) send(deliver func()) {
	if w.chance(w.trouble) {
		w.after(w.upTo(8*time.Second), deliver)
	}
	switch lost, late := w.chance(w.trouble), w.chance(w.trouble); {
	case lost:
	case late:
		w.after(w.upTo(2*time.Second), deliver)
	default:
		w.after(time.Millisecond+w.upTo(4*time.Millisecond), deliver)
	}
}

func (w *world) snapshot() store.Snapshot {
	return store.Snapshot{Record: w.record, Time: 1e15 + w.now.Truncate(w.clockStep).Microseconds()}
}

// apply runs a change in the store, and notifies the clients that listen.
func (w *world) apply(c store.Change) store.Snapshot {
	before := w.snapshot()
	w.record = store.Step(before.Record, c, before.Time)
	after := w.snapshot()
	for _, client := range slices.Sorted(maps.Keys(store.Woken(before.Record, after.Record))) {
		for _, n := range w.nodes {
			if n.env.Client == client && n.env.Pushing {
				w.send(func() { n.do(func(now turn.Time) { n.key.Observe(after, now) }) })
			}
		}
	}
	return after
}

// node is a client process: a key and its driver.
type node struct {
	world *world
	env   turn.Env
	key   turn.Key
	idle  bool

	start    turn.Time
	rate     float64 // of its clock against the store's
	pausedTo time.Duration
	timer    int // tells the latest timer from earlier ones
}

func (w *world) addNode(guarded, pushing bool) *node {
	n := &node{world: w, idle: true, start: time.Hour + w.upTo(100*time.Hour), rate: 0.96 + 0.08*w.Float64()}
	n.env = turn.Env{Client: fmt.Sprintf("client-%05d", len(w.nodes)), ClockStep: w.clockStep, Guarded: guarded, Pushing: pushing}
	w.nodes = append(w.nodes, n)
	return n
}

func (n *node) clock() turn.Time { return n.start + time.Duration(float64(n.world.now)*n.rate) }

// do runs an event in the process, as soon as that is awake, and carries out the plan.
func (n *node) do(event func(now turn.Time)) {
	w := n.world
	if n.pausedTo > w.now {
		if n.pausedTo != turn.Never {
			w.after(n.pausedTo-w.now+w.upTo(time.Microsecond), func() { n.do(event) })
		}
		return
	}
	if n.idle {
		n.key.Init(&n.env, "key")
	}
	now := n.clock()
	event(now)
	p := n.key.Plan(now)
	for ; p.Need != turn.NeedNothing; p = n.key.Plan(now) {
		if p.Need == turn.NeedRead {
			n.read(now)
		} else {
			n.write(now)
		}
	}
	n.idle = p.Idle
	n.timer++
	if p.Wake <= now {
		panic("a plan that wakes at once would spin")
	}
	if timer := n.timer; p.Wake != turn.Never {
		w.after(time.Duration(float64(p.Wake-now)/n.rate)+time.Microsecond, func() {
			if timer == n.timer {
				n.do(func(turn.Time) {})
			}
		})
	}
}

// call sends a request, and reports the first of its answers, or the timeout.
func (n *node) call(timeout time.Duration, serve func() store.Snapshot, done func(store.Result, turn.Time)) {
	over := false
	finish := func(r store.Result) {
		n.do(func(now turn.Time) {
			if !over {
				over = true
				done(r, now)
			}
		})
	}
	n.world.send(func() {
		s := serve()
		n.world.send(func() { finish(store.Result{Snapshot: s}) })
	})
	n.world.after(timeout, func() {
		if !over {
			finish(store.Result{Err: errNoAnswer})
		}
	})
}

func (n *node) read(now turn.Time) {
	n.key.StartRead(now)
	n.call(time.Second, n.world.snapshot, n.key.ReadDone)
}

func (n *node) write(now turn.Time) {
	var c store.Change
	timeout := n.key.StartApply(&c, now)
	joined := false
	n.call(timeout, func() store.Snapshot {
		n.world.repeatedJoin, joined = n.world.repeatedJoin || joined, len(c.Joins) > 0
		return n.world.apply(c)
	}, func(r store.Result, now turn.Time) {
		if r.Err != nil {
			n.key.Failed(r.Err, now)
		} else {
			n.key.Applied(r.Snapshot, now)
		}
	})
}
