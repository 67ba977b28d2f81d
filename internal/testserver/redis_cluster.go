package testserver

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
)

const clusterPrimaries, clusterSlots = 3, 16384

// LaunchCluster starts a Cluster of three primaries and their replicas. The caller must Close the set.
func LaunchCluster(ctx context.Context, opts RedisSetOptions) (*RedisSet, error) {
	return launchRedisSet(ctx, opts, (*RedisSet).buildCluster)
}

func (set *RedisSet) buildCluster(ctx context.Context) error {
	config := "cluster-enabled yes\ncluster-config-file ../nodes.conf\ncluster-allow-replica-migration no\n" +
		"cluster-replica-validity-factor 0\ncluster-node-timeout " + set.failAfter() + "\n"
	for i := range clusterPrimaries * (1 + set.opts.Replicas) {
		if err := set.addNode(ctx, config); err != nil {
			return err
		}
		s := set.Nodes[i]
		err := set.Do(ctx, s, "cluster", "set-config-epoch", i+1).Err()
		if i < clusterPrimaries {
			add := []any{"cluster", "addslots"}
			for slot := i * clusterSlots / clusterPrimaries; slot < (i+1)*clusterSlots/clusterPrimaries; slot++ {
				add = append(add, slot)
			}
			err = errors.Join(err, set.Do(ctx, s, add...).Err())
		}
		for _, other := range set.Nodes[:i] {
			err = errors.Join(err, set.Do(ctx, s, "cluster", "meet", "127.0.0.1", other.Port).Err())
		}
		if err != nil {
			return fmt.Errorf("form the cluster: %w", err)
		}
	}
	for i, s := range set.Nodes[clusterPrimaries:] {
		if err := await(ctx, "a replica to meet its primary", func() bool {
			return set.text(ctx, s, "cluster", "replicate", set.text(ctx, set.Nodes[i%clusterPrimaries], "cluster", "myid")) == "OK"
		}); err != nil {
			return err
		}
	}
	set.setURL("cluster", set.Nodes[:clusterPrimaries], "")
	return nil
}

// owner returns the node that serves a key, or nil.
func (set *RedisSet) owner(ctx context.Context, key string) *Server {
	for _, s := range set.Nodes {
		if set.text(ctx, s, "exists", key) != "" {
			return s
		}
	}
	return nil
}

func (set *RedisSet) clusterAgrees(ctx context.Context) bool {
	return !slices.ContainsFunc(set.Nodes, func(s *Server) bool {
		nodes := set.text(ctx, s, "cluster", "nodes")
		return !strings.Contains(set.text(ctx, s, "cluster", "info"), "cluster_state:ok") || strings.Contains(nodes, "fail") ||
			strings.Count(nodes, "master") != clusterPrimaries || strings.Count(nodes, "slave") != len(set.Nodes)-clusterPrimaries
	})
}

// MoveSlot moves the slot of a Redis key to another primary, in the steps of a resharding.
// If between is not nil, it is called before the keys move and again before the move ends.
func (set *RedisSet) MoveSlot(ctx context.Context, key string, between func()) error {
	from, err := set.Primary(ctx, key)
	if err != nil {
		return err
	}
	others := slices.DeleteFunc(slices.Clone(set.Nodes), func(s *Server) bool {
		return s == from || !strings.HasPrefix(set.text(ctx, s, "role"), "[master")
	})
	if len(others) == 0 {
		return errors.New("move a slot: there is no other primary")
	}
	if between == nil {
		between = func() {}
	}
	to, slot := others[0], set.text(ctx, from, "cluster", "keyslot", key)
	fromID, toID := set.text(ctx, from, "cluster", "myid"), set.text(ctx, to, "cluster", "myid")
	if err := errors.Join(set.Do(ctx, to, "cluster", "setslot", slot, "importing", fromID).Err(),
		set.Do(ctx, from, "cluster", "setslot", slot, "migrating", toID).Err()); err != nil {
		return fmt.Errorf("start to move slot %s: %w", slot, err)
	}
	between()
	if err := set.migrate(ctx, slot, from, to); err != nil {
		return fmt.Errorf("move the keys of slot %s: %w", slot, err)
	}
	between()
	for _, s := range slices.Insert(others, 1, from) {
		err = errors.Join(err, set.Do(ctx, s, "cluster", "setslot", slot, "node", toID).Err())
	}
	return err
}

func (set *RedisSet) migrate(ctx context.Context, slot string, from, to *Server) error {
	for {
		keys, err := set.Do(ctx, from, "cluster", "getkeysinslot", slot, 100).Slice()
		if err != nil || len(keys) == 0 {
			return err
		}
		args := []any{"migrate", "127.0.0.1", to.Port, "", 0, 5000}
		if set.opts.Password != "" {
			args = append(args, "auth", set.opts.Password)
		}
		if err := set.Do(ctx, from, append(append(args, "keys"), keys...)...).Err(); err != nil {
			return err
		}
	}
}
