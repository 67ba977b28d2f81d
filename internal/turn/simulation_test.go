package turn_test

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/turnlock/turnlock/internal/turn"
	"github.com/turnlock/turnlock/store"
)

var (
	firstSeed = flag.Uint64("seed", 1, "the first seed of the simulation")
	seeds     = flag.Uint64("seeds", 250, "how many seeds to simulate")
)

const (
	// Callers arrive and faults happen until calm. By end, everything must be over.
	calm = 12 * time.Second
	end  = calm + 90*time.Second
)

type workload int

const (
	readersAndWriters workload = iota
	semaphore
	values
)

// simulation drives callers through a world, and checks each grant against all others.
type simulation struct {
	*world
	t        *testing.T
	workload workload
	faulty   bool
	visitors []*visitor
	granted  []*visitor
	// ran is the caller whose work took effect, for the values workload.
	ran *visitor
}

// visitor is one caller.
type visitor struct {
	*simulation
	node  *node
	name  string
	claim turn.Claim

	arrived, since time.Duration
	id             string
	weight, token  int64
	trust          turn.Time
	ended          *turn.Outcome
	left           bool
}

func TestSimulation(t *testing.T) {
	t.Parallel()
	reasons := map[turn.Reason]int{}
	for seed := *firstSeed; seed < *firstSeed+*seeds; seed++ {
		for _, v := range simulate(t, seed).visitors {
			if v.ended != nil {
				reasons[v.ended.Reason]++
			} else if v.token != 0 {
				reasons[turn.OK]++
			}
		}
	}
	if *seeds >= 100 {
		for _, r := range []turn.Reason{turn.OK, turn.Busy, turn.Settled, turn.Unavailable, turn.Expired, turn.Revoked, turn.Overheld} {
			require.Positive(t, reasons[r], "no caller ended with reason %d", r)
		}
	}
}

func simulate(t *testing.T, seed uint64) *simulation {
	w := &world{Rand: rand.New(rand.NewPCG(seed, 0))}
	w.clockStep = []time.Duration{time.Microsecond, time.Millisecond, 200 * time.Millisecond}[w.IntN(3)]
	s := &simulation{world: w, t: t, workload: workload(max(w.IntN(4)-1, 0)), faulty: w.chance(0.8)}
	w.logf("seed %d, workload %d, faults %v", seed, s.workload, s.faulty)
	guarded := s.workload != values && w.chance(0.2)
	for range 2 + w.IntN(3) {
		w.addNode(guarded, w.chance(0.7))
	}
	for range 12 {
		// Callers come in bursts, so that they share entries.
		n, at := w.nodes[w.IntN(len(w.nodes))], w.upTo(calm)
		for range 1 + w.IntN(6) {
			w.after(at+w.upTo(2*time.Millisecond), func() { s.arrive(n) })
		}
	}
	if s.faulty {
		s.injectFaults()
	}
	w.runUntil(end)

	for _, v := range s.visitors {
		s.check(v.left || v.ended != nil || v.node.pausedTo == turn.Never, "%s never got its turn", v.name)
	}
	for _, n := range w.nodes {
		s.check(n.idle || n.pausedTo == turn.Never, "%s is still busy", n.env.Client)
	}
	s.check(len(w.apply(store.Change{}).Entries) == 0, "an entry is still alive")
	crashed := slices.ContainsFunc(w.nodes, func(n *node) bool { return n.pausedTo == turn.Never })
	s.check(w.record.Value == nil || s.ran != nil || crashed || w.repeatedJoin, "the key is abandoned although nothing took effect")
	return s
}

func (s *simulation) check(ok bool, format string, args ...any) {
	if !ok {
		s.t.Fatalf("%s\nat %v: %s", strings.Join(s.log, "\n"), s.now, fmt.Sprintf(format, args...))
	}
}

