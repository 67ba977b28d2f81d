package combine

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/turnlock/turnlock"
)

const keep = 4

// page is a state: the lines written so far.
type page struct {
	revision int
	lines    []string
	writes   []WriteID
}

// register is a [Document] in memory. Each call takes a millisecond.
type register struct {
	mu     sync.Mutex
	page   page
	writes int
	// fault, if set, stands between the engine and apply.
	fault func(attempt int, next page, apply func() error) error
}

func (r *register) now() page {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.page
}

func (r *register) Read(context.Context) (page, error) {
	time.Sleep(time.Millisecond)
	return r.now(), nil
}

func (r *register) Confirm(context.Context, page) error { return nil }

func (r *register) Trace(_ context.Context, read page, id WriteID) error {
	return Trace(read.writes, r.now().writes, id, keep)
}

func (r *register) Write(_ context.Context, read, next page, id WriteID) error {
	time.Sleep(time.Millisecond)
	apply := func() error {
		r.mu.Lock()
		defer r.mu.Unlock()
		if r.page.revision != read.revision {
			return turnlock.ErrConflict
		}
		r.page = page{read.revision + 1, next.lines, Remember(read.writes, id, keep)}
		return nil
	}
	r.mu.Lock()
	r.writes++
	attempt := r.writes
	r.mu.Unlock()
	if r.fault == nil {
		return apply()
	}
	return r.fault(attempt, next, apply)
}

// overtake makes n writes of another process.
func (r *register) overtake(n int) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for range n {
		r.page.revision++
		r.page.writes = Remember(r.page.writes, WriteID(r.page.revision), keep)
	}
}

func write(line string) Change[page] {
	return func(p page) (page, bool, error) {
		p.lines = append(slices.Clone(p.lines), line)
		return p, true, nil
	}
}

// scene is a document and the calls that a test has started on it.
type scene struct {
	register
	updater Updater[page]
}

type call struct {
	done     chan struct{}
	cancel   context.CancelFunc
	outcome  Outcome[page]
	err      error
	panicked any
}

// start returns once the call is waiting.
func (s *scene) start(t *testing.T, change Change[page]) *call {
	ctx, cancel := context.WithCancel(t.Context())
	c := &call{done: make(chan struct{}), cancel: cancel}
	go func() {
		defer func() { c.panicked = recover(); close(c.done) }()
		c.outcome, c.err = s.updater.Update(ctx, "key", &s.register, change)
	}()
	synctest.Wait()
	return c
}

func (c *call) wait() error { <-c.done; return c.err }

// play runs a test in a bubble, and checks that the lane is gone afterwards.
func play(t *testing.T, test func(*testing.T, *scene)) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		var s scene
		test(t, &s)
		time.Sleep(time.Minute)
		s.updater.queue.mu.Lock()
		defer s.updater.queue.mu.Unlock()
		assert.Empty(t, s.updater.queue.lanes)
	})
}

func TestCallsShareAWriteInOrderOfArrival(t *testing.T) {
	play(t, func(t *testing.T, s *scene) {
		want, calls := []string{"a", "b", "c", "d"}, []*call{}
		for _, line := range want {
			calls = append(calls, s.start(t, write(line)))
		}
		for i, c := range calls {
			require.NoError(t, c.wait())
			assert.Equal(t, want[:i+1], c.outcome.State.lines)
			assert.Equal(t, i == 0 || i == 3, c.outcome.Last)
		}
		assert.Equal(t, want, s.now().lines)
		assert.Equal(t, 2, s.writes)
	})
}

func TestABatchIsBounded(t *testing.T) {
	play(t, func(t *testing.T, s *scene) {
		var last *call
		for range MaxBatch + 2 {
			last = s.start(t, write(""))
		}
		require.NoError(t, last.wait())
		assert.Equal(t, 3, s.writes)
	})
}

func TestAnErrorOrAPanicDiscardsOnlyItsOwnChange(t *testing.T) {
	play(t, func(t *testing.T, s *scene) {
		refusal := errors.New("no")
		panics := func(page) (page, bool, error) { panic("boom") }
		leader := s.start(t, panics)
		s.start(t, write("a"))
		failing := s.start(t, func(page) (page, bool, error) { return page{lines: []string{"x"}}, true, refusal })
		panicking := s.start(t, panics)
		require.NoError(t, s.start(t, write("b")).wait())
		assert.Same(t, refusal, failing.wait())
		for _, c := range []*call{leader, panicking} {
			<-c.done
			assert.Equal(t, "boom", c.panicked)
		}
		assert.Equal(t, []string{"a", "b"}, s.now().lines)
	})
}

