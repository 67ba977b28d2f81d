package redisstore

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"

	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/maintnotifications"

	"github.com/turnlock/turnlock/internal/storeurl"
	"github.com/turnlock/turnlock/store"
)

// Open connects to a redis:// or rediss:// URL, as go-redis reads it; valkey:// and valkeys://
// mean the same. The parameters prefix and assume_no_eviction set [Options]. Closing the
// store closes the connection.
func Open(ctx context.Context, url string) (*Store, error) {
	clientOpts, opts, err := parseURL(url)
	if err != nil {
		return nil, fmt.Errorf("redisstore: %w", err)
	}
	client := redis.NewClient(clientOpts)
	s, err := New(ctx, client, opts)
	if err != nil {
		_ = client.Close()
		return nil, err
	}
	s.owned = true
	return s, nil
}

func parseURL(text string) (*redis.Options, Options, error) {
	u, err := storeurl.ParseServer(text)
	if err != nil {
		return nil, Options{}, err
	}
	u.Scheme = strings.Replace(u.Scheme, "valkey", "redis", 1)
	opts := Options{Prefix: u.Take("prefix")}
	if v := u.Take("assume_no_eviction"); v != "" {
		if opts.AssumeNoEviction, err = strconv.ParseBool(strings.ToLower(v)); err != nil {
			return nil, opts, fmt.Errorf("%w: assume_no_eviction must be true or false", store.ErrInvalid)
		}
	}
	clientOpts, err := redis.ParseURL(u.String())
	if err != nil {
		return nil, opts, u.Invalid(err)
	}
	// The Turnlock client sets deadlines and resends by itself.
	clientOpts.ContextTimeoutEnabled = true
	clientOpts.DialerRetries = 1
	if clientOpts.MaxRetries == 0 {
		clientOpts.MaxRetries = -1
	}
	clientOpts.DisableIdentity = true
	clientOpts.MaintNotificationsConfig = &maintnotifications.Config{Mode: maintnotifications.ModeDisabled}
	return clientOpts, opts, nil
}

// check refuses a server that could lose a held lock or can't hold one.
func (s *Store) check(ctx context.Context, opts Options) error {
	if opts.AssumeNoEviction {
		return storeurl.Unreachable(classify(s.client.Ping(ctx).Err()))
	}
	text, err := s.client.Info(ctx).Result()
	if err = classify(err); errors.Is(err, store.ErrRefused) && s.client.Ping(ctx).Err() == nil {
		return fmt.Errorf("%w: INFO is needed to check the eviction policy (%w); allow it, or set "+
			"assume_no_eviction=true if you know that the policy is noeviction or volatile-*", store.ErrUnsafe, err)
	} else if err != nil {
		return storeurl.Unreachable(err)
	}
	info := map[string]string{}
	for line := range strings.Lines(text) {
		name, value, _ := strings.Cut(strings.TrimSpace(line), ":")
		info[name] = value
	}
	switch policy := info["maxmemory_policy"]; {
	case info["cluster_enabled"] == "1":
		return fmt.Errorf("%w: the server is a Redis Cluster node, and this store takes a single server", store.ErrInvalid)
	case info["role"] == "slave":
		return fmt.Errorf("%w: the server is a replica; connect to its primary", store.ErrUnsafe)
	case policy != "noeviction" && !strings.HasPrefix(policy, "volatile-"):
		return fmt.Errorf("%w: with maxmemory-policy %q the server can evict a held lock; "+
			"run CONFIG SET maxmemory-policy volatile-lru (or noeviction), and set that in its configuration too",
			store.ErrUnsafe, policy)
	}
	return nil
}
