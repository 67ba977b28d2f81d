package testserver

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
)

// RedisSetOptions describes a Sentinel set or a Cluster.
type RedisSetOptions struct {
	// Replicas is the number for each primary.
	Replicas int
	// FailAfter is the silence after which a primary is replaced. Zero means 2 seconds.
	FailAfter time.Duration
	// Password, if set, protects the nodes. Sentinels take it with "sentinel-" in front.
	Password string
	// TLS, if set, is the only way to connect.
	TLS *Certificate
	// Args are extra arguments for each node that holds data.
	Args []string
}

// RedisSet is a group of Redis servers that replaces a dead primary by itself. A node keeps
// its role and identity through [Server.Restart], even when it loses its data.
type RedisSet struct {
	// URL is a store's, with whatever passwords and certificate it needs.
	URL string
	// Nodes hold the data. The first, or a Cluster's first three, start as primaries.
	Nodes []*Server
	// Sentinels is empty in a Cluster.
	Sentinels []*Server

	opts RedisSetOptions
}

// StartRedisSet is [Start] for [LaunchSentinel] or [LaunchCluster].
func StartRedisSet(tb testing.TB, launch func(context.Context, RedisSetOptions) (*RedisSet, error), opts RedisSetOptions) *RedisSet {
	tb.Helper()
	set, err := launch(tb.Context(), opts)
	Require(tb, err)
	tb.Cleanup(func() {
		if err := set.Close(); err != nil {
			tb.Errorf("close the Redis set: %v", err)
		}
	})
	return set
}

func launchRedisSet(ctx context.Context, opts RedisSetOptions, build func(*RedisSet, context.Context) error) (*RedisSet, error) {
	ctx, cancel := context.WithTimeout(ctx, startTimeout)
	defer cancel()
	opts.FailAfter = cmp.Or(opts.FailAfter, 2*time.Second)
	set := &RedisSet{opts: opts}
	err := build(set, ctx)
	if err == nil {
		err = set.Settle(ctx)
	}
	if err != nil {
		return nil, errors.Join(err, set.Close())
	}
	return set, nil
}

// Close kills the servers and deletes their data.
func (set *RedisSet) Close() (err error) {
	for _, s := range slices.Concat(set.Sentinels, set.Nodes) {
		err = errors.Join(err, s.Close())
	}
	return err
}

// configured describes a server with a configuration file, which it rewrites when its role
// changes. The file lies outside the data directory.
func (set *RedisSet) configured(config string, args ...string) Spec {
	spec := Redis(args...)
	if set.opts.TLS != nil {
		spec = RedisTLS(set.opts.TLS, args...)
	}
	path, rest := func(s *Server) string { return filepath.Join(s.root, "redis.conf") }, spec.Args
	spec.Args = func(s *Server) []string { return append([]string{path(s)}, rest(s)...) }
	spec.Prepare = func(s *Server, _ *exec.Cmd) error {
		if _, err := os.Stat(path(s)); err == nil {
			return nil
		}
		return os.WriteFile(path(s), []byte(config), 0o600)
	}
	return spec
}

func (set *RedisSet) addNode(ctx context.Context, config string) error {
	config += "repl-diskless-sync-delay 0\nrepl-ping-replica-period 1\n"
	if p := set.opts.Password; p != "" {
		config += fmt.Sprintf("requirepass %q\nmasterauth %q\n", p, p)
	}
	s, err := Launch(ctx, set.configured(config, set.opts.Args...))
	if err == nil {
		set.Nodes = append(set.Nodes, s)
	}
	return err
}

func (set *RedisSet) failAfter() string {
	return strconv.FormatInt(set.opts.FailAfter.Milliseconds(), 10)
}

func (set *RedisSet) setURL(kind string, seeds []*Server, path string, params ...string) {
	scheme, user := "redis+", ""
	if set.opts.TLS != nil {
		scheme, params = "rediss+", append(params, set.opts.TLS.Param())
	}
	if set.opts.Password != "" {
		user = ":" + set.opts.Password + "@"
	}
	set.URL = strings.TrimSuffix(scheme+kind+"://"+user+strings.Join(Addrs(seeds), ",")+"/"+path+"?"+strings.Join(params, "&"), "?")
}

// Addrs returns the servers' addresses.
func Addrs(servers []*Server) (addrs []string) {
	for _, s := range servers {
		addrs = append(addrs, s.Addr)
	}
	return addrs
}

// Do runs one command on a node or a Sentinel, over a connection of its own.
func (set *RedisSet) Do(ctx context.Context, s *Server, args ...any) *redis.Cmd {
	return set.do(ctx, s, slices.Contains(set.Sentinels, s), args...)
}

func (set *RedisSet) do(ctx context.Context, s *Server, sentinel bool, args ...any) *redis.Cmd {
	opts := &redis.Options{
		Addr: s.Addr, Password: set.opts.Password, Protocol: 2, DisableIdentity: true,
		MaxRetries: -1, DialerRetries: 1, ContextTimeoutEnabled: true,
	}
	if sentinel {
		opts.Password = set.sentinelPassword()
	}
	if set.opts.TLS != nil {
		opts.TLSConfig = set.opts.TLS.Client()
	}
	client := redis.NewClient(opts)
	defer client.Close()
	return client.Do(ctx, args...)
}

// text returns a server's reply, or nothing if it gives none within a second.
func (set *RedisSet) text(ctx context.Context, s *Server, args ...any) string {
	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	reply, err := set.Do(ctx, s, args...).Result()
	if err != nil {
		return ""
	}
	return fmt.Sprint(reply)
}

// Primary waits until a running node is the primary for a Redis key, and returns it. In a
// Sentinel set the key doesn't matter.
func (set *RedisSet) Primary(ctx context.Context, key string) (primary *Server, err error) {
	err = await(ctx, "a primary", func() bool {
		if len(set.Sentinels) > 0 {
			primary = set.monitored(ctx)
		} else {
			primary = set.owner(ctx, key)
		}
		return primary != nil
	})
	return primary, err
}

// Replicas returns the nodes that a primary has online.
func (set *RedisSet) Replicas(ctx context.Context, primary *Server) []*Server {
	info := set.text(ctx, primary, "info", "replication")
	return slices.DeleteFunc(slices.Clone(set.Nodes), func(s *Server) bool {
		return !strings.Contains(info, fmt.Sprintf("port=%d,state=online", s.Port))
	})
}

// Settle waits until every node is a primary or an online replica and the whole set knows it,
// so that it can bear the next failure. All servers must be running.
func (set *RedisSet) Settle(ctx context.Context) error {
	return await(ctx, "the Redis set to settle", func() bool {
		primaries, replicas := 0, 0
		for _, s := range set.Nodes {
			if info := set.text(ctx, s, "info", "replication"); strings.Contains(info, "role:master") {
				primaries, replicas = primaries+1, replicas+strings.Count(info, "state=online")
			} else if !strings.Contains(info, "master_link_status:up") || strings.Contains(info, "slave_repl_offset:0\r") {
				return false // a Cluster never promotes a replica that has received nothing
			}
		}
		if replicas != primaries*set.opts.Replicas || primaries+replicas != len(set.Nodes) {
			return false
		}
		if len(set.Sentinels) > 0 {
			return set.sentinelsAgree(ctx)
		}
		return set.clusterAgrees(ctx)
	})
}

func await(ctx context.Context, what string, reached func() bool) error {
	for !reached() {
		select {
		case <-ctx.Done():
			return fmt.Errorf("await %s: %w", what, ctx.Err())
		case <-time.After(5 * pollInterval):
		}
	}
	return nil
}
