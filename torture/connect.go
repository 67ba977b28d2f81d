//go:build unix

package main

import (
	"context"
	"fmt"
	"net"
	"strings"

	"github.com/redis/go-redis/v9"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/turnlock/turnlock"
	"github.com/turnlock/turnlock/esdoc"
	"github.com/turnlock/turnlock/internal/testserver"
	"github.com/turnlock/turnlock/serial"
	"github.com/turnlock/turnlock/store/mongostore"
	"github.com/turnlock/turnlock/store/redisstore"
	"github.com/turnlock/turnlock/stores"
)

// A target says where the data is, by the servers' own addresses.
type target struct {
	// Locks is the store's URL.
	Locks string
	// Redis and Mongo, if both are set, are the URLs of the queue's servers.
	Redis, Mongo string
	// Broken puts a [brokenStore] at the path in Locks.
	Broken bool
}

// connect opens what isn't open yet.
func (c *client) connect(ctx context.Context) (err error) {
	if c.Target.Mongo != "" && c.queued == nil {
		driver, err := mongo.Connect(options.Client().ApplyURI(c.Target.Mongo).SetDialer(c))
		if err == nil {
			c.queued, err = newMongoDocuments(driver.Database(testserver.MongoDatabase))
		}
		if err != nil {
			return err
		}
	}
	if c.Target.Redis != "" && c.redis == nil {
		c.redis = c.redisDriver()
	}
	if c.locks == nil {
		if c.locks, err = c.openLocks(ctx); err != nil {
			return err
		}
	}
	if c.redis != nil {
		c.queue, err = serial.New[int64, []int64](ctx, c.redis, c.queued.safe, marker, serial.Options{Partitions: 3})
	}
	return err
}

// openLocks also chooses the documents: the store's own database, if it has documents.
func (c *client) openLocks(ctx context.Context) (*turnlock.Client, error) {
	config, url := turnlock.Config{TTL: leaseTTL}, c.Target.Locks
	c.docs = ledger{c.judge}
	switch {
	case c.Target.Broken:
		return openBroken(ctx, url, config)
	case url == c.Target.Mongo:
		s, err := mongostore.New(ctx, c.queued.plain.Database(), mongostore.Options{})
		if err != nil {
			return nil, err
		}
		c.docs = c.queued
		return turnlock.New(s, config)
	case strings.HasPrefix(url, "redis+"):
		s, err := redisstore.New(ctx, c.redis, redisstore.Options{})
		if err != nil {
			return nil, err
		}
		return turnlock.New(s, config)
	case strings.HasPrefix(url, "opensearch"):
		conn, err := esdoc.Dial(c.rerouted(url))
		if err != nil {
			return nil, err
		}
		index, err := esdoc.New(conn.Perform, "documents", esdoc.Config{Timeout: leaseTTL})
		if err != nil {
			return nil, err
		}
		c.docs = &searchDocuments{index: index}
	}
	return stores.OpenWith(ctx, c.rerouted(url), config)
}

// redisDriver returns a client with go-redis's defaults, so it resends requests by itself.
func (c *client) redisDriver() redis.UniversalClient {
	scheme, rest, _ := strings.Cut(c.Target.Redis, "://")
	hosts, name, _ := strings.Cut(rest, "/")
	return redis.NewUniversalClient(&redis.UniversalOptions{
		Addrs: strings.Split(hosts, ","), MasterName: name, IsClusterMode: scheme == "redis+cluster", Dialer: c.DialContext,
	})
}

// rerouted returns a URL with this client's proxies in place of the servers.
func (c *client) rerouted(url string) string {
	var pairs []string
	for server, proxy := range c.Via {
		pairs = append(pairs, server, proxy)
	}
	return strings.NewReplacer(pairs...).Replace(url)
}

// DialContext goes through this client's proxies. It is for the drivers that learn
// addresses from their servers.
func (c *client) DialContext(ctx context.Context, network, addr string) (net.Conn, error) {
	proxy, ok := c.Via[addr]
	if !ok {
		return nil, fmt.Errorf("no proxy to %s", addr)
	}
	return new(net.Dialer).DialContext(ctx, network, proxy)
}
