package compare

import (
	"context"
	_ "embed"

	"github.com/redis/go-redis/v9"

	"github.com/turnlock/turnlock"
	"github.com/turnlock/turnlock/internal/baseline"
	"github.com/turnlock/turnlock/internal/redisroute"
	"github.com/turnlock/turnlock/internal/storeurl"
)

//go:embed sell.lua
var sellScript string

// redisShop keeps each item's stock in a string, and its orders in a list.
type redisShop struct {
	*redisSpace
	server string
}

func (r *run) openRedisShop(ctx context.Context, u *storeurl.URL) (*redisShop, error) {
	space, err := r.openRedis(ctx, u)
	if err != nil {
		return nil, err
	}
	info := redis.NewInfoCmd(ctx, "info", "server")
	_ = space.clients[0].Process(ctx, info) // it may be hidden
	s := &redisShop{space, words("Redis", info.Item("Server", "redis_version"))}
	if version := info.Item("Server", "valkey_version"); version != "" {
		s.server = "Valkey " + version
	}
	return s, nil
}

func (s *redisShop) describe() string { return s.server }

func (s *redisShop) create(context.Context) error {
	s.use(0)
	return nil
}

// conflicts can't happen: Redis runs one command at a time.
func (*redisShop) conflicts(context.Context) conflicts { return conflicts{internal: new(int64)} }

func (s *redisShop) key(item string) string { return s.opts.Prefix + item }

func (s *redisShop) fill(ctx context.Context, items []string, units int64) error {
	_, err := s.clients[0].Pipelined(ctx, func(p redis.Pipeliner) error {
		for _, item := range items {
			p.Set(ctx, s.key(item), units, 0)
		}
		return nil
	})
	return redisroute.Classify(err)
}

func (s *redisShop) left(ctx context.Context, items []string) (sum int64, err error) {
	pipe, stocks := s.clients[0].Pipeline(), make([]*redis.StringCmd, len(items))
	for i, item := range items {
		stocks[i] = pipe.Get(ctx, s.key(item))
	}
	_, err = pipe.Exec(ctx)
	for i := 0; i < len(stocks) && err == nil; i++ {
		var n int64
		n, err = stocks[i].Int64()
		sum += n
	}
	return sum, err
}

func (s *redisShop) order(ctx context.Context, client int, item string) error {
	return s.clients[client].RPush(ctx, s.key(item)+":orders", client).Err()
}

func (s *redisShop) orders(ctx context.Context, item string) (int64, error) {
	return s.clients[0].LLen(ctx, s.key(item)+":orders").Result()
}

func (s *redisShop) strategies() []strategy {
	script := redis.NewScript(sellScript)
	return []strategy{
		{name: unsafeWrite, how: "GET the stock, check it, and SET one less. Nothing guards the gap.",
			open: func(_ context.Context, _ *trial, client int) (sellFunc, error) {
				return func(ctx context.Context, item string) error { return s.readCheckWrite(ctx, client, item) }, nil
			}},
		{name: plainWrite, reach: OneField, how: "A hand-written Lua script that checks and decrements. It waits for no replica.",
			open: func(_ context.Context, _ *trial, client int) (sellFunc, error) {
				return func(ctx context.Context, item string) error {
					sold, err := script.Run(ctx, s.clients[client], []string{s.key(item)}).Int()
					if err == nil && sold == 0 {
						return baseline.ErrSoldOut
					}
					return redisroute.Classify(err)
				}, nil
			}},
		{name: storeLock, reach: SlowWork, how: "A lock in Redis, around the GET and the SET. Plain keys have no fence against a paused holder.",
			open: func(ctx context.Context, t *trial, client int) (sellFunc, error) {
				return s.locked(ctx, t, client, func(ctx context.Context, _ *turnlock.Lease, item string) error {
					return s.readCheckWrite(ctx, client, item)
				})
			}},
	}
}

func (s *redisShop) readCheckWrite(ctx context.Context, client int, item string) (err error) {
	var p product
	if p.Stock, err = s.clients[client].Get(ctx, s.key(item)).Int64(); err == nil {
		err = p.sell()
	}
	if err != nil {
		return err
	}
	return s.clients[client].Set(ctx, s.key(item), p.Stock, 0).Err()
}
