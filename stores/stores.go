// Package stores opens a Turnlock client from a URL.
//
// It links in the driver of every store. A program that wants only one builds that store
// itself, as with redisstore.Open, and passes it to [turnlock.New].
package stores

import (
	"context"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/turnlock/turnlock"
	"github.com/turnlock/turnlock/internal/storeurl"
	"github.com/turnlock/turnlock/store"
	"github.com/turnlock/turnlock/store/esstore"
	"github.com/turnlock/turnlock/store/memstore"
	"github.com/turnlock/turnlock/store/mongostore"
	"github.com/turnlock/turnlock/store/redisstore"
	"github.com/turnlock/turnlock/store/redlock"
	"github.com/turnlock/turnlock/store/sqlitestore"
)

// openTimeout bounds opening when the context allows longer.
const openTimeout = 15 * time.Second

// Open returns a client on the store that url names:
//
//	memory:
//	sqlite:PATH
//	redis://[USER:PASSWORD@]HOST[:PORT][/DB]       also rediss://, valkey:// and valkeys://
//	redis+sentinel://[USER:PASSWORD@]HOSTS/NAME    also rediss+sentinel://; the hosts are the Sentinels
//	redis+cluster://[USER:PASSWORD@]HOSTS          also rediss+cluster://
//	redlock://[USER:PASSWORD@]HOSTS[/DB]           also redlocks://
//	mongodb://[USER:PASSWORD@]HOSTS[/DATABASE]     also mongodb+srv://
//	elasticsearch+https://[USER:PASSWORD@]HOSTS    also opensearch+https://, and both with +http
//
// Each takes the parameter namespace, as in redis://localhost?namespace=shop. An unknown
// parameter is refused. A bad URL gives [turnlock.ErrInvalid], a server that doesn't answer
// [turnlock.ErrUnavailable], and one that could lose a held lock [turnlock.ErrUnsafe].
// Errors never show the password. Closing the client closes the connection.
func Open(ctx context.Context, url string) (*turnlock.Client, error) {
	return OpenWith(ctx, url, turnlock.Config{})
}

// OpenWith is [Open] with a configuration, such as a default TTL or telemetry.
func OpenWith(ctx context.Context, url string, cfg turnlock.Config) (*turnlock.Client, error) {
	u, err := storeurl.Parse(url)
	if err != nil {
		return nil, err
	}
	if namespace := u.Take("namespace"); namespace != "" {
		if cfg.Namespace != "" && cfg.Namespace != namespace {
			return nil, fmt.Errorf("%w: the URL says namespace %q and the configuration %q", turnlock.ErrInvalid, namespace, cfg.Namespace)
		}
		cfg.Namespace = namespace
	}
	ctx, cancel := context.WithTimeout(ctx, openTimeout)
	defer cancel()
	s, err := open(ctx, u)
	if err != nil {
		return nil, err
	}
	client, err := turnlock.New(s, cfg)
	if c, ok := s.(io.Closer); ok && err != nil {
		_ = c.Close()
	}
	return client, err
}

func open(ctx context.Context, u *storeurl.URL) (store.Store, error) {
	switch u.Scheme {
	case "memory":
		if strings.Trim(u.Rest, "/") != "" {
			return nil, fmt.Errorf("%w: memory: takes no name, and each Open of it is a store of its own", turnlock.ErrInvalid)
		}
		return memstore.New(), u.NoParams()
	case "sqlite":
		path, err := u.FilePath()
		if err != nil {
			return nil, err
		}
		return sqlitestore.Open(ctx, path)
	case "redis", "rediss", "valkey", "valkeys",
		"redis+sentinel", "rediss+sentinel", "valkey+sentinel", "valkeys+sentinel",
		"redis+cluster", "rediss+cluster", "valkey+cluster", "valkeys+cluster":
		return redisstore.Open(ctx, u.String())
	case "redlock", "redlocks":
		return redlock.Open(ctx, u.String())
	case "mongodb", "mongodb+srv":
		return mongostore.Open(ctx, u.String())
	case "elasticsearch+http", "elasticsearch+https", "opensearch+http", "opensearch+https", "elasticsearch", "opensearch":
		return esstore.Open(ctx, u.String())
	}
	// The scheme isn't shown: in a mistyped URL it may be a user's name or a secret.
	return nil, fmt.Errorf("%w: the store's URL must start with memory:, sqlite:, redis://, rediss://, redis+sentinel://, redis+cluster://, "+
		"mongodb://, mongodb+srv://, "+
		"redlock://, elasticsearch+https:// or opensearch+https://", turnlock.ErrInvalid)
}
