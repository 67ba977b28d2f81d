// Package oncetest checks idempotency keys, and their HTTP middleware, on a store.
package oncetest

import (
	"context"
	"crypto/rand"
	"errors"
	"io"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/turnlock/turnlock"
	"github.com/turnlock/turnlock/once"
	"github.com/turnlock/turnlock/store"
)

const (
	// lease is short enough to wait for, and long enough for a loaded machine.
	lease = 6 * time.Second
	// patience bounds every wait. Only a failing test reaches it.
	patience = 90 * time.Second
)

// Dial opens one more connection to the store under test, which other tests may be using too.
type Dial func(ctx context.Context) (store.Store, error)

// URL returns a Dial that calls open, such as redisstore.Open, with url.
func URL[S store.Store](open func(context.Context, string) (S, error), url string) Dial {
	return func(ctx context.Context) (store.Store, error) { return open(ctx, url) }
}

// Run runs all the checks but [ManyKeys]. Most of their time is spent waiting, so they run
// together, whatever the -parallel flag says.
func Run(t *testing.T, dial Dial) {
	var wg sync.WaitGroup
	for name, check := range map[string]func(*rig){
		"RacingCopiesRunOnce":        racingCopiesRunOnce,
		"LongHandlerRunsOnce":        longHandlerRunsOnce,
		"ScopesAreSeparate":          scopesAreSeparate,
		"OtherPayloadIsAMismatch":    otherPayloadIsAMismatch,
		"LargeResultStillCounts":     largeResultStillCounts,
		"ErrorPassesTheKeyOn":        errorPassesTheKeyOn,
		"LostLeaseIsNotRunAgain":     lostLeaseIsNotRunAgain,
		"LateRunnerCannotOverwrite":  lateRunnerCannotOverwrite,
		"PromotedWaiterLeavesATrace": promotedWaiterLeavesATrace,
		"LostRepliesAreHarmless":     lostRepliesAreHarmless,
		"RetentionEnds":              retentionEnds,
		"HangUpThenRetry":            hangUpThenRetry,
		"LargeResponseStillCounts":   largeResponseStillCounts,
	} {
		wg.Go(func() { t.Run(name, func(t *testing.T) { check(newRig(t, dial)) }) })
	}
	wg.Wait()
}

// A rig is one check's namespace in the store.
type rig struct {
	*testing.T
	ctx       context.Context
	dial      Dial
	namespace string
	runs      atomic.Int64
}

func newRig(t *testing.T, dial Dial) *rig {
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	t.Cleanup(cancel)
	return &rig{T: t, ctx: ctx, dial: dial, namespace: rand.Text()}
}

func (r *rig) store() store.Store {
	s, err := r.dial(r.ctx)
	require.NoError(r, err)
	return s
}

func (r *rig) clientOn(s store.Store) *turnlock.Client {
	client, err := turnlock.New(s, turnlock.Config{Namespace: r.namespace})
	require.NoError(r, err)
	r.Cleanup(func() { require.NoError(r, client.Close()) })
	return client
}

func (r *rig) client() *turnlock.Client { return r.clientOn(r.store()) }

// A link is a connection to the real store that a check can damage.
type link struct {
	store.Store
	cut atomic.Bool
	// lossy loses the answer to every other write.
	lossy  bool
	writes atomic.Int64
}

var errLink = errors.New("the link is down")

func (l *link) Apply(ctx context.Context, changes []store.Change) ([]store.Result, error) {
	if l.cut.Load() {
		return nil, errLink
	}
	results, err := l.Store.Apply(ctx, changes)
	if l.lossy && l.writes.Add(1)%2 == 1 {
		return nil, errLink
	}
	return results, err
}

func (l *link) Read(ctx context.Context, keys []string) ([]store.Result, error) {
	if l.cut.Load() {
		return nil, errLink
	}
	return l.Store.Read(ctx, keys)
}

func (l *link) Close() error {
	if c, ok := l.Store.(io.Closer); ok {
		return c.Close()
	}
	return nil
}

// answer is what a call of Do returned.
type answer struct {
	once.Result[string]
	err error
}

// do calls Do on the rig's usual key, and counts the runs of fn.
func (r *rig) do(client *turnlock.Client, fn once.Func[string], opts ...once.Option) answer {
	result, err := once.Do(r.ctx, client, "scope", "key", func(ctx context.Context, a once.Attempt) (string, error) {
		r.runs.Add(1)
		return fn(ctx, a)
	}, opts...)
	return answer{result, err}
}

func (r *rig) start(client *turnlock.Client, fn once.Func[string], opts ...once.Option) <-chan answer {
	done := make(chan answer, 1)
	go func() { done <- r.do(client, fn, opts...) }()
	return done
}

// hold starts a call and returns once it is running. It goes on with fn when end is called.
func (r *rig) hold(client *turnlock.Client, fn once.Func[string], opts ...once.Option) (end func() answer) {
	running, proceed := make(chan struct{}), make(chan struct{})
	done := r.start(client, func(ctx context.Context, a once.Attempt) (string, error) {
		close(running)
		select {
		case <-proceed:
		case <-r.ctx.Done():
		}
		return fn(ctx, a)
	}, opts...)
	select {
	case <-running:
	case a := <-done:
		r.Fatalf("it didn't run: %+v", a)
	}
	return func() answer { close(proceed); return <-done }
}

// queue starts a call and returns once it waits for another.
func (r *rig) queue(client *turnlock.Client, fn once.Func[string], opts ...once.Option) <-chan answer {
	waiting := make(chan struct{})
	signal := sync.OnceFunc(func() { close(waiting) })
	done := r.start(client, fn, append(opts, once.Lease(turnlock.OnWait(func(turnlock.Position) { signal() })))...)
	select {
	case <-waiting:
	case a := <-done:
		r.Fatalf("it didn't wait: %+v", a)
	}
	return done
}

func (r *rig) state(client *turnlock.Client) once.State {
	status, err := once.Inspect(r.ctx, client, "scope", "key")
	require.NoError(r, err)
	return status.State
}

func returns(value string) once.Func[string] {
	return func(context.Context, once.Attempt) (string, error) { return value, nil }
}

func fresh(value string) answer {
	return answer{Result: once.Result[string]{Value: value, Stored: true}}
}

func replayed(value string) answer {
	return answer{Result: once.Result[string]{Value: value, Replayed: true, Stored: true}}
}