func (s *simulation) injectFaults() {
	for range 6 {
		s.after(s.upTo(calm), func() { s.trouble = []float64{0, 0.05, 0.2, 0.5, 1}[s.IntN(5)] })
	}
	s.after(calm, func() { s.trouble = 0 })
	for range s.IntN(5) {
		s.after(s.upTo(calm), func() {
			n, to := s.nodes[s.IntN(len(s.nodes))], s.now+s.upTo(7*time.Second)
			if s.chance(0.15) {
				to = turn.Never // a crash
			}
			n.pausedTo = max(n.pausedTo, to)
			s.logf("%s pauses until %v", n.env.Client, to)
		})
	}
	for range s.IntN(4) {
		s.after(s.upTo(calm), func() {
			var c store.Change
			for _, e := range s.record.Entries[:s.record.Granted()] {
				c.Updates = append(c.Updates, store.Update{ID: e.ID, Ticket: e.Ticket, Weight: e.Weight, Seats: e.Seats, Freeze: true})
			}
			s.logf("revoke %d", len(c.Updates))
			s.send(func() { s.apply(c) })
		})
	}
}

func (s *simulation) spec() turn.Spec {
	spec := turn.Spec{Weight: store.MaxCapacity, Capacity: store.MaxCapacity, TTL: 2 * time.Second, Try: s.chance(0.1)}
	if s.chance(0.2) {
		spec.TTL = 9 * time.Second
	}
	switch {
	case s.workload == values:
		spec.Mark = &turn.Mark{Data: []byte("started"), Retain: time.Hour}
		return spec
	case s.workload == semaphore:
		spec.Weight, spec.Capacity = 1+s.Int64N(3), 3
	case s.chance(0.5):
		spec.Weight = 1
	}
	if s.chance(0.05) {
		spec.MinHold = time.Second
	} else if s.chance(0.05) {
		spec.MaxHold = 2 * time.Second
	}
	return spec
}

func (s *simulation) arrive(n *node) {
	n.do(func(now turn.Time) {
		v := &visitor{simulation: s, node: n, name: fmt.Sprintf("%s/%d", n.env.Client, len(s.visitors)), arrived: s.now}
		v.claim = turn.Claim{Spec: s.spec(), Caller: v}
		v.weight = v.claim.Weight
		s.visitors = append(s.visitors, v)
		s.logf("%s arrives: %+v", v.name, v.claim.Spec)
		n.key.Add(&v.claim, now)
		if s.chance(0.1) {
			v.later(s.upTo(time.Second), func(now turn.Time) {
				if v.token == 0 && v.ended == nil {
					v.left = true
					n.key.Cancel(&v.claim, now)
				}
			})
		}
	})
}

func (v *visitor) later(d time.Duration, act func(turn.Time)) { v.after(d, func() { v.node.do(act) }) }

// inside reports whether the caller may rightly be at work. One that has been told to
// stop has until its trust ends.
func (v *visitor) inside() bool { return !v.left && v.node.clock() < v.trust }

func (v *visitor) Waiting(store.Snapshot, int) {}

func (v *visitor) Trusted(until turn.Time) {
	v.check(v.token == 0 || until <= v.trust || v.node.clock() < v.trust, "%s was revived", v.name)
	v.trust = until
}

func (v *visitor) Ended(o turn.Outcome) {
	v.logf("%s ends: reason %d", v.name, o.Reason)
	v.check(v.ended == nil && !v.left, "%s ended twice", v.name)
	v.check(v.faulty || slices.Contains([]turn.Reason{turn.Busy, turn.Settled, turn.Overheld}, o.Reason), "%s failed without a fault", v.name)
	v.check(o.Reason != turn.Settled || v.ran != nil, "%s got a result of work that was never done", v.name)
	v.ended = &o
}

