package doctor

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/dustin/go-humanize/english"
	"github.com/redis/go-redis/v9"

	"github.com/turnlock/turnlock"
	"github.com/turnlock/turnlock/internal/redisroute"
	"github.com/turnlock/turnlock/internal/storeurl"
	"github.com/turnlock/turnlock/store/redisstore"
)

const (
	permitRedis = "check the user, the password and the database's number, and give the user: ~turnlock:* &turnlock:* +eval +evalsha +hget +hmget +hset " +
		"+hdel +hscan +time +publish +subscribe +info +ping +select +wait, with your prefix if you have set one; " +
		"in a Cluster also +cluster|shards +cluster|slots +cluster|nodes +asking"
	// slowestDetection leaves time for an election within the outage that a default lease bears.
	slowestDetection = turnlock.DefaultTTL/2 - 3*time.Second
)

func redisKind(survey func(context.Context, *Report, string)) kind {
	return kind{survey: survey, reach: reachServer, permit: permitRedis,
		write: "mend the findings above; failing that, the server's log says why it takes no writes"}
}

func surveyRedis(ctx context.Context, r *Report, url string) {
	client, opts, err := redisstore.Connect(url)
	if err != nil {
		return // the store has reported it
	}
	defer client.Close()
	var nodes []redisNode
	u, _ := storeurl.ParseServer(url)
	switch client := client.(type) {
	case *redis.ClusterClient:
		nodes = surveyCluster(ctx, r, client)
	case *redis.Client:
		if strings.HasSuffix(u.Scheme, "+sentinel") {
			nodes = surveySentinels(ctx, r, u, client.Options())
		} else {
			nodes = askEach(ctx, []*redis.Client{client}, readRedis)
			nodes[0].label = ""
		}
	}

	var clocks []clock
	for _, n := range nodes {
		if !n.judge(r) {
			continue
		}
		n.judgePersistence(r, Warning, "a crash and restart can lose held locks and stored results",
			syncEveryWrite+"; or have what the lock protects check its fencing token")
		if n.info["role"] == "master" {
			judgeReplicas(r.check("replicas", n.label), n.info, opts, strings.Contains(u.Scheme, "+"))
		}
		clocks = append(clocks, n.clocks...)
	}
	r.compareClocks(clocks)
	checkWakeUps(ctx, r, client, redisroute.Prefix(opts.Prefix))
}

func judgeReplicas(c check, info redisroute.Info, opts redisstore.Options, failsOver bool) {
	attached, _ := strconv.Atoi(info["connected_slaves"])
	switch have := info.Replicas(); {
	case have < opts.MinReplicas:
		c.found(Failed, fmt.Sprintf("min_replicas is %d with %s in step, so writes stall", opts.MinReplicas, english.Plural(have, "replica", "")),
			"bring the replicas back, or lower min_replicas in the URL")
	case have < attached:
		c.warn("a replica is still loading or has fallen silent; promoting it would lose locks", "let it catch up, or remove it")
	case have == 0 && failsOver:
		c.warn("a primary has no replica, so nothing can replace it", "add a replica")
	case have == 0:
		c.ok("none; locks wait while the server is down")
	case opts.NoReplicaWait:
		c.warn("replica_wait=false lets any failover lose held locks and stored results", "remove replica_wait from the URL")
	case opts.MinReplicas < have:
		c.warn(fmt.Sprintf("writes wait for %s, but go on without one that is cut off; promoting that one can lose locks", english.Plural(have, "replica", "")),
			fmt.Sprintf("add min_replicas=%d to the URL, if writes may stall while a replica is down", have))
	default:
		c.ok("every write waits for %s", english.Plural(have, "replica", ""))
	}
}

// checkWakeUps finds what the trial of a lock would miss, since a waiter that can't subscribe polls.
func checkWakeUps(ctx context.Context, r *Report, client redis.UniversalClient, prefix string) {
	ctx, cancel := context.WithTimeout(ctx, nodeTimeout)
	defer cancel()
	subscription := client.Subscribe(ctx, prefix+"wake:doctor")
	defer subscription.Close()
	if _, err := subscription.ReceiveTimeout(ctx, nodeTimeout); err != nil {
		r.check("permissions").warn(fmt.Sprintf("waiters can't subscribe, so each learns of its turn up to a second late: %v", err),
			fmt.Sprintf("give the user +subscribe +publish &%s*", prefix))
	}
}

// judgeDetection takes the setting, in milliseconds, after which a silent primary is replaced.
func judgeDetection(c check, setting, value, fix string) {
	ms, err := strconv.Atoi(value)
	switch after := time.Duration(ms) * time.Millisecond; {
	case err != nil:
		c.found(Unchecked, "this login may not read "+setting, fmt.Sprintf("make sure that it is %d at most", slowestDetection.Milliseconds()))
	case after > slowestDetection:
		c.warn(fmt.Sprintf("%s is %v, so holders of a %v lease can lose it in a failover", setting, after, turnlock.DefaultTTL),
			fix+", or use leases of over twice that time")
	default:
		c.ok("%s is %v, which a %v lease outlasts", setting, after, turnlock.DefaultTTL)
	}
}

func surveyCluster(ctx context.Context, r *Report, cluster *redis.ClusterClient) []redisNode {
	var mu sync.Mutex
	var clients []*redis.Client
	_ = cluster.ForEachShard(ctx, func(_ context.Context, client *redis.Client) error {
		mu.Lock()
		defer mu.Unlock()
		clients = append(clients, client)
		return nil
	})
	slices.SortFunc(clients, func(a, b *redis.Client) int { return strings.Compare(a.Options().Addr, b.Options().Addr) })
	nodes := askEach(ctx, clients, readRedis)

	for _, n := range nodes {
		if n.err != nil {
			continue
		}
		judgeDetection(r.check("failover", n.addr), "cluster-node-timeout", n.config["cluster-node-timeout"], "set cluster-node-timeout 5000 on every node")
		if n.config["cluster-require-full-coverage"] == "yes" {
			r.check("failover", n.addr).warn("with cluster-require-full-coverage, every primary stops while one is being replaced",
				"set cluster-require-full-coverage no on every node")
		}
	}
	// The map of slots leaves out the nodes that the Cluster has given up on.
	if i := slices.IndexFunc(nodes, func(n redisNode) bool { return n.err == nil }); i >= 0 {
		for line := range strings.Lines(clients[i].ClusterNodes(ctx).Val()) {
			if fields := strings.Fields(line); len(fields) > 2 && slices.Contains(strings.Split(fields[2], ","), "fail") {
				addr, _, _ := strings.Cut(fields[1], "@")
				if !slices.ContainsFunc(nodes, func(n redisNode) bool { return n.addr == addr }) {
					r.silent(addr, errGivenUp)
				}
			}
		}
	}
	return nodes
}

var errGivenUp = errors.New("the Cluster has marked it as failed")
