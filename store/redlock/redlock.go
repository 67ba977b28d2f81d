// Package redlock keeps read and write locks on a majority of independent Redis or Valkey
// servers, version 6.2 or later, so that they outlive a minority that is dead or hung.
//
// A client proposes a ticket to every node. A node votes for it if the lock is free there and
// the ticket is above all that it has voted for. Any two majorities share a node, so the
// ticket of a grant is a fencing token. A node that has restarted may have forgotten its
// votes, and doesn't count until [Options.MaxTTL] has passed.
//
// There are no semaphores, since majorities would let three holders into one of two, and
// no values. Waiters are served about in order of arrival, but no order is promised.
package redlock

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/turnlock/turnlock/store"
)

// maxKeys keeps a script's arguments well within what Lua's unpack takes.
const maxKeys = 1000

// Store is a [store.Store] with the trait Quorum.
type Store struct {
	nodes   []*node
	opts    Options
	owned   bool
	stop    context.CancelFunc
	serving sync.WaitGroup
	closing sync.Once

	mu     sync.Mutex // makes ballots reach each node in the order of their tickets
	ticket int64      // the highest that has been proposed, or is known to be taken
}

// Traits implements [store.Store]. One batch already keeps several servers busy.
func (s *Store) Traits() store.Traits {
	return store.Traits{Parallel: 1, Punctual: true, Quorum: true, MaxLease: s.opts.MaxTTL}
}

// now estimates the fastest of the nodes' clocks, in Unix microseconds.
func (s *Store) now() int64 {
	var offset int64
	for _, n := range s.nodes {
		offset = max(offset, n.offset.Load())
	}
	return offset + ownClock()
}

// Apply implements [store.Store].
func (s *Store) Apply(ctx context.Context, changes []store.Change) ([]store.Result, error) {
	if err := s.check(changes); err != nil {
		return nil, err
	}
	results := make([]store.Result, 0, len(changes))
	for part := range slices.Chunk(changes, maxKeys) {
		for _, v := range s.vote(ctx, part) {
			results = append(results, v.Result)
		}
	}
	return results, nil
}

// check refuses what a Client never sends to a store with our traits.
func (s *Store) check(changes []store.Change) error {
	for i := range changes {
		c := &changes[i]
		if c.Put != nil || len(c.Forget) > 0 ||
			slices.ContainsFunc(c.Updates, func(u store.Update) bool { return u.TTL > s.opts.MaxTTL }) ||
			slices.ContainsFunc(c.Joins, func(j store.Join) bool {
				return j.Capacity != store.MaxCapacity || j.MarkTTL > 0 || j.TTL > s.opts.MaxTTL
			}) {
			return fmt.Errorf("%w: %w: Redlock takes only read and write locks of up to %v", store.ErrRefused, errors.ErrUnsupported, s.opts.MaxTTL)
		}
	}
	return nil
}

// vote puts changes to the nodes, and takes back the votes for each join that lost.
func (s *Store) vote(ctx context.Context, changes []store.Change) []verdict {
	voting := slices.ContainsFunc(changes, func(c store.Change) bool { return len(c.Joins)+len(c.Updates) > 0 })
	b, tickets := newBallot(s.opts.MaxTTL, voting, len(changes)), make([]int64, len(changes))
	s.mu.Lock()
	started := s.now()
	s.ticket = max(s.ticket, started)
	for i := range changes {
		tickets[i] = s.ticket + 1
		b.change(&changes[i], tickets[i])
		for k := range changes[i].Joins {
			s.ticket += int64(changes[i].Joins[k].Count)
		}
	}
	s.broadcast(b)
	s.mu.Unlock()

	verdicts := make([]verdict, len(changes))
	t := s.collect(ctx, b, func(t *tally) (final bool) {
		final = true
		for i := range verdicts {
			if !verdicts[i].final {
				verdicts[i] = t.decide(i, &changes[i], tickets[i])
				final = final && verdicts[i].final
			}
		}
		return final
	})
	s.overtake(t, started)

	var undo *ballot
	for i, v := range verdicts {
		if len(v.lost) == 0 {
			continue
		}
		if undo == nil {
			undo = newBallot(s.opts.MaxTTL, false, 1)
		}
		undo.key(changes[i].Key, false)
		for _, o := range v.lost {
			undo.op(o)
		}
	}
	if undo != nil {
		undo.seal(s.opts.Prefix)
		for _, n := range s.nodes {
			n.send(undo)
		}
	}
	return verdicts
}

func (s *Store) broadcast(b *ballot) {
	b.seal(s.opts.Prefix).answers = make(chan answer, len(s.nodes))
	for _, n := range s.nodes {
		n.send(b)
	}
}

// overtake moves our tickets past the counters that refused them. Going one round trip
// ahead of the clock keeps near clients from overtaking a far one every time.
func (s *Store) overtake(t *tally, started int64) {
	for i := range t.answers {
		if counter := t.answers[i].counter; counter > 0 {
			s.mu.Lock()
			s.ticket = max(s.ticket, counter, t.time+min(t.time-started, nodeTimeout.Microseconds()))
			s.mu.Unlock()
		}
	}
}

// collect gathers answers until decide is content, or no more are worth waiting for. Once a
// majority has answered, that leaves out the nodes that are failing or overdue.
func (s *Store) collect(ctx context.Context, b *ballot, decide func(*tally) bool) *tally {
	t := &tally{nodes: len(s.nodes), opts: &s.opts, answers: make([]answer, 0, len(s.nodes))}
	silent := slices.Clone(s.nodes)
	var look <-chan time.Time
	for len(silent) > 0 && ctx.Err() == nil {
		select {
		case a := <-b.answers:
			t.add(a)
			silent = slices.DeleteFunc(silent, func(n *node) bool { return n == a.node })
			if t.time = s.now(); a.err == nil && len(t.answers) >= t.majority() && decide(t) {
				return t
			}
		case <-look:
		case <-ctx.Done():
		}
		if len(t.answers) >= t.majority() && len(b.answers) == 0 {
			if !slices.ContainsFunc(silent, func(n *node) bool { return n.overdue() == nil }) {
				break
			}
			look = time.After(grace / 5)
		}
	}
	for len(b.answers) > 0 {
		a := <-b.answers
		t.add(a)
		silent = slices.DeleteFunc(silent, func(n *node) bool { return n == a.node })
	}
	for _, n := range silent {
		t.add(answer{node: n, err: cmp.Or(n.overdue(), errSilent)})
	}
	t.time = s.now()
	decide(t)
	return t
}

var errSilent = errors.New("no answer")

// Read implements [store.Store]. It leaves out the entries that have expired.
func (s *Store) Read(ctx context.Context, keys []string) ([]store.Result, error) {
	changes := make([]store.Change, len(keys))
	for i, key := range keys {
		changes[i].Key = key
	}
	results, err := s.Apply(ctx, changes)
	for i := range results {
		results[i].Tentative = true
	}
	return results, err
}
