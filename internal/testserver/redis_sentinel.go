package testserver

import (
	"context"
	"fmt"
	"slices"
	"strings"
)

// SentinelName is the name under which the Sentinels monitor their primary.
const SentinelName = "locks"

const sentinels = 3

// LaunchSentinel starts a primary, its replicas and three Sentinels. The caller must Close the set.
func LaunchSentinel(ctx context.Context, opts RedisSetOptions) (*RedisSet, error) {
	return launchRedisSet(ctx, opts, (*RedisSet).buildSentinel)
}

func (set *RedisSet) buildSentinel(ctx context.Context) error {
	if err := set.addNode(ctx, ""); err != nil {
		return err
	}
	for range set.opts.Replicas {
		if err := set.addNode(ctx, fmt.Sprintf("replicaof 127.0.0.1 %d\n", set.Nodes[0].Port)); err != nil {
			return err
		}
	}
	config := fmt.Sprintf("sentinel monitor %[1]s 127.0.0.1 %[2]d 2\nsentinel down-after-milliseconds %[1]s %[3]s\n"+
		"sentinel failover-timeout %[1]s 4000\n", SentinelName, set.Nodes[0].Port, set.failAfter())
	var params []string
	if set.opts.Password != "" {
		config += fmt.Sprintf("sentinel auth-pass %s %q\nrequirepass %q\n", SentinelName, set.opts.Password, set.sentinelPassword())
		params = append(params, "sentinel_password="+set.sentinelPassword())
	}
	spec := set.configured(config, "--sentinel")
	spec.Listening = "+monitor"
	spec.Setup = func(ctx context.Context, s *Server) error {
		// Sentinels find the others sooner, and don't stand still for 30 seconds after a
		// busy machine has held them up. Redis 6.2 lacks the command and works without it.
		set.do(ctx, s, true, "sentinel", "debug", "publish-period", 500, "info-period", 1000, "tilt-trigger", 600_000)
		return nil
	}
	for range sentinels {
		s, err := Launch(ctx, spec)
		if err != nil {
			return err
		}
		set.Sentinels = append(set.Sentinels, s)
	}
	set.setURL("sentinel", set.Sentinels, SentinelName, params...)
	return nil
}

func (set *RedisSet) sentinelPassword() string {
	if set.opts.Password == "" {
		return ""
	}
	return "sentinel-" + set.opts.Password
}

// monitored returns the running primary that most Sentinels name, or nil.
func (set *RedisSet) monitored(ctx context.Context) *Server {
	votes := map[string]int{}
	for _, s := range set.Sentinels {
		votes[set.text(ctx, s, "sentinel", "get-master-addr-by-name", SentinelName)]++
	}
	for _, s := range set.Nodes {
		if votes[fmt.Sprintf("[127.0.0.1 %d]", s.Port)] > sentinels/2 && strings.HasPrefix(set.text(ctx, s, "role"), "[master") {
			return s
		}
	}
	return nil
}

func (set *RedisSet) sentinelsAgree(ctx context.Context) bool {
	primary := set.monitored(ctx)
	return primary != nil && !slices.ContainsFunc(set.Sentinels, func(s *Server) bool {
		master, replicas := set.text(ctx, s, "sentinel", "master", SentinelName), set.text(ctx, s, "sentinel", "replicas", SentinelName)
		return !strings.Contains(master, fmt.Sprintf(" port %d ", primary.Port)) || !strings.Contains(master, " flags master ") ||
			strings.Count(set.text(ctx, s, "sentinel", "sentinels", SentinelName), " flags sentinel ") != sentinels-1 ||
			strings.Count(replicas, " flags slave ") != set.opts.Replicas || strings.Count(replicas, " master-link-status ok ") != set.opts.Replicas
	})
}
