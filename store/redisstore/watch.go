package redisstore

import (
	"context"
	"errors"
	"os"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/turnlock/turnlock/internal/wire"
	"github.com/turnlock/turnlock/store"
)

// quietFor is the silence after which a subscription is pinged, and then given up.
const quietFor = 3 * time.Second

// Watch implements [store.Watcher]. Each client has a channel of its own, on which the
// script that grants it sends the record, so a waiter gets in without another call. That
// is before any replica has the grant, so where they are waited for it is only a hint. So is
// a record that lacks its large value. A Cluster passes messages to all its nodes, so one
// subscription hears from every primary.
func (s *Store) Watch(ctx context.Context, client string, ready func(), notify func(string, store.Snapshot)) error {
	sub := s.client.Subscribe(ctx, s.channels+client)
	defer func() { _ = sub.Close() }()
	defer context.AfterFunc(ctx, func() { _ = sub.Close() })() // a receive ignores cancellation
	for pinged := false; ; {
		received, err := sub.ReceiveTimeout(ctx, quietFor)
		if pinged = !pinged && errors.Is(err, os.ErrDeadlineExceeded); pinged {
			err = sub.Ping(ctx)
		}
		if err != nil {
			if ctx.Err() == nil {
				s.conn.Refresh()
			}
			return err
		}
		switch m := received.(type) {
		case *redis.Subscription:
			ready()
		case *redis.Message:
			in := wire.Reader{Rest: m.Payload}
			now, field := in.Double(), in.Text()
			if r := wire.Result(in.Rest, now); r.Err == nil && !in.Short {
				key := strings.TrimPrefix(field, recordField)
				r.Tentative = keptApart(&r.Snapshot) || s.conn.Tentative(ctx, s.hashes[s.bucket(key)][0])
				notify(key, r.Snapshot)
			}
		}
	}
}
