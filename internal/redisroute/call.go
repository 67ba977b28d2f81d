package redisroute

import (
	"context"
	"fmt"
	"net"
	"slices"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"
)

// maxWait bounds one wait for replicas.
const maxWait = time.Second

// Script is a Lua script that is safe to run again.
type Script struct {
	alone   *redis.Script
	awaited *redis.Script // always writes
}

// NewScript wraps a script that always writes.
func NewScript(source string) *Script {
	s := redis.NewScript(source)
	return &Script{s, s}
}

// NewTouchingScript wraps a script that may only read, and whose first key is a hash. WAIT
// would pass such a run at once, though what it saw may not have reached the replicas. So
// where they are waited for, it also writes a field "ack", in a way that a full server allows.
func NewTouchingScript(source string) *Script {
	return &Script{redis.NewScript(source), redis.NewScript("local reply = (function() " + source + `
end)()
if type(reply) ~= 'table' or not reply.err then
  redis.call('HDEL', KEYS[1], 'ack')
  redis.call('HSET', KEYS[1], 'ack', 1)
end
return reply`)}
}

// Call is one command on keys of one slot.
type Call struct {
	// Script is nil in a read, whose Args are then the whole command.
	Script *Script
	Keys   []string
	Args   []any
	// Ahead, if set, is a command that goes just before each run of the script, which must
	// itself check that it took effect.
	Ahead []any

	// Reply holds the outcome. After a script, a [redis.Error] means that the server declined
	// this run of it; any other error leaves open what it did.
	Reply *redis.Cmd
	// Time is the server's clock just before a read, in Unix microseconds.
	Time int64
	// Tentative says that a read may show writes that don't count yet.
	Tentative bool

	asking bool // its slot is being moved to the node that it is sent to
}

// Run runs a script, and succeeds once the replicas have what it wrote and what it saw.
func (c *Conn) Run(ctx context.Context, script *Script, keys []string, args ...any) *redis.Cmd {
	if r := &c.only; c.single != nil && (c.opts.NoReplicaWait || c.required(r) == 0 && !r.stale(now())) {
		return script.alone.Run(ctx, c.single, keys, args...)
	}
	call := &Call{Script: script, Keys: keys, Args: args}
	c.Do(ctx, call)
	return call.Reply
}

// Do makes calls that are all reads or all scripts, in one round trip to each primary.
func (c *Conn) Do(ctx context.Context, calls ...*Call) {
	byNode := make(map[*redis.Client][]*Call, 1)
	for _, call := range calls {
		if node, err := c.primary(ctx, call.Keys[0]); err != nil {
			call.fail(ctx, err)
			c.Refresh()
		} else {
			byNode[node] = append(byNode[node], call)
		}
	}
	var others sync.WaitGroup
	defer others.Wait()
	left := len(byNode)
	for node, calls := range byNode {
		if left--; left == 0 {
			c.follow(ctx, node, calls)
		} else {
			others.Go(func() { c.follow(ctx, node, calls) })
		}
	}
}

func (call *Call) fail(ctx context.Context, err error) {
	call.Reply = redis.NewCmd(ctx)
	call.Reply.SetErr(err)
}

// ask lets the next command in on a node to which its slot is being moved.
func (call *Call) ask(ctx context.Context, pipe redis.Pipeliner) {
	if call.asking {
		pipe.Do(ctx, "asking")
	}
}

// follow sends calls to a node, and on to wherever it redirects them.
func (c *Conn) follow(ctx context.Context, node *redis.Client, calls []*Call) {
	c.send(ctx, node, calls)
	if c.cluster == nil {
		return
	}
	byAddr := map[string][]*Call{}
	for _, call := range calls {
		err := call.Reply.Err()
		if err == nil || err == redis.Nil { //nolint:errorlint // never wrapped
			continue
		}
		addr, moved := redis.IsMovedError(err)
		if !moved {
			addr, call.asking = redis.IsAskError(err)
		}
		if moved || call.asking {
			byAddr[addr] = append(byAddr[addr], call)
		}
		c.Refresh()
	}
	for addr, calls := range byAddr {
		visit := c.visit(node, addr)
		c.send(ctx, visit, calls)
		_ = visit.Close()
	}
}

// visit returns a new client for the node that another has named. The cluster client gives
// out its own only by key, and a redirect is the news that its map of keys is out of date.
func (c *Conn) visit(from *redis.Client, addr string) *redis.Client {
	opts := *from.Options()
	if host, port, _ := net.SplitHostPort(addr); host == "" { // the same host
		host, _, _ = net.SplitHostPort(opts.Addr)
		addr = net.JoinHostPort(host, port)
	}
	opts.Addr, opts.MaxRetries, opts.MinIdleConns, opts.PushNotificationProcessor = addr, -1, 0, nil
	return c.cluster.Options().NewClient(&opts)
}

