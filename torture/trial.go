//go:build unix

package main

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"net/rpc"
	"os"
	"path/filepath"
	"sync"
	"time"

	"github.com/cespare/xxhash/v2"
	"golang.org/x/sync/errgroup"
)

const (
	clients = 3
	// patience is how long progress may take. It is far more than a healthy machine needs.
	patience = 90 * time.Second
)

// A trial is one topology under torture.
type trial struct {
	settings
	topology topology
	dir      string // for its files
	random   *rand.Rand
	judge    *Judge
	victims  []*victim

	mu      sync.Mutex
	strikes []strike
	// slowest is the longest time from a fault's healing until every worker had made progress.
	slowest time.Duration
}

// run returns what happened, even if an error ended it early.
func (t *trial) run(ctx context.Context) (h history, err error) {
	t.random = rand.New(rand.NewPCG(t.seed, xxhash.Sum64String(t.topology.name)))
	t.judge = newJudge(t.topology.unfenced)
	defer func() { h = history{Seed: t.seed, Strikes: t.strikes, Ops: t.judge.operations()} }()
	ctx, crashed := context.WithCancelCause(ctx)
	defer crashed(nil)

	stage := &stage{workloads: []string{"counter", "readers", "semaphore", "stock", "once"}}
	defer func() { err = errors.Join(err, stage.close()) }()
	if err := t.topology.build(stage, ctx); err != nil {
		return h, err
	}
	if stage.target.Redis != "" {
		stage.workloads = append(stage.workloads, "queue")
	}
	judge, err := t.serveJudge(stage)
	if err != nil {
		return h, err
	}
	var workers []worker
	for n := 1; n <= clients; n++ {
		log, err := os.Create(filepath.Join(t.dir, fmt.Sprintf("client-%d.log", n)))
		if err != nil {
			return h, err
		}
		v := &victim{log: log, crashed: crashed, orders: orders{
			Client: n, Seed: t.random.Uint64(), Judge: judge, Workloads: stage.workloads, Pace: t.pace, Target: stage.target,
		}}
		stage.onClose(func() error { v.close(); return log.Close() })
		if err := v.connect(stage.addrs); err != nil {
			return h, err
		}
		if err := v.start(); err != nil {
			return h, err
		}
		t.victims = append(t.victims, v)
		for _, workload := range stage.workloads {
			workers = append(workers, worker{n, workload})
		}
	}
	return h, t.torture(ctx, stage, workers)
}

func (t *trial) serveJudge(stage *stage) (addr string, err error) {
	server := rpc.NewServer()
	if err := server.Register(t.judge); err != nil {
		return "", err
	}
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return "", err
	}
	stage.onClose(listener.Close)
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			go server.ServeConn(conn)
		}
	}()
	return listener.Addr().String(), nil
}

// torture inflicts faults, two at a time in most rounds, and awaits progress after each round.
func (t *trial) torture(ctx context.Context, stage *stage, workers []worker) error {
	if err := t.judge.awaitProgress(ctx, workers, patience); err != nil {
		return fmt.Errorf("before any fault: %w", err)
	}
	deck := deck{faults: stage.faults}
	next := deck.deal(t.random)
	wanted, most := t.faults, 2
	if len(t.topology.mustBreak) > 0 {
		wanted, most = controlFaults, 1
	}
	for len(t.strikes) < wanted {
		before := len(t.strikes)
		var round errgroup.Group
		var last fault
		for _, n := range t.random.Perm(clients)[:min(most, 1+t.random.IntN(4))] {
			if last.onServer && next.onServer {
				break
			}
			f, b := next, blow{t.victims[n], t.judge, stage.aim(t.random), rand.New(rand.NewPCG(t.random.Uint64(), 0))}
			round.Go(func() error { return t.inflict(ctx, f, b) })
			last, next = f, deck.deal(t.random)
		}
		err := round.Wait()
		healed := now()
		if err == nil {
			err = t.judge.awaitProgress(ctx, workers, patience)
		}
		if err != nil {
			return fmt.Errorf("after %v: %w", t.strikes[before:], err)
		}
		t.slowest = max(t.slowest, now()-healed)
	}
	return nil
}

func (t *trial) inflict(ctx context.Context, f fault, b blow) error {
	s := strike{Fault: f.name, Start: now(), LosesData: f.losesData}
	if !f.onServer {
		s.Client = b.orders.Client
	}
	err := f.inflict(ctx, b)
	if errors.Is(err, errMissed) {
		return nil
	}
	s.End = now()
	t.mu.Lock()
	defer t.mu.Unlock()
	t.strikes = append(t.strikes, s)
	return err
}
