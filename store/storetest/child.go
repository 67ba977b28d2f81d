package storetest

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/turnlock/turnlock"
)

// childEnv holds the job of a process that the suite started.
const childEnv = "TURNLOCK_STORETEST_JOB"

// childCalled keeps a test binary without [Child] from starting itself without end.
var childCalled bool

// job is what a child process does. It reports each step as a line on its standard output.
type job struct {
	URL, Name    string
	TTL, MinHold time.Duration
	Shared, Try  bool
	// Limit, if set, makes the lock a semaphore.
	Limit int
	// Counter, if set, is a file to increment in turns instead of holding the lock once.
	Counter string
}

// A child that counts does so in this many turns on each of this many goroutines.
const counterTurns, counterWorkers = 8, 3

// Child must be called first in TestMain. The suite starts the test binary again to have
// processes that it can kill. In those, Child takes a lock through open and never returns.
func Child(open Opener) {
	childCalled = true
	text, ok := os.LookupEnv(childEnv)
	if !ok {
		return
	}
	var j job
	err := json.Unmarshal([]byte(text), &j)
	if err == nil {
		err = j.run(open)
	}
	if err != nil {
		fmt.Printf("failed: %q\n", err)
		os.Exit(1)
	}
	fmt.Println("done")
	os.Exit(0)
}

// run starts at a line on standard input, and unlocks at the next.
func (j job) run(open Opener) error {
	lines := make(chan struct{}, 2)
	go func() {
		for in := bufio.NewScanner(os.Stdin); in.Scan(); {
			lines <- struct{}{}
		}
		os.Exit(1) // the test is gone
	}()
	fmt.Println("ready")
	<-lines

	ctx := context.Background()
	s, err := open(ctx, j.URL)
	if err != nil {
		return err
	}
	c, err := turnlock.New(s, turnlock.Config{TTL: j.TTL})
	if err != nil {
		return err
	}
	if j.Counter != "" {
		return errors.Join(j.count(ctx, c), c.Close())
	}
	l, err := j.lock(ctx, c)
	if errors.Is(err, turnlock.ErrBusy) {
		fmt.Println("busy")
		return c.Close()
	} else if err != nil {
		return err
	}
	fmt.Println("held", l.Token())
	<-lines
	if l.Context().Err() != nil {
		fmt.Println("lost")
	} else if err := l.Unlock(ctx); err != nil {
		return err
	}
	return c.Close()
}

func (j job) lock(ctx context.Context, c *turnlock.Client) (*turnlock.Lease, error) {
	told := false
	opts := mode{shared: j.Shared}.options(turnlock.MinHold(j.MinHold), turnlock.OnWait(func(turnlock.Position) {
		if !told {
			fmt.Println("waiting")
		}
		told = true
	}))
	if j.Try {
		opts = append(opts, turnlock.NoWait())
	}
	if j.Limit > 0 {
		return c.Semaphore(j.Name, j.Limit).Acquire(ctx, 1, opts...)
	}
	return c.Lock(ctx, j.Name, opts...)
}

// count increments a number in a file that only the lock protects, beside the last token.
func (j job) count(ctx context.Context, c *turnlock.Client) error {
	increment := func(_ context.Context, l *turnlock.Lease) error {
		count, token, err := readCounter(j.Counter)
		if err != nil {
			return err
		}
		if l.Token() <= token {
			return fmt.Errorf("token %d came after %d", l.Token(), token)
		}
		time.Sleep(time.Millisecond) // long enough for a second holder to read the same count
		return os.WriteFile(j.Counter, fmt.Appendln(nil, count+1, l.Token()), 0o600)
	}
	var workers errgroup.Group
	for range counterWorkers {
		workers.Go(func() error {
			for range counterTurns {
				if err := c.WithLock(ctx, j.Name, increment); err != nil {
					return err
				}
			}
			return nil
		})
	}
	return workers.Wait()
}

func readCounter(path string) (count int, token int64, err error) {
	text, err := os.ReadFile(path)
	if err == nil {
		_, err = fmt.Sscan(string(text), &count, &token)
	}
	return count, token, err
}
