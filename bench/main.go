// Bench measures Turnlock beside its peers, on servers that it starts itself.
//
//	go run . -only redis,mongo -check
//	go run . -only redis -rows distinct -contenders turnlock -cpuprofile cpu.prof
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"regexp"
	"runtime"
	"runtime/pprof"
	"slices"
	"strings"
	"time"
)

var groups = []group{
	{"redis", "lock + unlock on Redis", redisRows(0)},
	{"mongo", "lock + unlock on a MongoDB replica set, majority writes", mongoRows(0)},
	{"mongodoc", "one hot MongoDB document, majority writes; clients x goroutines", mongodocRows},
	{"es", "documents and locks on one OpenSearch node; clients x goroutines", esRows},
	{"redis-delay", "the same on Redis, 1 ms added to each round trip", redisRows(time.Millisecond)},
	{"mongo-delay", "the same on MongoDB, 1 ms added to each round trip", mongoRows(time.Millisecond)},
	{"ha", "stores that survive the loss of a server", haRows},
	{"once", "idempotency keys, all distinct; size of the result x goroutines", onceRows},
	{"command", "turnlock run on SQLite, beside flock(1)", commandRows},
	{"scaling", "microseconds for each lock and unlock, beside a job a tenth the size", scalingRows},
	{"sizes", "microseconds for each item of a large job, beside a job a tenth the size", sizeRows},
	{"leases", "one client holding 100,000 leases", leaseRows},
}

// settings are the command line's choices.
type settings struct {
	groups     []group
	rows       *regexp.Regexp
	contenders *regexp.Regexp
	rounds     int
	round      time.Duration // 0 leaves it to the row
	check      bool
	cpuProfile string
}

func main() {
	s := parseFlags()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	err := run(ctx, s)
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

func parseFlags() settings {
	s := settings{groups: groups, rows: regexp.MustCompile(""), contenders: regexp.MustCompile("")}
	var names []string
	for _, g := range groups {
		names = append(names, g.name)
	}
	flag.Func("only", "run only these comma-separated `groups`: "+strings.Join(names, ", "), func(list string) error {
		s.groups = nil
		for name := range strings.SplitSeq(strings.ToLower(list), ",") {
			i := slices.Index(names, strings.TrimSpace(name))
			if i < 0 {
				return fmt.Errorf("no group %q", name)
			}
			s.groups = append(s.groups, groups[i])
		}
		return nil
	})
	flag.TextVar(s.rows, "rows", s.rows, "run only the rows that match this `regexp`")
	flag.TextVar(s.contenders, "contenders", s.contenders, "run only the contenders that match this `regexp`")
	flag.IntVar(&s.rounds, "rounds", 5, "rounds for each contender; the table shows the median")
	flag.DurationVar(&s.round, "round", 0, "length of a round (default: the row's own)")
	flag.BoolVar(&s.check, "check", false, "exit with status 1 if a target is missed")
	flag.StringVar(&s.cpuProfile, "cpuprofile", "", "write a CPU profile to this `file`; use with -contenders")
	flag.Parse()
	return s
}

func run(ctx context.Context, s settings) error {
	switch {
	case flag.NArg() > 0:
		return fmt.Errorf("unexpected argument %q; choose groups with -only", flag.Arg(0))
	case s.rounds < 1 || s.round < 0:
		return errors.New("-rounds and -round must be positive")
	case s.check && s.contenders.String() != "":
		return errors.New("-check needs every contender; leave out -contenders")
	}
	if s.cpuProfile != "" {
		f, err := os.Create(s.cpuProfile)
		if err != nil {
			return err
		}
		defer f.Close()
		if err := pprof.StartCPUProfile(f); err != nil {
			return err
		}
		defer pprof.StopCPUProfile()
	}

	fmt.Printf("%s %s/%s, %d CPUs\n", runtime.Version(), runtime.GOOS, runtime.GOARCH, runtime.NumCPU())
	var all []result
	for _, g := range s.groups {
		start := time.Now()
		results, err := g.run(ctx, s)
		fmt.Printf("\n%s: %s (%s)\n", g.name, g.title, time.Since(start).Round(time.Second))
		printTable(os.Stdout, results)
		if err != nil {
			return fmt.Errorf("%s: %w", g.name, err)
		}
		all = append(all, results...)
	}
	if len(all) == 0 {
		return errors.New("nothing matches -rows and -contenders")
	}
	if s.check && slices.ContainsFunc(all, result.missed) {
		return errors.New("a target was missed")
	}
	return nil
}