func TestARefusalThatRestedOnAFailedWriteIsNotReported(t *testing.T) {
	play(t, func(t *testing.T, s *scene) {
		s.fault = func(_ int, next page, apply func() error) error {
			if slices.Contains(next.lines, "bad") {
				return turnlock.ErrRefused
			}
			return apply()
		}
		s.start(t, write("first"))
		bad := s.start(t, write("bad"))
		good := s.start(t, func(p page) (page, bool, error) {
			if slices.Contains(p.lines, "bad") {
				return p, false, errors.New("taken")
			}
			return write("good")(p)
		})
		assert.ErrorIs(t, bad.wait(), turnlock.ErrRefused)
		assert.NoError(t, good.wait())
		assert.Equal(t, []string{"first", "good"}, s.now().lines)
	})
}

func TestACallCancelledBeforeItsWriteLeftIsNotApplied(t *testing.T) {
	play(t, func(t *testing.T, s *scene) {
		s.start(t, write("first"))
		queued, evaluated := s.start(t, write("queued")), s.start(t, write("evaluated"))
		last := s.start(t, func(p page) (page, bool, error) {
			evaluated.cancel()
			<-evaluated.done
			return write("last")(p)
		})
		queued.cancel()
		require.NoError(t, last.wait())
		for _, c := range []*call{queued, evaluated} {
			assert.ErrorIs(t, c.wait(), context.Canceled)
			assert.NotErrorIs(t, c.wait(), turnlock.ErrUnknownOutcome)
		}
		assert.Equal(t, []string{"first", "last"}, s.now().lines)
	})
}

func TestACallCancelledAfterItsWriteLeftIsUnknown(t *testing.T) {
	play(t, func(t *testing.T, s *scene) {
		victim := make(chan *call, 1)
		s.fault = func(attempt int, _ page, apply func() error) error {
			if attempt == 2 {
				c := <-victim
				c.cancel()
				<-c.done
			}
			return apply()
		}
		s.start(t, write("first"))
		cancelled := s.start(t, write("a"))
		victim <- cancelled
		assert.NoError(t, s.start(t, write("b")).wait())
		assert.ErrorIs(t, cancelled.wait(), turnlock.ErrUnknownOutcome)
		assert.ErrorIs(t, cancelled.wait(), context.Canceled)
	})
}

func TestCancellingDuringBackOffGivesTheContextsError(t *testing.T) {
	play(t, func(t *testing.T, s *scene) {
		for _, update := range []func(context.Context) (Outcome[page], error){
			func(ctx context.Context) (Outcome[page], error) { return s.updater.Update(ctx, "key", s, write("a")) },
			func(ctx context.Context) (Outcome[page], error) { return UpdateAlone(ctx, s, write("a")) },
		} {
			ctx, cancel := context.WithCancel(t.Context())
			s.writes = 0
			s.fault = func(attempt int, _ page, _ func() error) error {
				if attempt == 10 {
					time.AfterFunc(time.Microsecond, cancel)
				}
				return turnlock.ErrConflict
			}
			start := time.Now()
			_, err := update(ctx)
			assert.ErrorIs(t, err, context.Canceled)
			assert.ErrorIs(t, err, turnlock.ErrConflict)
			assert.NotErrorIs(t, err, turnlock.ErrUnknownOutcome)
			assert.Greater(t, time.Since(start), 80*time.Millisecond, "ten attempts take 20 ms without back-off")
			synctest.Wait()
		}
	})
}

func TestAStuckCallbackDoesNotHoldOthersUp(t *testing.T) {
	for _, leads := range []bool{true, false} {
		t.Run(fmt.Sprint("leads=", leads), func(t *testing.T) {
			play(t, func(t *testing.T, s *scene) {
				release := make(chan struct{})
				want := []string{"other", "stuck"}
				if !leads {
					s.start(t, write("first"))
					want = slices.Insert(want, 0, "first")
				}
				stuck := s.start(t, func(p page) (page, bool, error) { <-release; return write("stuck")(p) })
				require.NoError(t, s.start(t, write("other")).wait())
				close(release)
				require.NoError(t, stuck.wait())
				assert.Equal(t, want, s.now().lines)
			})
		})
	}
}

