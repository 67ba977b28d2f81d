package main

import (
	"context"
	"errors"
	"math"
	"time"

	"github.com/bsm/redislock"
	"github.com/go-redsync/redsync/v4"
	redsyncredis "github.com/go-redsync/redsync/v4/redis"
	"github.com/go-redsync/redsync/v4/redis/goredis/v9"
	"github.com/redis/go-redis/v9"
	"github.com/redis/rueidis"
	"github.com/redis/rueidis/rueidislock"

	"github.com/turnlock/turnlock/internal/testserver"
)

// redisRetry is how often the polling peers try again.
const redisRetry = 10 * time.Millisecond

var errNotHeld = errors.New("the lock was no longer held")

// redisRows has targets only without delay.
func redisRows(delay time.Duration) func(context.Context, *scope) ([]row, error) {
	var targets lockTargets
	if delay == 0 {
		targets = lockTargets{distinct: 2, contended: 4, readers: 4, manyClients: 1, longestWait: 1.0 / 5, alone: 0.85}
	}
	return func(ctx context.Context, sc *scope) ([]row, error) {
		url, err := sc.serve(ctx, testserver.Redis(), delay)
		if err != nil {
			return nil, err
		}
		// "+ap" is go-redis's automatic pipelining, which is faster than its
		// pool with many goroutines and slower with few. Its full-duplex mode is
		// the faster one over a slow link, and only there.
		pipelined := &redis.AutoPipelineOptions{FullDuplex: true}
		if delay == 0 {
			pipelined = redis.DefaultBlockingAutoPipelineOptions()
		}
		return lockRows([]library{
			turnlockOn(url),
			onGoRedis("redsync", url, nil, redsyncOn),
			onGoRedis("redsync+ap", url, pipelined, redsyncOn),
			onGoRedis("redislock", url, nil, redislockOn),
			onGoRedis("redislock+ap", url, pipelined, redislockOn),
			rueidislockOn(url),
		}, 170*time.Millisecond, targets), nil
	}
}

// onGoRedis is a peer on go-redis: on its pool, or with pipelining if that is not nil.
func onGoRedis(name, url string, pipelining *redis.AutoPipelineOptions, locker func(redis.UniversalClient) lockFunc) library {
	return library{name, func(_ context.Context, sc *scope, w lockWorkload) (lockFunc, error) {
		opts, err := redis.ParseURL(url)
		if err != nil {
			return nil, err
		}
		opts.PoolSize = 2 * w.goroutines
		client := redis.NewClient(opts)
		sc.onClose(client.Close)
		if pipelining == nil {
			return locker(client), nil
		}
		pipelined, err := client.AutoPipelineWithOptions(pipelining)
		if err != nil {
			return nil, err
		}
		return locker(pipelined), nil
	}}
}

func redsyncOn(client redis.UniversalClient) lockFunc { return redsyncOver(goredis.NewPool(client)) }

func redsyncOver(pools ...redsyncredis.Pool) lockFunc {
	locker := redsync.New(pools...)
	opts := []redsync.Option{
		redsync.WithExpiry(leaseTTL),
		redsync.WithTries(math.MaxInt),
		redsync.WithRetryDelay(redisRetry),
	}
	return func(ctx context.Context, name string, _ bool) (unlockFunc, error) {
		mutex := locker.NewMutex(name, opts...)
		return func(ctx context.Context) error {
			held, err := mutex.UnlockContext(ctx)
			if err == nil && !held {
				return errNotHeld
			}
			return err
		}, mutex.LockContext(ctx)
	}
}

func redislockOn(client redis.UniversalClient) lockFunc {
	locker := redislock.New(client)
	opts := &redislock.Options{RetryStrategy: redislock.LinearBackoff(redisRetry)}
	return func(ctx context.Context, name string, _ bool) (unlockFunc, error) {
		lock, err := locker.Obtain(ctx, name, leaseTTL, opts)
		if err != nil {
			return nil, err
		}
		return lock.Release, nil
	}
}

func rueidislockOn(url string) library {
	return rueidislockWith(func() (rueidis.ClientOption, error) {
		opts, err := rueidis.ParseURL(url)
		opts.ForceSingleClient = true
		return opts, err
	})
}

func rueidislockWith(options func() (rueidis.ClientOption, error)) library {
	return library{"rueidislock", func(_ context.Context, sc *scope, w lockWorkload) (lockFunc, error) {
		opts, err := options()
		if err != nil {
			return nil, err
		}
		locker, err := rueidislock.NewLocker(rueidislock.LockerOption{
			ClientOption:   opts,
			KeyMajority:    1,
			NoLoopTracking: true,
			KeyValidity:    leaseTTL,
			// With one key this is only a timeout on each attempt, and the
			// default of 20 ms would fail good attempts on a loaded machine.
			TryNextAfter: leaseTTL,
		})
		if err != nil {
			return nil, err
		}
		sc.onClose(func() error { locker.Close(); return nil })
		lock := func(ctx context.Context, name string, _ bool) (unlockFunc, error) {
			_, release, err := locker.WithContext(ctx, name)
			return func(context.Context) error { release(); return nil }, err
		}
		if w.contended() {
			return restartingWaits(lock), nil
		}
		return lock, nil
	}}
}

// restartingWaits begins a wait again when it has lasted 100 ms. Under
// contention a rueidislock waiter can miss its wake-up and sleep on while the
// lock is free, which would cost it the row.
func restartingWaits(lock lockFunc) lockFunc {
	return func(ctx context.Context, name string, shared bool) (unlockFunc, error) {
		for ctx.Err() == nil {
			attempt, cancel := context.WithCancel(ctx)
			timer := time.AfterFunc(100*time.Millisecond, cancel)
			unlock, err := lock(attempt, name, shared)
			if timer.Stop() {
				return func(ctx context.Context) error { defer cancel(); return unlock(ctx) }, err
			}
			if err == nil { // granted just as it was cancelled, which ends the hold
				_ = unlock(ctx)
			}
		}
		return nil, ctx.Err()
	}
}
