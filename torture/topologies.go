//go:build unix

package main

import (
	"context"
	"errors"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/turnlock/turnlock/internal/testserver"
)

// A topology is a set of servers and what can go wrong with it.
type topology struct {
	name  string
	build func(*stage, context.Context) error
	// unfenced makes the ledger ignore tokens.
	unfenced bool
	// mustBreak marks a control: a trial that fails unless these promises are found broken.
	mustBreak []string
}

// controlFaults is the number of faults in a control.
const controlFaults = 4

var topologies = []topology{
	{name: "sqlite", build: (*stage).sqlite},
	{name: "redis", build: (*stage).redis},
	{name: "sentinel", build: (*stage).sentinel},
	{name: "cluster", build: (*stage).cluster},
	{name: "redlock", build: (*stage).redlock},
	{name: "mongo-replicas", build: (*stage).mongoReplicas},
	{name: "mongo-sharded", build: (*stage).mongoSharded},
	{name: "opensearch", build: (*stage).openSearch},
	{name: "no-fencing", build: (*stage).pausesOnly, unfenced: true, mustBreak: []string{"no-lost-update"}},
	{name: "broken-store", build: (*stage).broken, mustBreak: []string{"exclusion", "once"}},
}

// electionTimeout is far below the servers' defaults, so that a run sees many elections.
const electionTimeout = 2 * time.Second

// A stage is a topology that is running.
type stage struct {
	target    target
	addrs     []string // of all servers that clients may reach
	faults    []fault
	workloads []string
	// aimAt, if set, is the workload in which every fault catches its client.
	aimAt   string
	closers []func() error
}

func (s *stage) aim(random *rand.Rand) string {
	if s.aimAt != "" {
		return s.aimAt
	}
	return s.workloads[random.IntN(len(s.workloads))]
}

func (s *stage) onClose(f func() error) { s.closers = append(s.closers, f) }

func (s *stage) close() (err error) {
	for _, f := range slices.Backward(s.closers) {
		err = errors.Join(err, f())
	}
	return err
}

func (s *stage) reach(servers ...*testserver.Server) {
	for _, server := range servers {
		s.addrs = append(s.addrs, server.Addr)
	}
}

func (s *stage) launch(ctx context.Context, spec testserver.Spec) (*testserver.Server, error) {
	server, err := testserver.Launch(ctx, spec)
	if err == nil {
		s.onClose(server.Close)
		s.reach(server)
	}
	return server, err
}

// suffer sets the faults: those of the servers, and all that can befall a client.
func (s *stage) suffer(faults ...fault) {
	s.faults = slices.Concat(faults, processFaults, networkFaults)
}

func (s *stage) sqlite(context.Context) error {
	dir, err := os.MkdirTemp("", "turnlock-torture-")
	if err == nil {
		s.onClose(func() error { return os.RemoveAll(dir) })
	}
	s.target.Locks, s.faults = "sqlite:"+filepath.Join(dir, "locks.db"), processFaults
	return err
}

func (s *stage) pausesOnly(ctx context.Context) error {
	err := s.sqlite(ctx)
	s.faults, s.aimAt = []fault{pauseClient}, "counter"
	return err
}

func (s *stage) broken(ctx context.Context) error {
	err := s.pausesOnly(ctx)
	s.target = target{Locks: s.target.Locks[len("sqlite:"):], Broken: true}
	return err
}

// onMongo puts the locks and the documents at url, and starts a Redis for the queue.
func (s *stage) onMongo(ctx context.Context, url string) error {
	tasks, err := s.launch(ctx, testserver.Redis())
	if err == nil {
		s.target = target{Locks: url, Redis: tasks.URL, Mongo: url}
	}
	return err
}

func (s *stage) mongoReplicas(ctx context.Context) error {
	set, err := testserver.LaunchMongoSet(ctx, testserver.MongoOptions{ElectionTimeout: electionTimeout})
	if err != nil {
		return err
	}
	s.onClose(set.Close)
	s.reach(set.Members...)
	primary := func(ctx context.Context, _ *rand.Rand) (*testserver.Server, error) { return set.Primary(ctx) }
	s.suffer(crash("primary", primary, electionTimeout), freeze("primary", primary, electionTimeout),
		fault{name: "primary stepped down", onServer: true, inflict: func(ctx context.Context, _ blow) error { return set.StepDown(ctx) }})
	return s.onMongo(ctx, set.URL)
}

func (s *stage) mongoSharded(ctx context.Context) error {
	cluster, err := testserver.LaunchMongoCluster(ctx, testserver.MongoOptions{})
	if err != nil {
		return err
	}
	s.onClose(cluster.Close)
	s.reach(cluster.Routers...)
	collections := []string{"turnlock", "documents"}
	for _, name := range collections {
		if err := cluster.Shard(ctx, name, bson.D{{Key: "_id", Value: "hashed"}}); err != nil {
			return err
		}
	}
	s.suffer(crash("shard", anyOf(cluster.Shards...), 0), crash("router", anyOf(cluster.Routers...), 0),
		freeze("router", anyOf(cluster.Routers...), 0),
		fault{name: "chunk moved", onServer: true, inflict: func(ctx context.Context, b blow) error {
			return cluster.MoveChunk(ctx, collections[b.random.IntN(len(collections))], b.random.IntN(2))
		}})
	return s.onMongo(ctx, cluster.URL)
}

func (s *stage) openSearch(ctx context.Context) error {
	server, err := s.launch(ctx, testserver.OpenSearch())
	if err != nil {
		return err
	}
	restart := crash("server", anyOf(server), 0)
	restart.slow = true
	s.suffer(restart, freeze("server", anyOf(server), 0))
	s.target.Locks = server.URL
	return nil
}
