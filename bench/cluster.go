package main

import (
	"context"
	"fmt"
	"strconv"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/redis/rueidis"
	"golang.org/x/sync/errgroup"

	"github.com/turnlock/turnlock/internal/testserver"
)

// clusterRows races on three primaries. With replicas only Turnlock waits for them, so
// that row has no target.
func clusterRows(context.Context, *scope) ([]row, error) {
	distinct := lockWorkload{clients: 1, goroutines: 64, naming: namePerGoroutine}
	return []row{
		clusterRow("Cluster, 64 goroutines, distinct names", 0, distinct, 1.5),
		clusterRow("Cluster, 512 goroutines, never-used names", 0, lockWorkload{clients: 1, goroutines: 512, naming: namePerOperation}, 0),
		clusterRow("Cluster, 4 clients x 16, one name", 0, lockWorkload{clients: 4, goroutines: 16}, 0),
		clusterRow("Cluster, one goroutine", 0, lockWorkload{clients: 1, goroutines: 1}, 0),
		clusterRow("Cluster with replicas that peers don't await, 64 distinct", 1, distinct, 0),
		failoverRow("Sentinel", testserver.LaunchSentinel, 2),
		failoverRow("Cluster", testserver.LaunchCluster, 1),
	}, nil
}

func clusterRow(name string, replicas int, w lockWorkload, target float64) row {
	return row{name, func(ctx context.Context, sc *scope, s settings) ([]result, error) {
		set, err := testserver.LaunchCluster(ctx, testserver.RedisSetOptions{Replicas: replicas, FailAfter: 15 * time.Second})
		if err != nil {
			return nil, err
		}
		sc.onClose(set.Close)
		addrs := testserver.Addrs(set.Nodes)
		return w.row(name, []library{
			turnlockOn(set.URL),
			onCluster("redsync", addrs, false, redsyncOn),
			onCluster("redsync+ap", addrs, true, redsyncOn),
			onCluster("redislock", addrs, false, redislockOn),
			onCluster("redislock+ap", addrs, true, redislockOn),
			rueidislockWith(func() (rueidis.ClientOption, error) { return rueidis.ClientOption{InitAddress: addrs}, nil }),
		}, 170*time.Millisecond, throughput(target)).measure(ctx, sc, s)
	}}
}

// onCluster is like onGoRedis.
func onCluster(name string, addrs []string, pipelining bool, locker func(redis.UniversalClient) lockFunc) library {
	return library{name, func(_ context.Context, sc *scope, w lockWorkload) (lockFunc, error) {
		client := redis.NewClusterClient(&redis.ClusterOptions{Addrs: addrs, PoolSize: 2 * w.goroutines})
		sc.onClose(client.Close)
		if !pipelining {
			return locker(client), nil
		}
		pipelined, err := client.AutoPipelineWithOptions(redis.DefaultBlockingAutoPipelineOptions())
		if err != nil {
			return nil, err
		}
		return locker(pipelined), nil
	}}
}

// failoverRow kills a primary once, and times until every one of many names has been granted.
// The servers' own time, until a successor serves, is beside it.
func failoverRow(topology string, launch func(context.Context, testserver.RedisSetOptions) (*testserver.RedisSet, error), replicas int) row {
	const failAfter, names = 2 * time.Second, 64
	name := fmt.Sprintf("%s failing over after %v: primary's death to next grant, ms", topology, failAfter)
	return row{name, func(ctx context.Context, sc *scope, _ settings) ([]result, error) {
		set, err := launch(ctx, testserver.RedisSetOptions{Replicas: replicas, FailAfter: failAfter})
		if err != nil {
			return nil, err
		}
		sc.onClose(set.Close)
		client, err := openClient(ctx, sc, set.URL)
		if err != nil {
			return nil, err
		}
		primary, err := set.Primary(ctx, "")
		if err != nil {
			return nil, err
		}
		primary.Kill()
		death, promoted := time.Now(), make(chan time.Duration, 1)
		go func() { _, _ = set.Primary(ctx, ""); promoted <- time.Since(death) }()
		var g errgroup.Group
		for i := range names {
			g.Go(func() error { _, err := client.Lock(ctx, strconv.Itoa(i)); return err })
		}
		if err := g.Wait(); err != nil {
			return nil, err
		}
		granted := time.Since(death)
		return []result{{name: name, target: atMost(0), figures: []figure{
			{ours, granted.Seconds() * 1000}, {"the failover alone", (<-promoted).Seconds() * 1000},
		}}}, nil
	}}
}
