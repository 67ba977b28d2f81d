package main

import (
	"context"

	"github.com/turnlock/turnlock"
	"github.com/turnlock/turnlock/stores"
)

func openClient(ctx context.Context, sc *scope, url string) (*turnlock.Client, error) {
	client, err := stores.OpenWith(ctx, url, turnlock.Config{TTL: leaseTTL})
	if err == nil {
		sc.onClose(client.Close)
	}
	return client, err
}

// turnlockOn is Turnlock with its default settings.
func turnlockOn(url string) library {
	return library{ours, func(ctx context.Context, sc *scope, _ lockWorkload) (lockFunc, error) {
		client, err := openClient(ctx, sc, url)
		if err != nil {
			return nil, err
		}
		return func(ctx context.Context, name string, shared bool) (unlockFunc, error) {
			lock := client.Lock
			if shared {
				lock = client.RLock
			}
			lease, err := lock(ctx, name)
			if err != nil {
				return nil, err
			}
			return lease.Unlock, nil
		}, nil
	}}
}