func (c *Conn) send(ctx context.Context, node *redis.Client, calls []*Call) {
	if r := c.replicasOf(node); calls[0].Script == nil {
		read(ctx, node, calls, c.tentative(r))
	} else {
		c.write(ctx, node, r, calls)
	}
}

func read(ctx context.Context, node *redis.Client, calls []*Call, tentative bool) {
	pipe := node.Pipeline()
	clock := pipe.Time(ctx)
	for _, call := range calls {
		call.ask(ctx, pipe)
		call.Reply = pipe.Do(ctx, call.Args...)
	}
	_, _ = pipe.Exec(ctx) // each command keeps its error
	for _, call := range calls {
		if call.Time, call.Tentative = clock.Val().UnixMicro(), tentative; clock.Err() != nil {
			call.fail(ctx, clock.Err())
		}
	}
}

// write runs scripts on one node until they have all been run and waited for.
func (c *Conn) write(ctx context.Context, node *redis.Client, r *replicas, calls []*Call) {
	// After trouble, count first: a new primary may have no replicas to wait for.
	t := trip{counts: !c.opts.NoReplicaWait && (r.troubled.Load() || r.stale(now()))}
	if !r.troubled.Load() {
		t.awaits = c.required(r)
	}
	for {
		acks, expected, err := t.make(ctx, node, r, calls)
		required := c.requiredOf(expected)
		switch {
		case !t.loads && slices.ContainsFunc(calls, (*Call).unknownScript):
			t.loads = true
		case err == nil && acks < required && t.awaits < required && slices.ContainsFunc(calls, (*Call).ran):
		default:
			if err == nil && acks < required {
				err = fmt.Errorf("%d of %d replicas acknowledged the write in time", acks, required)
			} else if err == nil && acks > 0 {
				r.answered()
			}
			r.troubled.Store(err != nil)
			for _, call := range calls {
				if err != nil && call.ran() {
					call.fail(ctx, err)
				}
			}
			return
		}
		t.counts, t.awaits = r.inDoubt(now()), required
	}
}

func (call *Call) unknownScript() bool { return redis.HasErrorPrefix(call.Reply.Err(), "NOSCRIPT") }

func (call *Call) ran() bool {
	err := call.Reply.Err()
	return err == nil || err == redis.Nil //nolint:errorlint // never wrapped
}

// trip is one pipeline of scripts.
type trip struct {
	counts bool // it counts the replicas first
	loads  bool // it sends the scripts' text
	awaits int  // replicas
}

// make returns how many replicas acknowledged, and how many should have. Another trip's count
// never lowers that, since it may be of another server. The error is never a [redis.Error].
func (t trip) make(ctx context.Context, node *redis.Client, r *replicas, calls []*Call) (acks int, expected int64, err error) {
	pipe := node.Pipeline()
	var info, nodes *redis.StringCmd
	if t.counts {
		info = pipe.Info(ctx, "replication")
		if r.clustered && r.troubled.Load() {
			nodes = pipe.ClusterNodes(ctx)
		}
	}
	for _, call := range calls {
		if call.ask(ctx, pipe); call.Ahead != nil {
			pipe.Do(ctx, call.Ahead...)
			call.ask(ctx, pipe)
		}
		script := call.Script.alone
		if t.awaits > 0 {
			script = call.Script.awaited
		}
		if t.loads {
			call.Reply = script.Eval(ctx, pipe, call.Keys, call.Args...)
		} else {
			call.Reply = script.EvalSha(ctx, pipe, call.Keys, call.Args...)
		}
	}
	var wait *redis.Cmd
	if t.awaits > 0 {
		wait = pipe.Do(ctx, "wait", t.awaits, waitFor(ctx).Milliseconds())
	}
	if _, err := pipe.Exec(ctx); err != nil && !isReply(err) {
		return 0, 0, err
	}
	expected = max(int64(t.awaits), r.expected.Load())
	if t.counts {
		var heard pongs
		if nodes != nil {
			heard = parsePongs(nodes.Val()) // a refusal leaves it empty, as in a Cluster of one primary
		}
		if expected, err = r.count(parseInfo(info.Val()), heard, now()); err != nil {
			return 0, 0, err
		}
	}
	if wait != nil {
		if acks, err = wait.Int(); err != nil {
			return 0, 0, fmt.Errorf("WAIT failed: %s", err.Error())
		}
	}
	return acks, expected, nil
}

// waitFor leaves time for an answer, so that missing replicas cost no connection and are
// named as the cause. To WAIT, zero would mean for ever.
func waitFor(ctx context.Context) time.Duration {
	if deadline, ok := ctx.Deadline(); ok {
		return min(max(time.Until(deadline)/3, time.Millisecond), maxWait)
	}
	return maxWait
}
