package redlock

import (
	"context"
	_ "embed"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/turnlock/turnlock/internal/redisroute"
	"github.com/turnlock/turnlock/store/redisstore"
)

const (
	// nodeTimeout bounds one call to a node.
	nodeTimeout = 2 * time.Second
	// maxBacklog is how many ballots wait for a slow node before it misses the oldest.
	maxBacklog = 64
	// maxOwed bounds the releases that are kept for a node that missed them.
	maxOwed = 8 * maxKeys
	// owedPause is the time between attempts to deliver those.
	owedPause = 250 * time.Millisecond
	// grace is how much longer than usual a node may take before votes stop waiting for it.
	grace = 50 * time.Millisecond
)

var (
	//go:embed vote.lua
	voteSource string
	voteScript = redis.NewScript(voteSource)

	errBehind = errors.New("too far behind")
)

// node sends ballots to one server, in order. A vote ends at a majority, so on separate
// connections a release could overtake its join on the slowest node and leave a vote behind.
type node struct {
	client *redis.Client
	opts   Options
	// plain is a plain store on the same hash. It is set once the server has passed its checks.
	plain atomic.Pointer[redisstore.Store]
	// offset is the node's clock less ours, in microseconds, or zero while it is failing.
	offset atomic.Int64
	work   chan struct{}

	mu      sync.Mutex
	backlog []*ballot
	owed    []leave
	sent    time.Time     // when the call in flight left, or zero
	took    time.Duration // by the last call
	failure error         // of the last call
}

// epoch is the start of our own clock, which is monotonic.
var epoch = time.Now()

func ownClock() int64 { return time.Since(epoch).Microseconds() }

// send queues a ballot.
func (n *node) send(b *ballot) {
	n.mu.Lock()
	if len(n.backlog) == maxBacklog {
		n.answer(n.backlog[0], answer{err: errBehind})
		n.backlog[0] = nil
		n.backlog = n.backlog[1:]
	}
	n.backlog = append(n.backlog, b)
	n.mu.Unlock()
	select {
	case n.work <- struct{}{}:
	default:
	}
}

// answer is called with n.mu held. Of the releases that a node misses, the first matter
// most: it has also missed the joins of the later ones.
func (n *node) answer(b *ballot, a answer) {
	if a.node = n; a.err != nil {
		n.owed = append(n.owed, b.leaves[:min(len(b.leaves), maxOwed-len(n.owed))]...)
	}
	if b.answers != nil {
		b.answers <- a
	}
}

// overdue returns why the node isn't worth waiting for, or nil.
func (n *node) overdue() error {
	n.mu.Lock()
	defer n.mu.Unlock()
	if waited := time.Since(n.sent); n.failure == nil && !n.sent.IsZero() && waited > grace+2*n.took {
		return fmt.Errorf("no answer for %v", waited.Round(time.Millisecond))
	}
	return n.failure
}

// allow makes a call that takes so long count as usual, until the next has been answered.
func (n *node) allow(took time.Duration) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.took = max(n.took, took)
}

// serve delivers ballots until ctx ends.
func (n *node) serve(ctx context.Context) {
	for {
		var again <-chan time.Time
		if n.deliver(ctx) {
			again = time.After(owedPause)
		}
		select {
		case <-n.work:
		case <-again:
		case <-ctx.Done():
			return
		}
	}
}

// deliver sends all that is waiting in one round trip, and reports whether releases are owed.
func (n *node) deliver(ctx context.Context) (owing bool) {
	n.mu.Lock()
	ballots := n.backlog
	if some := n.owed[:min(len(n.owed), maxKeys)]; len(some) > 0 {
		ballots = append(ballots, n.repayment(some))
		n.owed = n.owed[len(some):]
	}
	if n.backlog = nil; len(ballots) == 0 {
		n.mu.Unlock()
		return false
	}
	n.sent = time.Now()
	n.mu.Unlock()

	answers := n.call(ctx, ballots)

	n.mu.Lock()
	defer n.mu.Unlock()
	last := &answers[len(answers)-1]
	if n.failure = last.err; last.err == nil {
		n.took = time.Since(n.sent)
		n.offset.Store(last.time - ownClock())
	} else {
		n.offset.Store(0)
	}
	n.sent = time.Time{}
	for i, b := range ballots {
		n.answer(b, answers[i])
	}
	return len(n.owed) > 0
}

// repayment returns a ballot of releases that names each key once.
func (n *node) repayment(leaves []leave) *ballot {
	ids := map[string][]string{}
	for _, l := range leaves {
		ids[l.key] = append(ids[l.key], l.id)
	}
	b := newBallot(n.opts.MaxTTL, false, len(ids))
	for key := range ids {
		b.key(key, false)
		for _, id := range ids[key] {
			b.leave(key, id)
		}
	}
	return b.seal(n.opts.Prefix)
}

func (n *node) call(ctx context.Context, ballots []*ballot) []answer {
	ctx, cancel := context.WithTimeout(ctx, nodeTimeout)
	defer cancel()
	answers := make([]answer, len(ballots))
	if n.plain.Load() == nil {
		plain, err := redisstore.New(ctx, n.client, redisstore.Options{Prefix: n.opts.Prefix, NoReplicaWait: true})
		if err != nil {
			for i := range answers {
				answers[i].err = err
			}
			return answers
		}
		n.plain.Store(plain)
	}
	cmds := n.pipeline(ctx, ballots, voteScript.EvalSha)
	if redis.HasErrorPrefix(cmds[0].Err(), "NOSCRIPT") {
		cmds = n.pipeline(ctx, ballots, voteScript.Eval)
	}
	for i, cmd := range cmds {
		if reply, err := cmd.Slice(); err != nil {
			answers[i].err = redisroute.Classify(err)
		} else {
			answers[i] = decodeAnswer(reply, len(ballots[i].fields))
		}
	}
	return answers
}

type evalFunc func(context.Context, redis.Scripter, []string, ...any) *redis.Cmd

func (n *node) pipeline(ctx context.Context, ballots []*ballot, eval evalFunc) []*redis.Cmd {
	pipe, cmds := n.client.Pipeline(), make([]*redis.Cmd, len(ballots))
	hash := []string{n.opts.Prefix + "records"}
	for i, b := range ballots {
		cmds[i] = eval(ctx, pipe, hash, b.args...)
	}
	_, _ = pipe.Exec(ctx) // each command has its own error
	return cmds
}
