package doctor

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"time"

	"github.com/turnlock/turnlock/internal/redisroute"
	"github.com/turnlock/turnlock/store/redlock"
)

func surveyRedlock(ctx context.Context, r *Report, url string) {
	clients, opts, err := redlock.Connect(url)
	if err != nil {
		return // the store has reported it
	}
	maxTTL := cmp.Or(opts.MaxTTL, redlock.DefaultMaxTTL)
	byHost := map[string]int{}
	voting := 0
	for i, n := range askEach(ctx, clients, readRedis) {
		defer clients[i].Close()
		host, _, _ := net.SplitHostPort(n.addr)
		if byHost[host]++; !n.judge(r) {
			continue
		}
		voting++
		c := r.check("persistence", n.addr)
		switch uptime := time.Duration(n.number("uptime_in_seconds")) * time.Second; {
		case opts.AssumeFsync:
			n.judgePersistence(r, Unsafe, "despite assume_fsync a node that restarts can vote for a second holder",
				"remove assume_fsync from the URL; or "+syncEveryWrite)
		case uptime <= maxTTL:
			voting--
			c.warn(fmt.Sprintf("a node has just started, and its vote counts only once it has been up for max_ttl (%v)", maxTTL),
				"wait that long, and restart nodes further apart than that")
		default:
			c.ok("not needed: a node that restarts stays out for %v", maxTTL)
		}
		if n.info.Replicas() > 0 {
			r.check("replicas", n.addr).warn("a node has a replica, which after a promotion would vote at once, without the latest votes",
				"give Redlock's nodes no replicas, or never promote one")
		}
		checkWakeUps(ctx, r, clients[i], redisroute.Prefix(opts.Prefix)+"redlock:")
	}

	c, majority := r.check("quorum"), len(clients)/2+1
	if voting > majority {
		c.ok("%d of %d nodes vote, and %d are needed", voting, len(clients), majority)
	} else {
		c.warn(fmt.Sprintf("%d of %d nodes vote, and %d are needed, so none can be spared", voting, len(clients), majority),
			"bring back the nodes that are down, and wait for those that have just started")
	}
	for host, nodes := range byHost {
		if len(clients)-nodes < majority {
			c.warn(fmt.Sprintf("%d of the nodes are on %s, so all locks stop with that host", nodes, host), "run each node on a host of its own")
		}
	}
}
