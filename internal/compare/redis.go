package compare

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/redis/go-redis/v9"

	"github.com/turnlock/turnlock/internal/redisroute"
	"github.com/turnlock/turnlock/internal/storeurl"
	"github.com/turnlock/turnlock/store/redisstore"
)

// redisSpace is the keys under a prefix of the run's own.
type redisSpace struct {
	*run
	clients []redis.UniversalClient
	// opts.Prefix starts with the URL's, which is what an access list would allow.
	opts redisstore.Options
	used bool
}

func isRedis(u *storeurl.URL) bool {
	return slices.Contains([]string{"redis", "rediss", "valkey", "valkeys"}, u.Family())
}

// openExtraRedis returns nil if there is no [Config.Redis].
func (r *run) openExtraRedis(ctx context.Context) (*redisSpace, error) {
	if r.Redis == "" {
		return nil, nil
	}
	u, err := storeurl.Parse(r.Redis)
	if err != nil || !isRedis(u) {
		return nil, cmp.Or(wrap("--redis", err), invalid("give --redis a URL that starts with redis://, redis+sentinel:// or redis+cluster://"))
	}
	u.Take("namespace")
	s, err := r.openRedis(ctx, u)
	return s, wrap("--redis", err)
}

func wrap(what string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%s: %w", what, err)
}

func (r *run) openRedis(ctx context.Context, u *storeurl.URL) (*redisSpace, error) {
	s := &redisSpace{run: r}
	for range r.Clients {
		client, opts, err := redisstore.Connect(u.String())
		if err != nil {
			return nil, err
		}
		r.closers.add(client.Close)
		s.clients, s.opts = append(s.clients, client), opts
	}
	s.opts.Prefix = redisroute.Prefix(s.opts.Prefix) + r.name + ":"
	if _, err := redisstore.New(ctx, s.clients[0], s.opts); err != nil { // it checks the server
		return nil, err
	}
	// Write nothing that could not be found and deleted again.
	err := s.clients[0].Scan(ctx, 0, s.pattern(), 1).Err()
	if err == nil {
		err = s.clients[0].Del(ctx, s.opts.Prefix).Err()
	}
	if err != nil {
		return nil, fmt.Errorf("removing the scratch keys needs SCAN and DEL: %w", redisroute.Classify(err))
	}
	return s, nil
}

func (s *redisSpace) lacks() string {
	if s == nil {
		return "needs --redis URL"
	}
	return ""
}

// use returns a client for writing, and has the keys removed in the end.
func (s *redisSpace) use(client int) redis.UniversalClient {
	if !s.used {
		s.used, s.scratch = true, append(s.scratch, space{"the Redis keys that start with " + s.opts.Prefix, s.remove})
	}
	return s.clients[client]
}

// pattern leaves out the URL's prefix, whose characters might mean something in one.
func (s *redisSpace) pattern() string { return "*" + s.name + ":*" }

// remove scans, since the queue names some of its keys at random. The driver's own timeouts
// bound each request.
func (s *redisSpace) remove(ctx context.Context) error {
	client := s.clients[0]
	on := func(ctx context.Context, node redis.Cmdable) error {
		for cursor := uint64(0); ; {
			keys, next, err := node.Scan(ctx, cursor, s.pattern(), 1000).Result()
			if err == nil {
				_, err = client.Pipelined(ctx, func(p redis.Pipeliner) error {
					for _, key := range keys {
						if strings.HasPrefix(key, s.opts.Prefix) {
							p.Del(ctx, key)
						}
					}
					return nil
				})
			}
			if cursor = next; err != nil || cursor == 0 {
				return err
			}
		}
	}
	if cluster, ok := client.(*redis.ClusterClient); ok {
		return cluster.ForEachMaster(ctx, func(ctx context.Context, node *redis.Client) error { return on(ctx, node) })
	}
	return on(ctx, client)
}

func (s *redisSpace) locked(ctx context.Context, t *trial, client int, sell heldFunc) (sellFunc, error) {
	locks, err := redisstore.New(ctx, s.use(client), s.opts)
	if err != nil {
		return nil, err
	}
	return t.locked(locks, sell)
}