func (v *visitor) Granted(g turn.Grant) {
	v.id, v.token, v.since = g.ID, g.Token, v.now
	v.logf("%s is granted, token %d", v.name, g.Token)
	v.check(v.inside(), "%s was granted without trust", v.name)
	v.checkAgainstEarlier()
	v.granted = append(v.granted, v)

	if v.workload == values {
		v.work(g)
		return
	}
	hold := v.upTo(20 * time.Millisecond)
	if v.chance(0.15) {
		hold = v.upTo(4 * time.Second)
	}
	if v.weight == store.MaxCapacity && v.chance(0.15) {
		v.later(hold/2, func(now turn.Time) {
			v.weight = 1
			v.node.key.Downgrade(&v.claim, now)
		})
	}
	v.leave(hold, nil, false)
}

func (v *visitor) checkAgainstEarlier() {
	weight := v.weight
	for _, u := range v.granted {
		excludes := u.weight+v.weight > v.claim.Capacity
		if u.inside() {
			weight += u.weight
		}
		v.check(!excludes || u.token < v.token, "%s has a token no higher than %s", v.name, u.name)
		told := u.left || u.ended != nil || u.node.pausedTo >= v.now-time.Microsecond
		v.check(!excludes || told, "%s was granted before %s was told", v.name, u.name)
		if excludes && !v.faulty {
			v.check(u.node != v.node || u.arrived <= v.arrived, "%s overtook %s", u.name, v.name)
			v.check(v.now-u.since >= u.claim.MinHold*9/10-v.clockStep, "%s cut short the minimum hold of %s", v.name, u.name)
		}
	}
	v.check(weight <= v.claim.Capacity, "%s was granted beyond the capacity", v.name)
}

func (v *visitor) leave(after time.Duration, put *store.Put, forget bool) {
	v.later(after, func(now turn.Time) {
		v.node.key.Expire(now)
		v.left = true
		v.logf("%s leaves", v.name)
		if ask := v.node.key.Release(&v.claim, put, forget, now); ask != nil {
			v.after(end-v.now, func() { v.checkRelease(ask, put) })
		} else if forget {
			v.node.key.Disown(v.id, v.claim.Spec, now)
		}
	})
}

func (v *visitor) checkRelease(ask *turn.Ask, put *store.Put) {
	if !answered(ask) {
		v.check(v.node.pausedTo == turn.Never, "the release by %s was never answered", v.name)
	} else if put != nil && ask.Outcome.Reason == turn.OK {
		v.check(v.record.Finished() && string(v.record.Value.Data) == v.name, "the result of %s is not the stored one", v.name)
	}
}

// work does what an idempotent call does: it runs only under a mark of its own, and
// then either takes effect and finishes, or fails and frees the key.
func (v *visitor) work(g turn.Grant) {
	run := func() {
		v.check(v.ran == nil, "%s runs after the work took effect", v.name)
		if hold := v.upTo(300 * time.Millisecond); v.chance(0.9) {
			v.leave(hold, nil, true)
		} else {
			v.ran = v
			v.leave(hold, &store.Put{Data: []byte(v.name), Done: true, TTL: time.Hour}, false)
		}
	}
	switch found := g.Snapshot.Value; {
	case found == nil:
		v.later(0, func(now turn.Time) {
			v.await(v.node.key.Put(&v.claim, &store.Put{Data: v.claim.Mark.Data, TTL: time.Hour}, now), run)
		})
	case found.Writer == g.ID:
		run()
	default:
		v.check(v.faulty, "%s found an abandoned mark without a fault", v.name)
		v.leave(0, nil, true) // which removes no mark but its own
	}
}

func (v *visitor) await(ask *turn.Ask, then func()) {
	switch {
	case ask != nil && !answered(ask):
		v.later(5*time.Millisecond, func(turn.Time) { v.await(ask, then) })
	case ask != nil && ask.Outcome.Reason == turn.OK:
		then()
	default:
		v.leave(0, nil, true)
	}
}

func answered(ask *turn.Ask) bool {
	select {
	case <-ask.Done:
		return true
	default:
		return false
	}
}
