package once_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/uuid"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/turnlock/turnlock"
	"github.com/turnlock/turnlock/once"
	"github.com/turnlock/turnlock/store"
	"github.com/turnlock/turnlock/store/memstore"
)

var errDeclined = errors.New("declined")

// spy is a memory store that counts calls, and lets a test step in around each write.
type spy struct {
	store.Store
	calls  atomic.Int64
	before func() error
	after  func()
}

func (s *spy) Apply(ctx context.Context, changes []store.Change) ([]store.Result, error) {
	s.calls.Add(1)
	if s.before != nil {
		if err := s.before(); err != nil {
			return nil, err
		}
	}
	if s.after != nil {
		defer s.after()
	}
	return s.Store.Apply(ctx, changes)
}

func (s *spy) Read(ctx context.Context, keys []string) ([]store.Result, error) {
	s.calls.Add(1)
	return s.Store.Read(ctx, keys)
}

func clientOn(t *testing.T, s store.Store) *turnlock.Client {
	client, err := turnlock.New(s, turnlock.Config{Owner: "web1"})
	require.NoError(t, err)
	t.Cleanup(func() { _ = client.Close() })
	return client
}

func newClient(t *testing.T) *turnlock.Client { return clientOn(t, memstore.New()) }

func gives[T any](value T, err error) once.Func[T] {
	return func(context.Context, once.Attempt) (T, error) { return value, err }
}

func never[T any](t *testing.T) once.Func[T] {
	return func(context.Context, once.Attempt) (none T, _ error) {
		t.Error("the function ran")
		return none, nil
	}
}

func abandon(t *testing.T, client *turnlock.Client, opts ...once.Option) {
	require.PanicsWithValue(t, "crash", func() {
		_, _ = once.Do(t.Context(), client, "s", "k", func(context.Context, once.Attempt) (int, error) { panic("crash") }, opts...)
	})
}

func inspect(t *testing.T, client *turnlock.Client) once.Status {
	status, err := once.Inspect(t.Context(), client, "s", "k")
	require.NoError(t, err)
	return status
}

func TestFirstRunTakesTwoRoundTripsAndAReplayOne(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := &spy{Store: memstore.New()}
		client := clientOn(t, s)
		for _, want := range []int64{2, 1} {
			_, err := once.Do(t.Context(), client, "s", "k", gives(1, nil))
			require.NoError(t, err)
			time.Sleep(time.Minute)
			require.Equal(t, want, s.calls.Swap(0))
		}
	})
}

func TestRetentionCountsFromTheEnd(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		client, began := newClient(t), time.Now()
		_, err := once.Do(t.Context(), client, "s", "k", func(context.Context, once.Attempt) (int, error) {
			time.Sleep(10 * time.Minute)
			return 1, nil
		}, once.Retain(time.Minute))
		require.NoError(t, err)
		require.Equal(t, once.Status{State: once.Done, Attempt: 1, Owner: "web1", Started: time.Unix(began.Unix(), 0), TimeLeft: time.Minute},
			inspect(t, client))
		time.Sleep(time.Minute)
		require.ErrorIs(t, once.Forget(t.Context(), client, "s", "k"), turnlock.ErrNotFound)
	})
}

func TestFinalErrorIsReplayedWithItsSentinels(t *testing.T) {
	client := newClient(t)
	failure := fmt.Errorf("charge: %w", once.Final(errors.Join(errDeclined, errors.New(strings.Repeat("é", 1<<20)))))
	result, err := once.Do(t.Context(), client, "s", "k", gives(1, failure))
	require.Same(t, failure, err)
	require.Zero(t, result)

	result, err = once.Do(t.Context(), client, "s", "k", never[int](t), once.Rerun())
	require.True(t, result.Replayed)
	require.ErrorAs(t, err, new(*once.FinalError))
	require.ErrorIs(t, err, errDeclined)
	require.NotErrorIs(t, err, io.EOF)
	require.True(t, strings.HasPrefix(err.Error(), "charge: declined\néé"))
	require.Equal(t, once.Failed, inspect(t, client).State)
	require.NoError(t, once.Final(nil))
}

