package doctor

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"sync"
	"time"
)

// maxSkew is the difference between servers' clocks that the margin of a default lease covers.
const maxSkew = time.Second

// askEach questions servers in parallel, so that dead ones cost one timeout together.
func askEach[S, A any](ctx context.Context, servers []S, ask func(context.Context, S) A) []A {
	ctx, cancel := context.WithTimeout(ctx, nodeTimeout)
	defer cancel()
	answers := make([]A, len(servers))
	var asking sync.WaitGroup
	for i, s := range servers {
		asking.Go(func() { answers[i] = ask(ctx, s) })
	}
	asking.Wait()
	return answers
}

// silent reports one server of several that doesn't answer.
func (r *Report) silent(addr string, err error) {
	r.check("servers", addr).warn(fmt.Sprintf("a server doesn't answer, so the store bears one failure less: %v", err),
		"start it or make it reachable from here, or remove it from the deployment and the URL")
}

// clock bounds how far a server's clock is ahead of ours.
type clock struct {
	server      string
	least, most time.Duration
}

// clockOf takes a reading that has just arrived, and was asked for at sent.
func clockOf(server string, sent, reading time.Time) clock {
	return clock{server, reading.Sub(time.Now().Round(0)), reading.Sub(sent.Round(0))}
}

// compareClocks counts only a difference that slow answers can't explain.
func (r *Report) compareClocks(clocks []clock) {
	if len(clocks) < 2 {
		return
	}
	ahead := slices.MaxFunc(clocks, func(a, b clock) int { return cmp.Compare(a.least, b.least) })
	behind := slices.MinFunc(clocks, func(a, b clock) int { return cmp.Compare(a.most, b.most) })
	if skew := ahead.least - behind.most; skew > maxSkew {
		r.check("clocks").warn(fmt.Sprintf("%s is at least %v ahead of %s, so a change of server can end leases that much too early",
			ahead.server, skew.Round(100*time.Millisecond), behind.server), "synchronise the servers' clocks, with NTP for instance")
		return
	}
	r.check("clocks").ok("no difference of over %v among %d servers", maxSkew, len(clocks))
}

// version judges a version such as "7.2.4" by the oldest that is supported.
func (c check) version(product, version string, major, minor int) {
	var have [2]int
	if _, err := fmt.Sscanf(version, "%d.%d", &have[0], &have[1]); err != nil {
		c.found(Unchecked, "the server doesn't tell its version", fmt.Sprintf("make sure that it is %s %d.%d or later", product, major, minor))
	} else if slices.Compare(have[:], []int{major, minor}) < 0 {
		c.warn(fmt.Sprintf("%s %s is older than any that Turnlock supports", product, version), fmt.Sprintf("upgrade to %d.%d or later", major, minor))
	} else {
		c.ok("%s %s", product, version)
	}
}
