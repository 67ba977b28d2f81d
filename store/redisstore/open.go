package redisstore

import (
	"context"
	"errors"
	"fmt"

	"github.com/redis/go-redis/v9"

	"github.com/turnlock/turnlock/internal/redisroute"
	"github.com/turnlock/turnlock/internal/storeurl"
	"github.com/turnlock/turnlock/store"
)

// Open connects to one of these URLs. For TLS write rediss in place of redis; valkey and
// valkeys mean the same as those two.
//
//	redis://[USER:PASSWORD@]HOST[:PORT][/DB]
//	redis+sentinel://[USER:PASSWORD@]SENTINEL[:PORT],.../NAME[/DB]
//	redis+cluster://[USER:PASSWORD@]NODE[:PORT],...
//
// The parameters prefix, assume_no_eviction, min_replicas and replica_wait set [Options].
// Sentinels are logged in to with sentinel_username and sentinel_password. TLS takes
// tls_ca_file, tls_cert_file, tls_key_file and tls_server_name. Other parameters are
// go-redis's. Closing the store closes the connection.
func Open(ctx context.Context, url string) (*Store, error) {
	client, opts, err := Connect(url)
	if err != nil {
		return nil, fmt.Errorf("redisstore: %w", err)
	}
	s, err := New(ctx, client, opts)
	if err != nil {
		_ = client.Close()
		return nil, err
	}
	s.owned = true
	return s, nil
}

// check refuses a server that could lose a held lock or can't hold one.
func (s *Store) check(ctx context.Context, opts Options) error {
	err := s.conn.Survey(ctx, func(node *redis.Client, info redisroute.Info, err error) error {
		if err == nil {
			return s.checkInfo(info, opts)
		}
		if err = classify(err); !errors.Is(err, store.ErrRefused) || node.Ping(ctx).Err() != nil {
			return storeurl.Unreachable(err)
		}
		if opts.AssumeNoEviction {
			return nil
		}
		return fmt.Errorf("%w: INFO is needed to check the eviction policy (%w); allow it, or set "+
			"assume_no_eviction=true if you know that the policy is noeviction or volatile-*", store.ErrUnsafe, err)
	})
	switch {
	case errors.Is(err, redis.Nil):
		return fmt.Errorf("%w: the Sentinels monitor no primary of that name", store.ErrInvalid)
	case redis.HasErrorPrefix(err, "This instance has cluster support disabled"):
		return errNotCluster
	case err == nil, errors.Is(err, store.ErrInvalid), errors.Is(err, store.ErrUnsafe),
		errors.Is(err, store.ErrRefused), errors.Is(err, store.ErrUnavailable):
		return err
	}
	return storeurl.Unreachable(classify(err)) // from the look-up of a Cluster's primaries
}

// Without this refusal, two kinds of client on one server would each have locks of their own.
var errNotCluster = fmt.Errorf("%w: the server is not a Cluster node; use redis:// or redis+sentinel://, "+
	"or redis.NewClient or redis.NewFailoverClient", store.ErrInvalid)

func (s *Store) checkInfo(info redisroute.Info, opts Options) error {
	switch clustered := info["cluster_enabled"] == "1"; {
	case info["sentinel_masters"] != "":
		return fmt.Errorf("%w: the server is a Sentinel; use redis+sentinel:// or redis.NewFailoverClient", store.ErrInvalid)
	case clustered && !s.conn.Clustered():
		return fmt.Errorf("%w: the server is a Cluster node; use redis+cluster:// or redis.NewClusterClient", store.ErrInvalid)
	case !clustered && s.conn.Clustered():
		return errNotCluster
	case info["role"] == "slave" && !clustered: // a Cluster's replica redirects
		return fmt.Errorf("%w: the server is a replica; connect to its primary", store.ErrUnsafe)
	case !opts.AssumeNoEviction:
		return info.CheckEviction()
	}
	return nil
}