func TestAnUnfinishedFunctionAbandonsTheKey(t *testing.T) {
	for name, fn := range map[string]once.Func[int]{
		"panic":   func(context.Context, once.Attempt) (int, error) { panic("crash") },
		"Goexit":  func(context.Context, once.Attempt) (int, error) { runtime.Goexit(); return 0, nil },
		"unknown": gives(0, fmt.Errorf("charge: %w", once.ErrUnknownOutcome)),
	} {
		t.Run(name, func(t *testing.T) {
			client := newClient(t)
			var wg sync.WaitGroup
			wg.Go(func() {
				defer func() { _ = recover() }()
				_, _ = once.Do(t.Context(), client, "s", "k", fn)
			})
			wg.Wait()
			_, err := once.Do(t.Context(), client, "s", "k", never[int](t), once.NoWait())
			require.ErrorIs(t, err, once.ErrUnknownOutcome)
			require.ErrorContains(t, err, `attempt 1, started by "web1"`)
			_, err = once.Do(t.Context(), client, "s", "k", never[int](t), once.Rerun(), once.Payload([]byte("other")))
			require.ErrorIs(t, err, once.ErrMismatch)
		})
	}
}

func TestClosingTheClientAbandonsTheKey(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := memstore.New()
		client := clientOn(t, s)
		_, err := once.Do(t.Context(), client, "s", "k", func(ctx context.Context, _ once.Attempt) (int, error) {
			require.NoError(t, client.Close())
			return 0, ctx.Err()
		})
		require.ErrorIs(t, err, once.ErrUnknownOutcome)
		_, err = once.Do(t.Context(), clientOn(t, s), "s", "k", never[int](t))
		require.ErrorIs(t, err, once.ErrUnknownOutcome)
	})
}

func TestFailedRerunLeavesTheKeyAbandoned(t *testing.T) {
	client := newClient(t)
	abandon(t, client)
	abandon(t, client, once.Rerun())
	_, err := once.Do(t.Context(), client, "s", "k", gives(0, errDeclined), once.Rerun())
	require.Same(t, errDeclined, err)
	status := inspect(t, client)
	require.Equal(t, once.Abandoned, status.State)
	require.Equal(t, 3, status.Attempt)
}

func TestRecovery(t *testing.T) {
	finds := func(value int, happened bool, err error) once.RecoverFunc[int] {
		return func(_ context.Context, a once.Attempt) (int, bool, error) {
			assert.Equal(t, 1, a.Number)
			return value, happened, err
		}
	}
	number := func(_ context.Context, a once.Attempt) (int, error) { return a.Number, nil }
	for name, c := range map[string]struct {
		recovery once.RecoverFunc[int]
		fn       once.Func[int]
		result   once.Result[int]
		err      error
		state    once.State
	}{
		"happened":        {finds(7, true, nil), never[int](t), once.Result[int]{Value: 7, Replayed: true, Stored: true}, nil, once.Done},
		"didn't happen":   {finds(7, false, nil), number, once.Result[int]{Value: 2, Stored: true}, nil, once.Done},
		"then fails":      {finds(7, false, nil), gives(0, errDeclined), once.Result[int]{}, errDeclined, ""},
		"can't tell":      {finds(7, true, io.EOF), never[int](t), once.Result[int]{}, once.ErrUnknownOutcome, once.Abandoned},
		"had failed hard": {finds(0, false, once.Final(errDeclined)), never[int](t), once.Result[int]{Replayed: true}, errDeclined, once.Failed},
	} {
		t.Run(name, func(t *testing.T) {
			client := newClient(t)
			abandon(t, client)
			result, err := once.DoOrRecover(t.Context(), client, "s", "k", c.fn, c.recovery)
			require.ErrorIs(t, err, c.err)
			require.Equal(t, c.result, result)
			status, _ := once.Inspect(t.Context(), client, "s", "k")
			require.Equal(t, c.state, status.State)
		})
	}
}

