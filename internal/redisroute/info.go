package redisroute

import (
	"context"
	"fmt"
	"strings"

	"github.com/redis/go-redis/v9"

	"github.com/turnlock/turnlock/store"
)

// ReadInfo asks one server for its INFO.
func ReadInfo(ctx context.Context, node *redis.Client) (Info, error) {
	text, err := node.Info(ctx).Result()
	return parseInfo(text), Classify(err)
}

// Replicas returns how many replicas are in touch with the server.
func (info Info) Replicas() int { return int(info.inStep(0)) }

// CheckEviction refuses a policy that can remove a key without a TTL.
func (info Info) CheckEviction() error {
	policy := info["maxmemory_policy"]
	if policy == "noeviction" || strings.HasPrefix(policy, "volatile-") {
		return nil
	}
	return fmt.Errorf("%w: with maxmemory-policy %q the server can evict a held lock; "+
		"run CONFIG SET maxmemory-policy volatile-lru (or noeviction), and set that in its configuration too",
		store.ErrUnsafe, policy)
}
