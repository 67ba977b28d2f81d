package testserver

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/cenkalti/backoff/v5"
	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"golang.org/x/sync/errgroup"
)

const codeAlreadyInitialized = 23

// MongoOptions adjusts a [MongoSet] or a [MongoCluster]. The zero value is ready to use.
type MongoOptions struct {
	// ElectionTimeout is how long a primary may be silent. Zero keeps the server's 10 seconds.
	ElectionTimeout time.Duration
	// Args are given to every server.
	Args []string
	// Params are added to every URL, each with an ampersand before it.
	Params string
}

// spec applies the options to a server's description.
func (o MongoOptions) spec(s Spec) Spec {
	args, url := s.Args, s.URL
	s.Args = func(server *Server) []string { return append(args(server), o.Args...) }
	s.URL = func(addr string) string { return url(addr) + o.Params }
	return s
}

// MongoSet is a running replica set.
type MongoSet struct {
	// URL names every member. A driver learns their addresses anyway, so only a dialer can
	// put a proxy in between.
	URL     string
	Members []*Server

	name string
	opts MongoOptions
}

// LaunchMongoSet starts a replica set of three members, and waits for a primary and two
// secondaries. The caller must Close it.
func LaunchMongoSet(ctx context.Context, opts MongoOptions) (*MongoSet, error) {
	return launchMongoSet(ctx, "rs", 3, opts)
}

func launchMongoSet(ctx context.Context, name string, size int, opts MongoOptions, role ...string) (*MongoSet, error) {
	members, err := launchSeveral(ctx, size, opts.spec(Mongo(append(role, "--replSet", name)...)))
	if err != nil {
		return nil, err
	}
	set := &MongoSet{Members: members, name: name, opts: opts}
	set.URL = "mongodb://" + strings.Join(Addrs(members), ",") + "/" + MongoDatabase + "?replicaSet=" + name + opts.Params
	if err := set.initiate(ctx); err != nil {
		return nil, errors.Join(err, set.Close())
	}
	return set, nil
}

func (s *MongoSet) initiate(ctx context.Context) error {
	var members bson.A
	for i, m := range s.Members {
		members = append(members, bson.M{"_id": i, "host": m.Addr})
	}
	config := bson.M{"_id": s.name, "members": members}
	if ms := s.opts.ElectionTimeout.Milliseconds(); ms > 0 {
		config["settings"] = bson.M{"electionTimeoutMillis": ms, "heartbeatIntervalMillis": ms / 5}
	}
	_, err := mongoCommand(ctx, s.Members[0].URL, bson.D{{Key: "replSetInitiate", Value: config}})
	if refusal, ok := errors.AsType[mongo.CommandError](err); err != nil && (!ok || refusal.Code != codeAlreadyInitialized) {
		return err
	}
	_, err = s.Primary(ctx)
	return err
}

// Primary waits until one member is the primary and all the others are secondaries, and
// returns the primary. Every member must be running.
func (s *MongoSet) Primary(ctx context.Context) (*Server, error) {
	return backoff.Retry(ctx, func() (*Server, error) {
		var primaries []*Server
		for _, m := range s.Members {
			hello, err := mongoCommand(ctx, m.URL, bson.D{{Key: "hello", Value: 1}})
			if err != nil {
				return nil, err
			}
			if primary, _ := hello.Lookup("isWritablePrimary").BooleanOK(); primary {
				primaries = append(primaries, m)
			} else if secondary, _ := hello.Lookup("secondary").BooleanOK(); !secondary {
				return nil, fmt.Errorf("%s is neither primary nor secondary", m.Addr)
			}
		}
		if len(primaries) != 1 {
			return nil, fmt.Errorf("the replica set has %d primaries", len(primaries))
		}
		return primaries[0], nil
	}, mongoPatience...)
}

var mongoPatience = []backoff.RetryOption{
	backoff.WithBackOff(backoff.NewConstantBackOff(10 * pollInterval)), backoff.WithMaxElapsedTime(startTimeout),
}

// StepDown makes the primary hand over to another member.
func (s *MongoSet) StepDown(ctx context.Context) error {
	_, err := backoff.Retry(ctx, func() (bson.Raw, error) {
		return mongoCommand(ctx, s.URL, bson.D{{Key: "replSetStepDown", Value: 3}, {Key: "secondaryCatchUpPeriodSecs", Value: 2}})
	}, mongoPatience...)
	return err
}

