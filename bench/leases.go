package main

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"strconv"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/turnlock/turnlock"
	"github.com/turnlock/turnlock/internal/testserver"
)

const (
	leaseCount   = 100_000
	leaseWorkers = 256
	// leaseHold covers three renewals, and outlasts a lease that had none.
	leaseHold = leaseTTL + 5*time.Second

	maxBytesPerLease = 2000
	maxGoroutines    = 100
	maxDescriptors   = 50
)

func leaseRows(context.Context, *scope) ([]row, error) {
	on := func(spec testserver.Spec) func(context.Context, *scope) (string, error) {
		return func(ctx context.Context, sc *scope) (string, error) { return sc.serve(ctx, spec, 0) }
	}
	return []row{
		// The memory store's own records count towards its heap.
		leaseRow("memory", func(context.Context, *scope) (string, error) { return "memory:", nil }),
		leaseRow("sqlite", func(_ context.Context, sc *scope) (string, error) {
			dir, err := sc.tempDir()
			return "sqlite:" + filepath.Join(dir, "locks.db"), err
		}),
		leaseRow("redis", on(testserver.Redis())),
		leaseRow("mongo", on(testserver.MongoReplicaSet())),
	}, nil
}

func leaseRow(store string, url func(context.Context, *scope) (string, error)) row {
	return row{store, func(ctx context.Context, sc *scope, _ settings) ([]result, error) {
		url, err := url(ctx, sc)
		if err != nil {
			return nil, err
		}
		results, err := holdLeases(ctx, sc, url)
		for i := range results {
			results[i].name = store + ": " + results[i].name
		}
		return results, err
	}}
}

func holdLeases(ctx context.Context, sc *scope, url string) ([]result, error) {
	leases := make([]*turnlock.Lease, leaseCount)
	before, err := readUsage()
	if err != nil {
		return nil, err
	}
	client, err := openClient(ctx, sc, url)
	if err != nil {
		return nil, err
	}

	start := time.Now()
	err = forEach(leaseCount, func(i int) (err error) {
		if leases[i], err = client.Lock(ctx, "order/"+strconv.Itoa(i)); err == nil {
			leases[i].Context().Done() // a real holder watches it, which may allocate
		}
		return err
	})
	if err != nil {
		return nil, fmt.Errorf("lock: %w", err)
	}
	lockRate := leaseCount / time.Since(start).Seconds()

	peak, err := peakUsage(ctx, leaseHold)
	if err != nil {
		return nil, err
	}

	var kept atomic.Int64
	_ = forEach(leaseCount, func(i int) error {
		if leases[i].Context().Err() == nil && leases[i].Unlock(ctx) == nil {
			kept.Add(1)
		}
		return nil
	})

	line := func(name string, value float64, t target) result { return result{name, []figure{{ours, value}}, t} }
	return []result{
		line("leases taken each second", lockRate, atLeast(0)),
		line("leases kept", float64(kept.Load()), atLeast(leaseCount)),
		line("heap bytes for each", float64(peak.heap-before.heap)/leaseCount, atMost(maxBytesPerLease)),
		line("goroutines", float64(peak.goroutines-before.goroutines), atMost(maxGoroutines)),
		line("connections and files", float64(peak.descriptors-before.descriptors), atMost(maxDescriptors)),
	}, nil
}

// forEach calls f for each number below n, on leaseWorkers goroutines.
func forEach(n int, f func(i int) error) error {
	var g errgroup.Group
	for worker := range leaseWorkers {
		g.Go(func() error {
			for i := worker; i < n; i += leaseWorkers {
				if err := f(i); err != nil {
					return err
				}
			}
			return nil
		})
	}
	return g.Wait()
}

// usage is what this process holds.
type usage struct{ heap, goroutines, descriptors int }

func readUsage() (usage, error) {
	runtime.GC()
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	descriptors, err := os.ReadDir("/dev/fd")
	return usage{int(stats.HeapAlloc), runtime.NumGoroutine(), len(descriptors)}, err
}

// peakUsage samples usage for d. Its period doesn't divide that of renewal, so
// the samples fall in every phase of it.
func peakUsage(ctx context.Context, d time.Duration) (peak usage, err error) {
	for start := time.Now(); time.Since(start) < d; {
		select {
		case <-time.After(1300 * time.Millisecond):
		case <-ctx.Done():
			return peak, ctx.Err()
		}
		now, err := readUsage()
		if err != nil {
			return peak, err
		}
		peak = usage{max(peak.heap, now.heap), max(peak.goroutines, now.goroutines), max(peak.descriptors, now.descriptors)}
	}
	return peak, nil
}
