package redlock

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/turnlock/turnlock/store"
)

// tally is the state of a vote on one ballot. It has no clock or I/O.
type tally struct {
	nodes int
	opts  *Options
	time  int64 // for the snapshots
	// answers are from distinct servers.
	answers []answer
	// failures are from the nodes that failed, and at the end from the silent ones too.
	failures []answer
}

func (t *tally) majority() int { return t.nodes/2 + 1 }

func (t *tally) add(a answer) {
	if a.err == nil && a.server != "" {
		if i := slices.IndexFunc(t.answers, func(b answer) bool { return b.server == a.server }); i >= 0 {
			a.err = fmt.Errorf("%w: %w: it is the same server as %s", store.ErrRefused, store.ErrInvalid, t.answers[i].node)
		}
	}
	if a.err == nil {
		t.answers = append(t.answers, a)
	} else {
		t.failures = append(t.failures, a)
	}
}

// quarantines returns how long a node must have been up for its vote on a join, and on a
// renewal, to count. Before it restarted it may have voted for a rival. For a join that
// rival may hold any lease. A renewal's rival can only be a join that is still being
// decided, since the renewed lease has kept everyone else out.
func (t *tally) quarantines() (join, renewal time.Duration) {
	if t.opts.AssumeFsync {
		return -time.Hour, -time.Hour
	}
	longest := t.opts.MaxTTL
	for i := range t.answers {
		longest = max(longest, t.answers[i].longest)
	}
	return longest, min(longest, store.WaiterTTL)
}

// candidate is an entry with the votes that the nodes have for it.
type candidate struct {
	store.Entry
	left []int64 // how long each vote has left, in microseconds
	// How many of the votes count for a join, and how long each has left that counts for a renewal.
	joinLeft, renewalLeft []int64
	won                   bool
}

// candidates merges the nodes' records of the i-th key. It returns how many it could read.
func (t *tally) candidates(i int) (all []candidate, readable int, err error) {
	forJoin, forRenewal := t.quarantines()
	type identity struct {
		id     string
		ticket int64
	}
	index := map[identity]int{}
	for n := range t.answers {
		a := &t.answers[n]
		r, unreadable := a.record(i)
		if unreadable != nil {
			err = unreadable
			continue
		}
		readable++
		for _, e := range r.Entries {
			left := e.Expires - a.time
			if left <= 0 {
				continue
			}
			at, ok := index[identity{e.ID, e.Ticket}]
			if !ok {
				room, n := make([]int64, 3*t.nodes), t.nodes
				at, all = len(all), append(all, candidate{Entry: e, left: room[:0:n], joinLeft: room[n : n : 2*n], renewalLeft: room[2*n : 2*n]})
				index[identity{e.ID, e.Ticket}] = at
			}
			c := &all[at]
			c.Weight, c.Seats, c.Frozen = min(c.Weight, e.Weight), min(c.Seats, e.Seats), c.Frozen || e.Frozen
			c.left = append(c.left, left)
			if a.uptime >= forJoin {
				c.joinLeft = append(c.joinLeft, left)
			}
			if a.uptime >= forRenewal {
				c.renewalLeft = append(c.renewalLeft, left)
			}
		}
	}
	return all, readable, err
}

// verdict is what a tally says of one key.
type verdict struct {
	store.Result
	// final says that the answers still to come can't improve on it.
	final bool
	// lost are the joins whose votes must be taken back.
	lost []op
}

