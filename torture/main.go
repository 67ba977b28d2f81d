//go:build unix

// Torture runs client processes against real servers, harms both, and checks that every
// promise held. docs/torture.md is the manual.
//
//	go run . -only redis,mongo-replicas -faults 50 -seed 7
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"os/signal"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/redis/go-redis/v9/logging"
	"golang.org/x/sync/errgroup"
)

// checkLimit bounds the check of one promise on one key.
const checkLimit = time.Minute

// settings are the command line's choices.
type settings struct {
	topologies []topology
	seed       uint64
	faults     int
	pace       time.Duration
	parallel   int
	out        string
}

func main() {
	runAsClient()
	logging.Disable() // go-redis would print each failed look at a dead server
	s := parseFlags()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := run(ctx, s)
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "torture:", err)
		os.Exit(1)
	}
}

func parseFlags() settings {
	s := settings{topologies: topologies}
	var names []string
	for _, t := range topologies {
		names = append(names, t.name)
	}
	flag.Func("only", "run only these comma-separated `stores`: "+strings.Join(names, ", "), func(list string) error {
		chosen := strings.Fields(strings.ReplaceAll(strings.ToLower(list), ",", " "))
		for _, name := range chosen {
			if !slices.Contains(names, name) {
				return fmt.Errorf("no store %q", name)
			}
		}
		s.topologies = slices.DeleteFunc(slices.Clone(topologies), func(t topology) bool { return !slices.Contains(chosen, t.name) })
		return nil
	})
	flag.Uint64Var(&s.seed, "seed", 0, "chooses the faults and the operations (default: a random one)")
	flag.IntVar(&s.faults, "faults", 150, "faults for each store")
	flag.DurationVar(&s.pace, "pace", 300*time.Millisecond, "mean rest of a caller between operations")
	flag.IntVar(&s.parallel, "parallel", len(topologies), "stores at a time")
	flag.StringVar(&s.out, "out", "histories", "`directory` for histories that break a promise")
	flag.Parse()
	if s.seed == 0 {
		s.seed = 1 + rand.Uint64N(1e9)
	}
	return s
}

func run(ctx context.Context, s settings) error {
	switch {
	case flag.NArg() > 0:
		return fmt.Errorf("unexpected argument %q; choose stores with -only", flag.Arg(0))
	case len(s.topologies) == 0:
		return errors.New("-only names no store")
	case s.faults < 1 || s.parallel < 1:
		return errors.New("-faults and -parallel must be positive")
	case s.pace < time.Millisecond || s.pace > time.Second:
		return errors.New("-pace must be from 1ms to 1s")
	}
	fmt.Printf("seed %d, %d faults for each store\n", s.seed, s.faults)
	start := time.Now()
	verdicts := make([]verdict, len(s.topologies))
	var trials errgroup.Group
	trials.SetLimit(s.parallel)
	for i, topology := range s.topologies {
		trials.Go(func() error {
			verdicts[i] = try(ctx, s, topology)
			outcome := "ok"
			if failures := verdicts[i].failures(); len(failures) > 0 {
				outcome, _, _ = strings.Cut("FAILED: "+failures[0], "\n")
			}
			fmt.Printf("%s ended after %s: %s\n", topology.name, time.Since(start).Round(time.Second), outcome)
			return nil
		})
	}
	_ = trials.Wait()
	fmt.Println()
	printVerdicts(os.Stdout, verdicts)
	if slices.ContainsFunc(verdicts, func(v verdict) bool { return len(v.failures()) > 0 }) {
		return fmt.Errorf("failed with seed %d", s.seed)
	}
	return nil
}

// try runs one trial and judges it.
func try(ctx context.Context, s settings, topology topology) verdict {
	v := verdict{trial: &trial{settings: s, topology: topology, dir: filepath.Join(s.out, fmt.Sprint(topology.name, "-", s.seed))}}
	if v.err = os.MkdirAll(v.dir, 0o755); v.err != nil {
		return v
	}
	v.history, v.err = v.run(ctx)
	v.findings = check(v.history, checkLimit)
	v.err = errors.Join(v.err, v.keep())
	return v
}