func TestCallerThatGivesUpDoesNotInterruptTheFunction(t *testing.T) {
	type user struct{}
	client := newClient(t)
	ctx, cancel := context.WithCancel(context.WithValue(t.Context(), user{}, "ann"))
	first, err := once.Do(ctx, client, "s", "k", func(ctx context.Context, _ once.Attempt) (any, error) {
		cancel()
		return ctx.Value(user{}), ctx.Err()
	})
	require.NoError(t, err)
	require.True(t, first.Stored)
	again, err := once.Do(t.Context(), client, "s", "k", never[any](t))
	require.NoError(t, err)
	require.Equal(t, "ann", again.Value)
}

func TestFunctionDoesNotRunWhileTheStoreIsDown(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		client := clientOn(t, &spy{Store: memstore.New(), before: func() error { return io.EOF }})
		for _, opts := range [][]once.Option{nil, {once.NoWait()}} {
			_, err := once.Do(t.Context(), client, "s", "k", never[int](t), opts...)
			require.ErrorIs(t, err, turnlock.ErrUnavailable)
			require.NotErrorIs(t, err, once.ErrInProgress)
			require.NotErrorIs(t, err, once.ErrUnknownOutcome)
		}
	})
}

func TestResultIsSavedThroughAnOutage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var downUntil atomic.Int64
		client := clientOn(t, &spy{Store: memstore.New(), before: func() error {
			if time.Now().Unix() < downUntil.Load() {
				return io.EOF
			}
			return nil
		}})
		result, err := once.Do(t.Context(), client, "s", "k", func(context.Context, once.Attempt) (int, error) {
			downUntil.Store(time.Now().Unix() + 20)
			return 1, nil
		})
		require.NoError(t, err)
		require.True(t, result.Stored)
	})
}

func TestRunningKeyCanBeNeitherEnteredNorForgotten(t *testing.T) {
	client := newClient(t)
	_, err := once.Do(t.Context(), client, "s", "k", func(ctx context.Context, _ once.Attempt) (int, error) {
		require.ErrorIs(t, once.Forget(ctx, client, "s", "k"), once.ErrInProgress)
		_, err := once.Do(ctx, client, "s", "k", never[int](t))
		return 0, err
	})
	require.ErrorIs(t, err, turnlock.ErrAlreadyHeld)
}

func TestDerivedKeys(t *testing.T) {
	derive := func(namespace, scope, key, purpose string) string {
		client, err := turnlock.New(memstore.New(), turnlock.Config{Namespace: namespace})
		require.NoError(t, err)
		defer client.Close()
		result, err := once.Do(t.Context(), client, scope, key, func(_ context.Context, a once.Attempt) (string, error) { return a.Key(purpose), nil })
		require.NoError(t, err)
		require.NoError(t, uuid.Validate(result.Value))
		return result.Value
	}
	// Computed apart from this package. A change would repeat downstream calls after an upgrade.
	require.Equal(t, "d62757d1-a0b6-4662-86e7-7f424be4e770", derive("", "s", "k", "p"))
	seen := map[string]bool{}
	for _, k := range [][4]string{{"", "s", "k", "p"}, {"n", "s", "k", "p"}, {"", "t", "k", "p"}, {"", "s", "kp", ""}, {"", "s", "k", "q"}} {
		seen[derive(k[0], k[1], k[2], k[3])] = true
	}
	require.Len(t, seen, 5)
}

func TestBadInputIsRefusedBeforeTheFunctionRuns(t *testing.T) {
	client := newClient(t)
	for cause, c := range map[string]struct {
		scope, key string
		opts       []once.Option
	}{
		"the scope is empty":   {"", "k", nil},
		"the key is empty":     {"s", " ", nil},
		"the limit is 1024":    {"s", strings.Repeat("k", 1024), nil},
		"not valid UTF-8":      {"s", "\xff", nil},
		"is a unit missing":    {"s", "k", []once.Option{once.Retain(30)}},
		"the retention is 0s":  {"s", "k", []once.Option{once.Retain(0)}},
		"can't use Shared":     {"s", "k", []once.Option{once.Lease(turnlock.Shared())}},
		"must be at least 100": {"s", "k", []once.Option{once.Lease(turnlock.TTL(time.Millisecond))}},
	} {
		_, err := once.Do(t.Context(), client, c.scope, c.key, never[int](t), c.opts...)
		require.ErrorIs(t, err, turnlock.ErrInvalid)
		require.ErrorContains(t, err, cause)
	}
}

