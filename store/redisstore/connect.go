package redisstore

import (
	"github.com/redis/go-redis/v9"

	"github.com/turnlock/turnlock/internal/redisroute"
)

// Connect returns the client and the options that [Open] would pass to [New] for url. It
// sends nothing yet. The caller must close the client.
func Connect(url string) (redis.UniversalClient, Options, error) { return clientFor(url) }

var classify = redisroute.Classify
