package main

import (
	"bytes"
	"context"
	"crypto/rand"
	"fmt"
	"os/exec"
	"strconv"
	"sync"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/turnlock/turnlock"
)

// A largeJob handles size items whose names start with prefix, and says how long that took.
type largeJob func(ctx context.Context, sc *scope, url, prefix string, size int) (time.Duration, error)

// sizeRows takes minutes, so it runs each job once whatever the number of rounds.
func sizeRows(ctx context.Context, sc *scope) (rows []row, _ error) {
	program := sync.OnceValues(func() (string, error) {
		dir, err := sc.tempDir()
		if err != nil {
			return "", err
		}
		return buildCommand(ctx, dir)
	})
	for _, s := range lazyStores(ctx, sc) {
		size := 1_000_000
		if s.name == "opensearch" {
			size /= 10
		}
		rows = append(rows,
			sizeRow(s, "locks in ls", size/10, listWith(program)),
			sizeRow(s, "names", size, lockEachName),
			sizeRow(s, "once keys", size, doEachKey))
	}
	return rows, nil
}

func sizeRow(s lazyStore, what string, size int, run largeJob) row {
	name := fmt.Sprintf("%s, %s %s", s.name, humanize.Comma(int64(size)), what)
	return row{name, func(ctx context.Context, sc *scope, _ settings) ([]result, error) {
		url, err := s.url()
		if err != nil {
			return nil, err
		}
		var each [3]float64 // the first warms up
		for i, n := range []int{size / 100, size / 10, size} {
			took, err := run(ctx, sc, url, rand.Text()[:8], n)
			if err != nil {
				return nil, err
			}
			each[i] = took.Seconds() * 1e6 / float64(n)
		}
		return []result{{name + ": µs each", []figure{{ours, each[2]}, {aTenth, each[1]}}, atMost(maxGrowth)}}, nil
	}}
}

func timed(f func() error) (time.Duration, error) {
	start := time.Now()
	err := f()
	return time.Since(start), err
}

func lockEachName(ctx context.Context, sc *scope, url, prefix string, size int) (time.Duration, error) {
	client, err := openClient(ctx, sc, url)
	if err != nil {
		return 0, err
	}
	return timed(func() error {
		return forEach(size, func(i int) error {
			return client.WithLock(ctx, prefix+strconv.Itoa(i), func(context.Context, *turnlock.Lease) error { return nil })
		})
	})
}

func doEachKey(ctx context.Context, sc *scope, url, prefix string, size int) (time.Duration, error) {
	do, err := doOn(url).open(ctx, sc, make([]byte, 100))
	if err != nil {
		return 0, err
	}
	return timed(func() error {
		return forEach(size, func(i int) error {
			_, _, err := do(ctx, prefix+strconv.Itoa(i))
			return err
		})
	})
}

// listWith times the command. The holder is closed first, so that its polls don't count.
func listWith(program func() (string, error)) largeJob {
	return func(ctx context.Context, sc *scope, url, prefix string, size int) (time.Duration, error) {
		path, err := program()
		if err != nil {
			return 0, err
		}
		client, err := openClient(ctx, sc, url)
		if err != nil {
			return 0, err
		}
		err = forEach(size, func(i int) error {
			_, err := client.Lock(ctx, prefix+strconv.Itoa(i), turnlock.TTL(time.Hour))
			return err
		})
		if err == nil {
			err = client.Close()
		}
		if err != nil {
			return 0, err
		}
		return timed(func() error {
			out, err := exec.CommandContext(ctx, path, "ls", "--store", url, prefix).Output()
			if listed := bytes.Count(out, []byte(prefix)); err == nil && listed != size {
				err = fmt.Errorf("ls showed %d of %d locks", listed, size)
			}
			return err
		})
	}
}
