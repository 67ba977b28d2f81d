package main

import (
	"context"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/turnlock/turnlock/internal/testserver"
)

// mongoElections is the most rounds of a row, since each waits for an election.
const mongoElections = 3

func mongoFailoverRows(context.Context, *scope) ([]row, error) {
	return []row{
		mongoFailover("MongoDB, primary killed, default election timeout", 0),
		mongoFailover("MongoDB, primary killed, 2 s election timeout", 2*time.Second),
	}, nil
}

// mongoFailover times how long a lock that is asked for at a primary's death takes. The
// contenders all wait out the same election.
func mongoFailover(name string, electionTimeout time.Duration) row {
	return row{name, func(ctx context.Context, sc *scope, s settings) ([]result, error) {
		set, err := testserver.LaunchMongoSet(ctx, testserver.MongoOptions{ElectionTimeout: electionTimeout})
		if err != nil {
			return nil, err
		}
		sc.onClose(set.Close)
		var names []string
		var locks []lockFunc
		for _, l := range []library{turnlockOn(set.URL), updateOneOn(set.URL)} {
			if !s.contenders.MatchString(l.name) {
				continue
			}
			lock, err := l.connect(ctx, sc, lockWorkload{})
			if err != nil {
				return nil, err
			}
			names, locks = append(names, l.name), append(locks, lock)
		}
		if len(locks) == 0 {
			return nil, nil
		}
		samples := make([][]sample, len(locks))
		for range min(s.rounds, mongoElections) {
			if err := killMongoPrimary(ctx, set, locks, samples); err != nil {
				return nil, err
			}
		}
		res := result{name: name + ": ms to the next grant", target: atMost(0)}
		for i, name := range names {
			res.figures = append(res.figures, figure{name, median(samples[i], longestWait(0).value)})
		}
		return []result{res}, nil
	}}
}

// killMongoPrimary adds a sample for each lock, and brings the member back.
func killMongoPrimary(ctx context.Context, set *testserver.MongoSet, locks []lockFunc, samples [][]sample) error {
	primary, err := set.Primary(ctx)
	if err != nil {
		return err
	}
	primary.Kill()
	died := time.Now()
	var asking errgroup.Group
	for i, lock := range locks {
		asking.Go(func() error {
			// A plain update fails if it is sent before the driver has noticed the death.
			unlock, err := lock(ctx, "failover", false)
			for err != nil && ctx.Err() == nil && time.Since(died) < time.Minute {
				time.Sleep(10 * time.Millisecond)
				unlock, err = lock(ctx, "failover", false)
			}
			if err != nil {
				return err
			}
			samples[i] = append(samples[i], sample{longestWait: time.Since(died)})
			return unlock(ctx)
		})
	}
	if err := asking.Wait(); err != nil {
		return err
	}
	return primary.Restart(ctx, testserver.KeepData)
}
