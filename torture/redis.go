//go:build unix

package main

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"syscall"

	"github.com/turnlock/turnlock/internal/testserver"
)

// onRedis puts the locks and the queue at url, and starts a MongoDB for the queue's documents.
func (s *stage) onRedis(ctx context.Context, url string) error {
	documents, err := s.launch(ctx, testserver.Mongo())
	if err == nil {
		s.target = target{Locks: url, Redis: url, Mongo: documents.URL}
	}
	return err
}

func (s *stage) redis(ctx context.Context) error {
	server, err := s.launch(ctx, testserver.Redis("--appendonly", "yes", "--appendfsync", "always"))
	if err != nil {
		return err
	}
	amnesia := wipe("server", anyOf(server))
	amnesia.losesData = true
	s.suffer(crash("server", anyOf(server), 0), freeze("server", anyOf(server), 0), amnesia)
	return s.onRedis(ctx, server.URL)
}

func (s *stage) sentinel(ctx context.Context) error {
	set, err := testserver.LaunchSentinel(ctx, testserver.RedisSetOptions{Replicas: 2, FailAfter: electionTimeout})
	if err != nil {
		return err
	}
	return s.onRedisSet(ctx, set)
}

func (s *stage) cluster(ctx context.Context) error {
	set, err := testserver.LaunchCluster(ctx, testserver.RedisSetOptions{Replicas: 1, FailAfter: electionTimeout})
	if err != nil {
		return err
	}
	return s.onRedisSet(ctx, set, fault{name: "slot moved", onServer: true, inflict: func(ctx context.Context, b blow) error {
		// A key that exists: one of the store's hashes, or the queue's.
		primary, err := set.Primary(ctx, fmt.Sprint(b.random.Int()))
		if err != nil {
			return err
		}
		key := set.Do(ctx, primary, "randomkey").Val()
		if key == nil {
			return errMissed
		}
		step := b.length() / 2
		return set.MoveSlot(ctx, fmt.Sprint(key), func() { sleep(ctx, step) })
	}})
}

func (s *stage) onRedisSet(ctx context.Context, set *testserver.RedisSet, more ...fault) error {
	s.onClose(set.Close)
	s.reach(set.Nodes...)
	s.reach(set.Sentinels...)
	empty := func(ctx context.Context, s *testserver.Server) error { return s.Restart(ctx, testserver.LoseData) }
	s.suffer(append(more,
		failover(set, "primary killed, and restarted empty after the failover", syscall.SIGKILL, empty),
		failover(set, "primary stopped, and resumed after the failover", syscall.SIGSTOP, resume))...)
	return s.onRedis(ctx, set.URL)
}

// failover signals a primary, and mends it once another has taken its place.
func failover(set *testserver.RedisSet, name string, sig syscall.Signal, mend func(context.Context, *testserver.Server) error) fault {
	return fault{name: name, onServer: true, inflict: func(ctx context.Context, b blow) error {
		ctx, cancel := context.WithTimeout(ctx, patience)
		defer cancel()
		key := fmt.Sprint(b.random.Int())
		err := set.Settle(ctx)
		if err != nil {
			return err
		}
		primary, err := set.Primary(ctx, key)
		if err != nil {
			return err
		}
		b.caught(func() {})
		if err := primary.Signal(sig); err != nil {
			return err
		}
		for successor := primary; successor == primary && err == nil; {
			successor, err = set.Primary(ctx, key)
		}
		return errors.Join(err, mend(ctx, primary), set.Settle(ctx))
	}}
}

func (s *stage) redlock(ctx context.Context) error {
	var nodes []*testserver.Server
	for range 3 {
		node, err := s.launch(ctx, testserver.Redis())
		if err != nil {
			return err
		}
		nodes = append(nodes, node)
	}
	s.target.Locks = fmt.Sprintf("redlock://%s?max_ttl=%s", strings.Join(s.addrs, ","), leaseTTL)
	s.workloads = []string{"counter", "readers", "stock"} // it has no semaphores and no values
	// No loss of data is an excuse here: a node that restarts must stay out by itself.
	s.suffer(freeze("node", anyOf(nodes...), 0), crash("node", anyOf(nodes...), 0), wipe("node", anyOf(nodes...)),
		fault{name: "all nodes restarted without their data", onServer: true, inflict: func(ctx context.Context, b blow) (err error) {
			b.caught(func() {
				for _, node := range nodes {
					err = errors.Join(err, node.Restart(ctx, testserver.LoseData))
				}
			})
			return err
		}},
		fault{name: "link to one node silent", inflict: func(ctx context.Context, b blow) error {
			b.caught(b.proxies[b.random.IntN(len(nodes))].Swallow)
			sleep(ctx, leaseTTL+b.length())
			return b.heal()
		}})
	return nil
}