func TestAWriteInDoubtIsAppliedAtMostOnce(t *testing.T) {
	for name, tc := range map[string]struct {
		applied   bool
		overtaken int
		reply     error
		want      error
	}{
		"request lost":                 {reply: turnlock.ErrUnknownOutcome},
		"request lost and overtaken":   {overtaken: 1, reply: turnlock.ErrUnknownOutcome},
		"reply lost":                   {applied: true, reply: turnlock.ErrUnknownOutcome},
		"reply lost and overtaken":     {applied: true, overtaken: keep - 1, reply: turnlock.ErrUnknownOutcome},
		"reply lost and forgotten":     {applied: true, overtaken: keep, reply: turnlock.ErrUnknownOutcome, want: turnlock.ErrUnknownOutcome},
		"conflict with itself":         {applied: true, reply: ErrDoubtfulConflict},
		"conflict with another writer": {overtaken: 1, reply: ErrDoubtfulConflict},
	} {
		t.Run(name, func(t *testing.T) {
			play(t, func(t *testing.T, s *scene) {
				s.overtake(keep)
				s.fault = func(attempt int, _ page, apply func() error) error {
					if attempt > 1 {
						return apply()
					}
					if tc.applied {
						assert.NoError(t, apply())
					}
					s.overtake(tc.overtaken)
					return tc.reply
				}
				assert.ErrorIs(t, s.start(t, write("a")).wait(), tc.want)
				assert.Equal(t, []string{"a"}, s.now().lines)
			})
		})
	}
}

func TestAnOutageAfterALostReplyStaysUnknown(t *testing.T) {
	play(t, func(t *testing.T, s *scene) {
		s.fault = func(attempt int, _ page, _ func() error) error {
			if attempt == 1 {
				return turnlock.ErrUnknownOutcome
			}
			return turnlock.ErrUnavailable
		}
		assert.ErrorIs(t, s.start(t, write("a")).wait(), turnlock.ErrUnknownOutcome)
	})
}

// Callers of three processes are cancelled at random, panic, dawdle and lose replies.
func TestEveryAnswerIsTrue(t *testing.T) {
	for seed := range uint64(20) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			play(t, func(t *testing.T, s *scene) {
				s.fault = func(attempt int, _ page, apply func() error) error {
					switch attempt % 7 {
					case 3:
						_ = apply()
						return turnlock.ErrUnknownOutcome
					case 5:
						return turnlock.ErrRefused
					}
					return apply()
				}
				var updaters [3]Updater[page]
				var wg sync.WaitGroup
				var succeeded atomic.Int64
				answers := make([]error, 200)
				for i := range answers {
					wg.Go(func() {
						dice := rand.New(rand.NewPCG(seed, uint64(i)))
						time.Sleep(time.Duration(dice.IntN(300)) * time.Millisecond)
						ctx, cancel := context.WithTimeout(t.Context(), time.Millisecond<<dice.IntN(14))
						defer cancel()
						answers[i] = errors.New("panicked")
						defer func() { _ = recover() }()
						_, answers[i] = updaters[i%3].Update(ctx, "key", s, func(p page) (page, bool, error) {
							switch dice.IntN(100) {
							case 0:
								panic("boom")
							case 1:
								time.Sleep(2 * patience)
							}
							return write(fmt.Sprint(i))(p)
						})
						if answers[i] == nil {
							succeeded.Add(1)
						}
					})
				}
				wg.Wait()
				time.Sleep(time.Minute)
				counts := map[string]int{}
				for _, line := range s.now().lines {
					counts[line]++
				}
				for i, err := range answers {
					switch n := counts[fmt.Sprint(i)]; {
					case err == nil:
						assert.Equal(t, 1, n)
					case errors.Is(err, turnlock.ErrUnknownOutcome):
						assert.LessOrEqual(t, n, 1)
					default:
						assert.Zero(t, n, err)
					}
				}
				assert.Positive(t, succeeded.Load())
			})
		})
	}
}