// Close kills the members and deletes their data.
func (s *MongoSet) Close() error { return closeServers(s.Members) }

// MongoCluster is a running sharded cluster: two routers, and two shards and a
// configuration server of one member each.
type MongoCluster struct {
	// URL names both routers.
	URL     string
	Routers []*Server
	// Shards are named "shard0" and "shard1".
	Shards []*Server

	config *Server
}

// LaunchMongoCluster starts a sharded cluster. The caller must Close it.
func LaunchMongoCluster(ctx context.Context, opts MongoOptions) (*MongoCluster, error) {
	c := &MongoCluster{Shards: make([]*Server, 2)}
	var starting errgroup.Group
	start := func(member **Server, name string, role ...string) {
		starting.Go(func() error {
			set, err := launchMongoSet(ctx, name, 1, opts, role...)
			if err == nil {
				*member = set.Members[0]
			}
			return err
		})
	}
	start(&c.config, "config", "--configsvr")
	for i := range c.Shards {
		// By default a chunk can't move back for 15 minutes.
		start(&c.Shards[i], shardName(i), "--shardsvr", "--setParameter", "orphanCleanupDelaySecs=0")
	}
	err := starting.Wait()
	if err == nil {
		c.Routers, err = launchSeveral(ctx, 2, opts.spec(mongoRouter(c.config)))
	}
	for i := 0; i < len(c.Shards) && err == nil; i++ {
		_, err = mongoCommand(ctx, c.Routers[0].URL, bson.D{{Key: "addShard", Value: shardName(i) + "/" + c.Shards[i].Addr}})
	}
	if err != nil {
		return nil, errors.Join(err, c.Close())
	}
	c.URL = "mongodb://" + strings.Join(Addrs(c.Routers), ",") + "/" + MongoDatabase + "?directConnection=false" + opts.Params
	return c, nil
}

func shardName(i int) string { return "shard" + strconv.Itoa(i) }

func mongoRouter(config *Server) Spec {
	spec := Mongo()
	spec.Name, spec.Program = "mongos", "mongos"
	spec.Args = func(s *Server) []string {
		return []string{
			"--bind_ip", "127.0.0.1", "--port", strconv.Itoa(s.Port), "--nounixsocket", "--configdb", "config/" + config.Addr,
			"--setParameter", "diagnosticDataCollectionEnabled=false",
		}
	}
	return spec
}

// Shard shards a collection of [MongoDatabase]. A hashed key spreads it over both shards.
func (c *MongoCluster) Shard(ctx context.Context, collection string, key bson.D) error {
	if _, err := mongoCommand(ctx, c.URL, bson.D{{Key: "enableSharding", Value: MongoDatabase}}); err != nil { // for MongoDB 5
		return err
	}
	_, err := mongoCommand(ctx, c.URL, bson.D{{Key: "shardCollection", Value: MongoDatabase + "." + collection}, {Key: "key", Value: key}})
	return err
}

// MoveChunk takes one of the two chunks of a collection with a hashed _id, 0 or 1, to each
// shard in turn.
func (c *MongoCluster) MoveChunk(ctx context.Context, collection string, chunk int) error {
	lowest := []any{bson.MinKey{}, int64(0)}[chunk]
	for shard := range c.Shards {
		_, err := backoff.Retry(ctx, func() (bson.Raw, error) {
			return mongoCommand(ctx, c.URL, bson.D{
				{Key: "moveRange", Value: MongoDatabase + "." + collection}, {Key: "min", Value: bson.M{"_id": lowest}},
				{Key: "toShard", Value: shardName(shard)},
			})
		}, mongoPatience...)
		if err != nil {
			return err
		}
	}
	return nil
}

// Close kills the servers and deletes their data.
func (c *MongoCluster) Close() error {
	return closeServers(slices.Concat(c.Routers, c.Shards, []*Server{c.config}))
}

// launchSeveral starts n servers side by side, or none.
func launchSeveral(ctx context.Context, n int, spec Spec) ([]*Server, error) {
	servers := make([]*Server, n)
	var starting errgroup.Group
	for i := range servers {
		starting.Go(func() (err error) {
			servers[i], err = Launch(ctx, spec)
			return err
		})
	}
	if err := starting.Wait(); err != nil {
		return nil, errors.Join(err, closeServers(servers))
	}
	return servers, nil
}

func closeServers(servers []*Server) (err error) {
	for _, s := range servers {
		if s != nil {
			err = cmp.Or(err, s.Close())
		}
	}
	return err
}
