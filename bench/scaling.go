package main

import (
	"context"
	"crypto/rand"
	"fmt"
	"path/filepath"
	"strconv"
	"sync"
	"time"

	"github.com/dustin/go-humanize"
	"golang.org/x/sync/errgroup"

	"github.com/turnlock/turnlock"
	"github.com/turnlock/turnlock/internal/testserver"
)

const (
	// maxGrowth is how much dearer one lock may be in a job ten times the size.
	maxGrowth = 2
	// crowdClients share the callers of a crowd.
	crowdClients = 10
	// aTenth names the smaller job as a contender.
	aTenth = "a tenth"
)

// A job takes and releases size locks, on names that start with prefix.
type job func(ctx context.Context, clients []*turnlock.Client, prefix string, size int) error

// A lazyStore is started by the first row that uses it.
type lazyStore struct {
	name string
	url  func() (string, error)
}

func lazyStores(ctx context.Context, sc *scope) []lazyStore {
	server := func(spec testserver.Spec) func() (string, error) {
		return sync.OnceValues(func() (string, error) { return sc.serve(ctx, spec, 0) })
	}
	return []lazyStore{
		{"redis", server(testserver.Redis())},
		{"sqlite", sync.OnceValues(func() (string, error) {
			dir, err := sc.tempDir()
			return "sqlite:" + filepath.Join(dir, "locks.db"), err
		})},
		{"mongo", server(testserver.MongoReplicaSet())},
		{"opensearch", server(testserver.OpenSearch())},
	}
}

func scalingRows(ctx context.Context, sc *scope) (rows []row, _ error) {
	for _, s := range lazyStores(ctx, sc) {
		add := func(what string, size int, limit float64, at func(url string, size int) contender) {
			rows = append(rows, growthRow(fmt.Sprintf("%s, %s %s", s.name, humanize.Comma(int64(size)), what), s.url, size, limit, at))
		}
		add("names held", 20_000, maxGrowth, jobAt(1, holdNames))
		add("waiters", 10_000, maxGrowth, jobAt(crowdClients, crowd{}.run))
		add("readers", 5_000, maxGrowth, jobAt(crowdClients, crowd{readers: true}.run))
		add("clients, a name each", 100, maxGrowth, clientsAt(namePerGoroutine))
		// These put ten times the entries in one record, and every write carries the whole record.
		add("clients, one name", 100, 0, clientsAt(oneName))
		add("labelled waiters", 10_000, 0, jobAt(crowdClients, crowd{labelled: true}.run))
		add("labelled readers", 5_000, 0, jobAt(crowdClients, crowd{readers: true, labelled: true}.run))
	}
	return rows, nil
}

// growthRow races a job against the same at a tenth of the size.
func growthRow(name string, url func() (string, error), size int, limit float64, at func(string, int) contender) row {
	return row{name, func(ctx context.Context, sc *scope, s settings) ([]result, error) {
		url, err := url()
		if err != nil {
			return nil, err
		}
		large, small := at(url, size), at(url, size/10)
		small.name = aTenth
		cost := metric{"µs each", func(s sample) float64 { return 1e6 / s.perSecond }, atMost(limit)}
		return race{name, 500 * time.Millisecond, []contender{large, small}, []metric{cost}}.measure(ctx, sc, s)
	}}
}

func clientsAt(n naming) func(string, int) contender {
	return func(url string, size int) contender {
		return lockWorkload{clients: size, goroutines: 1, naming: n}.contender(turnlockOn(url))
	}
}

// jobAt times one whole job in each round, however long that takes.
func jobAt(clientCount int, run job) func(string, int) contender {
	return func(url string, size int) contender {
		return contender{ours, func(ctx context.Context, sc *scope) (_ roundFunc, err error) {
			clients := make([]*turnlock.Client, clientCount)
			for i := range clients {
				if clients[i], err = openClient(ctx, sc, url); err != nil {
					return nil, err
				}
			}
			return func(ctx context.Context, _ time.Duration) (sample, error) {
				start := time.Now()
				err := run(ctx, clients, rand.Text()[:8], size)
				return sample{perSecond: float64(size) / time.Since(start).Seconds()}, err
			}, nil
		}}
	}
}

// holdNames holds all its names at once.
func holdNames(ctx context.Context, clients []*turnlock.Client, prefix string, size int) error {
	leases := make([]*turnlock.Lease, size)
	err := forEach(size, func(i int) (err error) {
		leases[i], err = clients[0].Lock(ctx, prefix+strconv.Itoa(i))
		return err
	})
	if err != nil {
		return err
	}
	return forEach(size, func(i int) error { return leases[i].Unlock(ctx) })
}

// A crowd asks for one name, each caller on a goroutine. Writers line up behind a holder
// who leaves once all have started. Readers all hold the name before the first leaves.
type crowd struct {
	readers bool
	// labelled gives each caller an owner label, and so an entry, of its own.
	labelled bool
}

func (c crowd) run(ctx context.Context, clients []*turnlock.Client, name string, size int) error {
	gate, err := clients[0].Lock(ctx, name)
	if err != nil {
		return err
	}
	var started, inside sync.WaitGroup
	started.Add(size)
	inside.Add(size)
	var exclusion guard
	callers, ctx := errgroup.WithContext(ctx)
	for i := range size {
		var opts []turnlock.Option
		if c.readers {
			opts = append(opts, turnlock.Shared())
		}
		if c.labelled {
			opts = append(opts, turnlock.Owner("caller "+strconv.Itoa(i)))
		}
		callers.Go(func() error {
			started.Done()
			lease, err := clients[i%len(clients)].Lock(ctx, name, opts...)
			if inside.Done(); err != nil {
				return err
			}
			if !exclusion.visit(c.readers, false) {
				return errOverlap
			}
			if c.readers {
				inside.Wait()
			}
			return lease.Unlock(ctx)
		})
	}
	started.Wait()
	callers.Go(func() error { return gate.Unlock(ctx) })
	return callers.Wait()
}
