package doctor

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"strconv"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/turnlock/turnlock/internal/redisroute"
	"github.com/turnlock/turnlock/store"
)

const syncEveryWrite = "set appendonly yes, appendfsync always and no-appendfsync-on-rewrite no, with CONFIG SET and in the configuration"

// redisNode is what one Redis server says of itself.
type redisNode struct {
	addr string
	// label is addr, or empty for a store's only server.
	label string
	// err says why info is empty.
	err    error
	info   redisroute.Info
	config map[string]string // empty where CONFIG is hidden
	clocks []clock           // one or none
}

func readRedis(ctx context.Context, client *redis.Client) redisNode {
	n := redisNode{addr: client.Options().Addr, label: client.Options().Addr, config: map[string]string{}}
	if n.info, n.err = redisroute.ReadInfo(ctx, client); n.err != nil {
		return n
	}
	sent := time.Now()
	if now, err := client.Time(ctx).Result(); err == nil {
		n.clocks = []clock{clockOf(n.addr, sent, now)}
	}
	for _, pattern := range []string{"*appendfsync*", "cluster-*"} { // before version 7, one at a time
		maps.Copy(n.config, client.ConfigGet(ctx, pattern).Val())
	}
	return n
}

func (n *redisNode) number(field string) int64 {
	value, _ := strconv.ParseInt(n.info[field], 10, 64)
	return value
}

// judge adds what matters about a server in any topology, and reports whether it has told anything.
func (n *redisNode) judge(r *Report) bool {
	if errors.Is(n.err, store.ErrRefused) {
		r.check("settings", n.label).found(Unchecked, fmt.Sprintf("without INFO, eviction, persistence and replicas are unknown: %v", n.err),
			"allow INFO to this login, or check yourself that maxmemory-policy is noeviction or volatile-*, and set min_replicas if there are replicas")
	} else if n.err != nil {
		r.silent(n.addr, n.err)
	}
	if n.err != nil {
		return false
	}
	if version := n.info["valkey_version"]; version != "" {
		r.check("version", n.label).version("Valkey", version, 7, 2)
	} else {
		r.check("version", n.label).version("Redis", n.info["redis_version"], 6, 2)
	}
	if c, err := r.check("eviction", n.label), n.info.CheckEviction(); err != nil {
		f := explain(c.name, "", kind{}, err)
		c.found(f.Level, f.Detail, f.Fix)
	} else {
		c.ok("maxmemory-policy %s never removes a lock", n.info["maxmemory_policy"])
	}
	if limit := n.number("maxmemory"); limit > 0 && n.number("used_memory") > limit/10*9 {
		r.check("memory", n.label).warn("over 90% of maxmemory is in use; with nothing left to evict, locks go on but new keys of once fail",
			"raise maxmemory, or free some memory")
	}
	return true
}

// syncs returns what keeps the server from syncing every write, and whether that is known.
func (n *redisNode) syncs() (lack string, known bool) {
	switch policy := n.config["appendfsync"]; {
	case n.info["aof_enabled"] != "1":
		return "appendonly is off", true
	case policy == "":
		return "", false
	case policy != "always":
		return "appendfsync is " + policy, true
	case n.config["no-appendfsync-on-rewrite"] == "yes":
		return "no-appendfsync-on-rewrite is on", true
	}
	return "", true
}

// judgePersistence reports a server that doesn't sync every write, with what follows from that.
func (n *redisNode) judgePersistence(r *Report, level Level, consequence, fix string) {
	c := r.check("persistence", n.label)
	switch lack, known := n.syncs(); {
	case !known:
		c.found(Unchecked, "appendonly is on, but this login may not read appendfsync", "make sure that appendfsync is always")
	case lack != "":
		c.found(level, lack+", so "+consequence, fix)
	default:
		c.ok("every write is synced to disk")
	}
}