func TestForeignRecordsAreRefused(t *testing.T) {
	client := newClient(t)
	for data, cause := range map[string]string{"\x02" + strings.Repeat("\x00", 40): "upgrade Turnlock", "\x01short": "damaged", "": "damaged"} {
		claim, _, err := client.Claim(t.Context(), "s/k", turnlock.Mark{Retain: time.Hour})
		require.NoError(t, err)
		require.NoError(t, claim.Finish(t.Context(), []byte(data), time.Hour))
		_, err = once.Do(t.Context(), client, "s", "k", never[int](t), once.Rerun())
		require.ErrorIs(t, err, turnlock.ErrRefused)
		require.ErrorContains(t, err, cause)
		require.NoError(t, once.Forget(t.Context(), client, "s", "k"))
	}
}

func roundTrip[T any](t *testing.T, value T) (T, error) {
	client := newClient(t)
	if _, err := once.Do(t.Context(), client, "s", "k", gives(value, nil)); err != nil {
		return value, err
	}
	result, err := once.Do(t.Context(), client, "s", "k", never[T](t))
	return result.Value, err
}

func survives[T any](t *testing.T, value T) {
	got, err := roundTrip(t, value)
	require.NoError(t, err)
	require.Equal(t, value, got)
}

func TestResultTypes(t *testing.T) {
	type base struct{ ID int64 }
	type receipt struct {
		base
		At    time.Time
		Next  *receipt
		Items map[string][]uuid.UUID
		Note  func() `json:"-"`
	}
	survives(t, receipt{base{math.MaxInt64}, time.Unix(1, 2).UTC(), &receipt{}, map[string][]uuid.UUID{"a": {uuid.Max}}, nil})
	survives(t, "\xff<")
	survives(t, []byte{0, 255})
	survives(t, struct{}{})
	survives[*receipt](t, nil)

	untyped, err := roundTrip(t, map[string]any{"id": int64(math.MaxInt64)})
	require.NoError(t, err)
	require.Equal(t, "9223372036854775807", fmt.Sprint(untyped["id"]))

	_, err = roundTrip(t, []struct{ id int }{{1}})
	require.ErrorIs(t, err, turnlock.ErrInvalid)
	require.ErrorContains(t, err, "the field id")
	_, err = roundTrip(t, struct{ Err error }{})
	require.ErrorContains(t, err, "error is an interface")
	_, err = roundTrip(t, make(chan int))
	require.ErrorIs(t, err, turnlock.ErrInvalid)

	type order struct{ ID int64 }
	_, err = roundTrip(t, struct {
		base
		order
	}{base{1}, order{2}})
	require.ErrorContains(t, err, `have the name "ID"`)
	_, err = roundTrip(t, map[bool]int{})
	require.ErrorContains(t, err, "keys of type bool")
	survives(t, map[uuid.UUID]map[int]string{uuid.Max: {1: "a"}})

	_, err = roundTrip(t, math.NaN())
	require.ErrorIs(t, err, once.ErrNoResult)
	require.ErrorContains(t, err, "NaN")
}

func TestReplayAsAnotherTypeIsNotRun(t *testing.T) {
	client := newClient(t)
	_, err := once.Do(t.Context(), client, "s", "k", gives([]int{1}, nil))
	require.NoError(t, err)
	_, err = once.Do(t.Context(), client, "s", "k", never[int](t))
	require.ErrorIs(t, err, once.ErrNoResult)
}

func TestCallersDoNotShareAResultsMemory(t *testing.T) {
	client := newClient(t)
	for range 3 {
		result, err := once.Do(t.Context(), client, "s", "k", gives([]byte("abc"), nil))
		require.NoError(t, err)
		require.Equal(t, "abc", string(result.Value))
		clear(result.Value)
	}
}
