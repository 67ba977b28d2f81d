// Package redisroute sends commands to the primary that has their key, on one server, under
// Sentinel or in a Cluster, and lets a write count only once the primary's replicas have it.
//
// A cluster client can't do that itself: WAIT covers only the writes of its own connection,
// and has no key by which to route it.
package redisroute

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/turnlock/turnlock/store"
)

const (
	// nodeTimeout bounds a question that other nodes of a Cluster can answer as well.
	nodeTimeout = 2 * time.Second
	// refreshPause is the least time between two look-ups of a Cluster's primaries.
	refreshPause = 100 * time.Millisecond
)

// Prefix returns what the names of all keys and channels start with: the one given, or the default.
func Prefix(given string) string { return cmp.Or(given, "turnlock:") }

// Options says how many replicas must have a write. The zero value follows those that there are.
type Options struct {
	// MinReplicas must acknowledge, however few there are.
	MinReplicas int
	// NoReplicaWait waits for none.
	NoReplicaWait bool
}

// Conn is a go-redis client with what is known of its primaries' replicas. It needs no closing.
type Conn struct {
	single  *redis.Client // or else:
	cluster *redis.ClusterClient
	opts    Options

	only   replicas // of single
	byNode sync.Map // address to *replicas

	refreshing atomic.Bool
}

// New wraps a plain, a failover or a cluster client.
func New(client redis.UniversalClient, opts Options) (*Conn, error) {
	c := &Conn{opts: opts}
	c.single, _ = client.(*redis.Client)
	c.cluster, _ = client.(*redis.ClusterClient)
	switch {
	case c.single == nil && c.cluster == nil:
		// A Ring would hand a held lock's name to another server whenever one is slow.
		return nil, fmt.Errorf("%w: the client is nil or of the wrong kind (%T); use redis.NewClient, "+
			"redis.NewFailoverClient or redis.NewClusterClient", store.ErrInvalid, client)
	case opts.MinReplicas < 0:
		return nil, fmt.Errorf("%w: the minimum of replicas is %d", store.ErrInvalid, opts.MinReplicas)
	case opts.MinReplicas > 0 && opts.NoReplicaWait:
		return nil, fmt.Errorf("%w: there is a minimum of replicas, but waiting for them is off", store.ErrInvalid)
	}
	return c, nil
}

// Clustered reports whether the client is a cluster client.
func (c *Conn) Clustered() bool { return c.cluster != nil }

// Punctual reports whether calls end by their contexts' deadlines.
func (c *Conn) Punctual() bool {
	if c.cluster != nil {
		o := c.cluster.Options()
		return o.ContextTimeoutEnabled && o.ReadTimeout >= 0 && o.WriteTimeout >= 0
	}
	o := c.single.Options()
	return o.ContextTimeoutEnabled && o.ReadTimeout >= 0 && o.WriteTimeout >= 0
}

// Node returns the address of the Cluster primary that is thought to have key. Once
// [Conn.Survey] has succeeded it doesn't wait for the network.
func (c *Conn) Node(key string) string {
	node, err := c.primary(context.Background(), key)
	if err != nil {
		return ""
	}
	return node.Options().Addr
}

func (c *Conn) primary(ctx context.Context, key string) (*redis.Client, error) {
	if c.cluster == nil {
		return c.single, nil
	}
	return c.cluster.MasterForKey(ctx, key)
}

func (c *Conn) replicasOf(node *redis.Client) *replicas {
	if c.cluster == nil {
		return &c.only
	}
	known, ok := c.byNode.Load(node.Options().Addr)
	if !ok {
		known, _ = c.byNode.LoadOrStore(node.Options().Addr, &replicas{clustered: true})
	}
	r, _ := known.(*replicas)
	return r
}

// Tentative reports whether the primary of key may show writes that don't count yet.
func (c *Conn) Tentative(ctx context.Context, key string) bool {
	node, err := c.primary(ctx, key)
	return err != nil || c.tentative(c.replicasOf(node))
}

func (c *Conn) tentative(r *replicas) bool {
	return !c.opts.NoReplicaWait && (c.required(r) > 0 || r.countedAt.Load() == 0 || r.inDoubt(now()))
}

func (c *Conn) required(r *replicas) int { return c.requiredOf(r.expected.Load()) }

func (c *Conn) requiredOf(expected int64) int {
	if c.opts.NoReplicaWait {
		return 0
	}
	return max(int(expected), c.opts.MinReplicas)
}

// Refresh makes a cluster client look up its primaries again, in the background. The driver's
// own ReloadState has no deadline, and may well ask the very node that hangs.
func (c *Conn) Refresh() {
	if c.cluster == nil || c.refreshing.Swap(true) {
		return
	}
	go func() {
		ctx, cancel := context.WithTimeout(context.Background(), nodeTimeout)
		defer cancel()
		_ = c.cluster.ForEachMaster(ctx, func(context.Context, *redis.Client) error { return nil })
		time.AfterFunc(refreshPause, func() { c.refreshing.Store(false) })
	}()
}

// Survey passes each primary's INFO, or the error in its place, to check. It returns the
// first objection. A Cluster node that doesn't answer is passed over if another does.
func (c *Conn) Survey(ctx context.Context, check func(node *redis.Client, info Info, err error) error) error {
	survey := func(ctx context.Context, node *redis.Client) error {
		text, err := node.Info(ctx).Result()
		info, r := parseInfo(text), c.replicasOf(node)
		if err := check(node, info, err); err != nil {
			return err
		}
		if _, _ = r.count(info, nil, now()); c.required(r) > 0 { // the first count has no error
			if err := node.Do(ctx, "wait", 0, 1).Err(); isReply(err) {
				return fmt.Errorf("%w: WAIT is needed to hear from the replicas (%w); allow it, or set "+
					"replica_wait=false and let a failover lose locks", store.ErrUnsafe, err)
			}
		}
		return nil
	}
	if c.cluster == nil {
		return survey(ctx, c.single)
	}
	var mu sync.Mutex
	var silence error
	passed := false
	err := c.cluster.ForEachMaster(ctx, func(ctx context.Context, node *redis.Client) error {
		ctx, cancel := context.WithTimeout(ctx, nodeTimeout)
		defer cancel()
		err := survey(ctx, node)
		mu.Lock()
		defer mu.Unlock()
		if passed = passed || err == nil; errors.Is(err, store.ErrUnavailable) {
			silence, err = err, nil
		}
		return err
	})
	switch {
	case err != nil || passed:
		return err
	case silence == nil:
		return fmt.Errorf("%w: the Cluster has no slots assigned", store.ErrUnavailable)
	}
	return silence
}

func isReply(err error) bool {
	var reply redis.Error
	return errors.As(err, &reply)
}