// decide reads the outcome of the i-th change, whose joins proposed the tickets from ticket on.
func (t *tally) decide(i int, c *store.Change, ticket int64) verdict {
	all, readable, err := t.candidates(i)
	majority, unknown := t.majority(), t.nodes-readable
	v := verdict{final: true}
	if readable < majority {
		v.Err, v.final = cmp.Or(err, t.noMajority(0)), false
	}
	// mine takes a candidate out of the running, unless the votes that count make a majority.
	mine := func(id string, ticket int64, counted func(*candidate) []int64) (won bool, votes int) {
		for k := range all {
			if e := &all[k]; e.ID == id && e.Ticket == ticket && len(counted(e)) >= majority {
				e.won, e.left, won = true, counted(e), true
			} else if e.ID == id {
				if e.Ticket == ticket {
					votes = len(e.left)
				}
				e.left = nil
			}
		}
		return won, votes
	}
	forJoin, forRenewal := t.quarantines()

	for _, u := range c.Updates {
		won, votes := mine(u.ID, u.Ticket, func(e *candidate) []int64 { return e.renewalLeft })
		// An entry that can't be restored yet isn't lost: its holder tries until its lease ends.
		if gone := u.TTL == 0 && votes+unknown < majority || t.heldByRival(all, &u); !won && !gone {
			v.Err, v.final = cmp.Or(v.Err, t.noMajority(forRenewal)), false
		}
	}
	var joins []op
	first := ticket
	for k := range c.Joins {
		j := &c.Joins[k]
		won, votes := mine(j.ID, ticket, func(e *candidate) []int64 { return e.joinLeft })
		undo := op{kind: opUndo, flag: j.IfFits, id: j.ID, ticket: ticket}
		joins, ticket = append(joins, undo), ticket+int64(j.Count)
		if won {
			continue
		}
		if votes+unknown > 0 {
			v.lost = append(v.lost, undo)
		}
		blocked := slices.ContainsFunc(all, func(e candidate) bool {
			return len(e.left) >= majority && e.Weight+j.Weight > store.MaxCapacity
		})
		v.final = false // hearing every node out usually spares the undoing
		v.Tentative = v.Tentative || !blocked
		// A renewal in the same change must not fail with the join.
		if t.count(forJoin) < majority && len(c.Updates) == 0 && !blocked {
			v.Err = cmp.Or(v.Err, t.noMajority(forJoin))
		}
	}
	if v.Err != nil {
		v.lost = joins
		return v
	}
	v.Entries, v.Revision, v.Time = t.compose(all, unknown), first, t.time
	// To show others' entries truly, a call that is for nothing else hears every node out.
	v.final = v.final && !isRead(c)
	return v
}

func (t *tally) heldByRival(all []candidate, u *store.Update) bool {
	return slices.ContainsFunc(all, func(e candidate) bool {
		return e.ID != u.ID && e.Ticket != 0 && len(e.left) >= t.majority() && e.Weight+u.Weight > store.MaxCapacity
	})
}

// compose lists the entries that may have a majority: holders, and then those who wait for them.
func (t *tally) compose(all []candidate, unknown int) (entries []store.Entry) {
	majority := t.majority()
	all = slices.DeleteFunc(all, func(c candidate) bool { return len(c.left) == 0 || len(c.left)+unknown < majority })
	rank := func(c *candidate) int {
		switch {
		case c.won:
			return 0
		case c.Ticket == 0:
			return 3
		case len(c.left) >= majority:
			return 1
		}
		return 2
	}
	slices.SortFunc(all, func(a, b candidate) int {
		return cmp.Or(cmp.Compare(rank(&a), rank(&b)), cmp.Compare(a.Since, b.Since), cmp.Compare(a.ID, b.ID))
	})
	var load store.Load
	for i := range all {
		c := &all[i]
		if c.Ticket == 0 {
			if with := load; with.Add(c.Weight, c.Capacity) {
				continue // it would pass for a holder
			}
		}
		load.Add(c.Weight, c.Capacity)
		// The entry lasts until it has lost its majority.
		slices.Sort(c.left)
		c.Expires = t.time + c.left[max(len(c.left)-majority, 0)]
		entries = append(entries, c.Entry)
	}
	return entries
}

// count returns how many of the nodes that answered have been up for that long.
func (t *tally) count(uptime time.Duration) (n int) {
	for i := range t.answers {
		if t.answers[i].uptime >= uptime {
			n++
		}
	}
	return n
}

// noMajority explains a vote that failed. It is a refusal if the nodes that refuse
// leave no majority.
func (t *tally) noMajority(quarantine time.Duration) error {
	if len(t.answers)+len(t.failures) < t.nodes {
		return errUndecided
	}
	text, refusals := "", 0
	for _, a := range t.failures {
		text += fmt.Sprintf("; %s: %v", a.node, a.err)
		if errors.Is(a.err, store.ErrRefused) {
			refusals++
		}
	}
	for _, a := range t.answers {
		if quarantine > 0 && a.uptime < quarantine {
			text += fmt.Sprintf("; %s has just started, and counts in %v", a.node, (quarantine - a.uptime).Round(time.Second))
		}
	}
	if refusals > t.nodes-t.majority() {
		return fmt.Errorf("%w: no majority of %d nodes%s", store.ErrRefused, t.nodes, text)
	}
	return fmt.Errorf("no majority of %d nodes%s", t.nodes, text)
}

var errUndecided = errors.New("the vote is still open")
