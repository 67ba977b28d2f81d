package main

import (
	"context"
	"strings"
	"syscall"
	"time"

	redsyncredis "github.com/go-redsync/redsync/v4/redis"
	"github.com/go-redsync/redsync/v4/redis/goredis/v9"
	"github.com/redis/go-redis/v9"

	"github.com/turnlock/turnlock/internal/testserver"
)

const redlockRound = 300 * time.Millisecond

// redlockNodes are three independent Redis servers.
type redlockNodes [3]*testserver.Server

func launchRedlock(ctx context.Context, sc *scope) (nodes redlockNodes, err error) {
	for i := range nodes {
		if nodes[i], err = testserver.Launch(ctx, testserver.Redis()); err != nil {
			return nodes, err
		}
		sc.onClose(nodes[i].Close)
	}
	return nodes, nil
}

// turnlock spares the minute for which new nodes don't count. Each call does the same work.
func (nodes redlockNodes) turnlock() library {
	return turnlockOn("redlock://" + strings.Join([]string{nodes[0].Addr, nodes[1].Addr, nodes[2].Addr}, ",") + "?assume_fsync=true")
}

func redlockRows(ctx context.Context, sc *scope) ([]row, error) {
	nodes, err := launchRedlock(ctx, sc)
	if err != nil {
		return nil, err
	}
	libraries := []library{
		nodes.turnlock(),
		nodes.redsync("redsync", nil),
		nodes.redsync("redsync+ap", redis.DefaultBlockingAutoPipelineOptions()),
	}
	distinct := lockWorkload{clients: 1, goroutines: 64, naming: namePerGoroutine}
	healthy := distinct.contender(nodes.turnlock())
	healthy.name = "none hung"
	return []row{
		distinct.row("Redlock, 64 goroutines, distinct names", libraries, redlockRound, throughput(2)),
		race{"Redlock, one node hung", redlockRound, []contender{withHungNode(distinct), healthy}, []metric{throughput(1 / 1.5)}}.row(),
		lockWorkload{clients: 4, goroutines: 16}.
			row("Redlock, 4 clients x 16, one name", libraries, redlockRound, throughput(0)),
		lockWorkload{clients: 16, goroutines: 1}.
			row("Redlock, 16 clients x 1, one name", libraries, redlockRound, throughput(0), longestWait(0)),
		lockWorkload{clients: 1, goroutines: 1}.
			row("Redlock, one goroutine", libraries, redlockRound, throughput(0)),
	}, nil
}

// withHungNode is Turnlock on nodes of its own, one of which is stopped once it has connected.
func withHungNode(w lockWorkload) contender {
	return contender{ours, func(ctx context.Context, sc *scope) (roundFunc, error) {
		nodes, err := launchRedlock(ctx, sc)
		if err != nil {
			return nil, err
		}
		run, err := w.contender(nodes.turnlock()).open(ctx, sc)
		if err != nil {
			return nil, err
		}
		return run, nodes[0].Signal(syscall.SIGSTOP)
	}}
}

// redsync waits for every node, as it does by default. With WithFailFast an unlock can
// overtake its lock on the slowest node, and the name is then taken there for a whole lease.
func (nodes redlockNodes) redsync(name string, pipelining *redis.AutoPipelineOptions) library {
	return library{name, func(ctx context.Context, sc *scope, w lockWorkload) (lockFunc, error) {
		var pools []redsyncredis.Pool
		for _, node := range nodes {
			collect := func(client redis.UniversalClient) lockFunc {
				pools = append(pools, goredis.NewPool(client))
				return nil
			}
			if _, err := onGoRedis(name, node.URL, pipelining, collect).connect(ctx, sc, w); err != nil {
				return nil, err
			}
		}
		return redsyncOver(pools...), nil
	}}
}
