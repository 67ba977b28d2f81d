package redisroute

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// countEvery is the age at which a count of replicas is renewed, along with a write.
	countEvery = 250 * time.Millisecond
	// grace is how long a replica that is gone or behind is still waited for. It may have
	// been promoted, and in a planned failover clients hear of that well within this time.
	grace = 5 * time.Second
	// doubt is how long after a failover a connection may still lead to the old primary, by
	// way of a Sentinel that is behind, a proxy or a DNS name. Every write is then counted.
	doubt = time.Minute
)

var errReplaced = errors.New("the server has been replaced as the primary, and doesn't know it yet")

var epoch = time.Now().Add(-time.Hour)

// now is a monotonic time that is never near zero.
func now() time.Duration { return time.Since(epoch) }

// Info is a reply to INFO, by field.
type Info map[string]string

func parseInfo(text string) Info {
	info := Info{}
	for line := range strings.Lines(text) {
		name, value, _ := strings.Cut(strings.TrimSpace(line), ":")
		info[name] = value
	}
	return info
}

// inStep counts the replicas that are in touch and have confirmed offset.
func (info Info) inStep(offset int64) (n int64) {
	for i := 0; ; i++ {
		line, ok := info["slave"+strconv.Itoa(i)]
		if !ok {
			return n
		}
		var confirmed, lag int64
		_, state, _ := strings.Cut(line, ",state=")
		if _, err := fmt.Sscanf(state, "online,offset=%d,lag=%d", &confirmed, &lag); err == nil &&
			confirmed >= offset && time.Duration(lag)*time.Second < grace {
			n++
		}
	}
}

// pongs has, for each other primary of a Cluster, when a node last heard from it.
type pongs map[string]string

// parsePongs reads a reply to CLUSTER NODES.
func parsePongs(text string) pongs {
	const id, flags, pong, firstSlot = 0, 2, 5, 8
	p := pongs{}
	for line := range strings.Lines(text) {
		if f := strings.Fields(line); len(f) > firstSlot && !strings.Contains(f[flags], "myself") {
			p[f[id]] = f[pong]
		}
	}
	return p
}

// majoritySince reports whether the node and those that it has heard from since before
// are most of the primaries. They would not have voted to replace it.
func (p pongs) majoritySince(before pongs) bool {
	inTouch := 1
	for id, pong := range p {
		if was, ok := before[id]; ok && was != pong {
			inTouch++
		}
	}
	return 2*inTouch > len(p)+1
}

// replicas decides how many of one primary's replicas a write waits for. That is all
// who keep up, since a failover may promote any of them.
type replicas struct {
	clustered bool
	expected  atomic.Int64
	countedAt atomic.Int64 // zero before the first count
	troubled  atomic.Bool  // the last write failed, so the primary may be another by now
	doubtEnd  atomic.Int64

	mu         sync.Mutex
	history    string // the replication id, which changes with the primary
	offset     int64  // the primary's at the last count
	shortSince time.Duration
	shortPongs pongs  // the first since then
	former     string // the history of the primary that this one replaced
	formerHad  int64  // replicas
}

func (r *replicas) stale(now time.Duration) bool {
	return now-time.Duration(r.countedAt.Load()) > countEvery || r.inDoubt(now)
}

func (r *replicas) inDoubt(now time.Duration) bool { return now < time.Duration(r.doubtEnd.Load()) }

// count takes a primary's INFO, and returns how many replicas to expect of that server. An
// empty one, from a server that hides it, changes nothing. In a Cluster, the count that
// follows a failed write comes with pongs.
func (r *replicas) count(info Info, heard pongs, now time.Duration) (int64, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	defer r.countedAt.Store(int64(now))
	if info["role"] != "master" {
		return r.expected.Load(), nil
	}
	if err := r.follow(info, now); err != nil {
		return 0, err
	}
	expected := r.expected.Load()
	switch present := info.inStep(r.offset); {
	case present >= expected:
		r.expected.Store(present)
		r.shortSince = 0
	case r.shortSince == 0:
		r.shortSince, r.shortPongs = now, heard
	case r.shortPongs == nil && heard != nil:
		r.shortPongs = heard
	case r.clustered && (heard == nil || !heard.majoritySince(r.shortPongs)):
	case now-r.shortSince >= grace && present >= expected/2:
		// A primary left with less than half of its group is most likely the one cut off.
		r.expected.Store(present)
		r.shortSince = 0
	}
	r.offset, _ = strconv.ParseInt(info["master_repl_offset"], 10, 64)
	return r.expected.Load(), nil
}

// follow starts afresh if the primary is another. The one that it replaced would pass for
// a new primary without replicas, so that is refused until it has its own back.
func (r *replicas) follow(info Info, now time.Duration) error {
	history, former := info["master_replid"], info["master_replid2"]
	if history == r.history {
		return nil
	}
	returned := history == r.former
	if returned || former == r.history {
		r.doubtEnd.Store(int64(now + doubt))
	}
	if returned && info.inStep(0) < r.formerHad {
		return errReplaced
	}
	r.former, r.formerHad = former, max(r.expected.Load(), 1)
	r.history, r.offset, r.shortSince = history, 0, 0
	r.expected.Store(info.inStep(0))
	return nil
}

// answered notes that all the expected replicas have acknowledged a write.
func (r *replicas) answered() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.shortSince = 0
}
