// Package combine commits the concurrent calls on one document in one write, and retries
// that write after a conflict. It knows no database.
//
// [Queue] gathers calls into batches. [Updater] builds read, change and conditional write
// on it.
package combine

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"sync"
	"time"

	"github.com/cenkalti/backoff/v5"

	"github.com/turnlock/turnlock"
)

const (
	// MaxBatch is the most calls that share a write.
	MaxBatch = 1024
	// lull is how long a busy lane waits for one more call.
	lull = 50 * time.Microsecond
	// maxYields ends that wait on a clock that is coarse or stands still.
	maxYields = 5000
)

// An Attempt returns one of these, as it is, to be run again. Both say that it wrote nothing.
var (
	// ErrAgain asks for another attempt at once.
	ErrAgain = errors.New("try again")
	// ErrLater asks for another attempt after a back-off.
	ErrLater = errors.New("try again later")
)

// Split marks the error of a write that was not applied, and for which one call of the
// batch may be to blame. Each call then tries again alone, so that only that one fails.
func Split(err error) error { return splitError{err} }

type splitError struct{ error }

// An Attempt tries to commit a batch, and leaves each call's answer in the call. Its error
// goes to every caller, except for [ErrAgain], [ErrLater] and [Split].
//
// A call that is alone passes its own context. Otherwise the context has no values and no
// deadline, and ends when every caller has left.
type Attempt[C any] func(context.Context, *Batch[C]) error

// Queue batches calls of type C by key. The zero value is ready to use. It keeps no memory
// and no goroutine for an idle key.
type Queue[C any] struct {
	mu    sync.Mutex
	lanes map[string]*lane[C]
}

// lane has the calls on one key. One goroutine at a time drives it. Its fields, and its
// members' states, are guarded by the queue's mutex.
type lane[C any] struct {
	waiting []*member[C]
	// present counts the callers still waiting for the attempt under way, which abort ends.
	present int
	abort   context.CancelFunc
	// overdue is when the others may stop waiting for the callback that is now running, or zero.
	overdue time.Time
}

type state uint8

const (
	queued   state = iota
	batched        // in an attempt that has not written
	sent           // in a write that has left
	answered       // its last message is in its inbox
	gone
)

type member[C any] struct {
	ctx     context.Context
	call    C
	attempt Attempt[C]
	state   state
	// contended says that an attempt has met a conflict.
	contended bool
	tempo     tempo
	// inbox has room for a callback and the answer, so the driver never waits to send.
	inbox chan message
}

// message is a callback to run, or else the answer.
type message struct {
	run      func()
	returned chan<- bool
	err      error
}

// Do returns once an attempt on a batch with this call in it has ended. The calls under
// one key must have interchangeable attempts. After an error the call may still be in
// use, and must not be read.
//
// If ctx ends while the call is in a write, the error matches [turnlock.ErrUnknownOutcome].
func (q *Queue[C]) Do(ctx context.Context, key string, call C, attempt Attempt[C]) error {
	if ctx.Err() != nil {
		return ended(ctx, false)
	}
	m := &member[C]{ctx: ctx, call: call, attempt: attempt}
	q.mu.Lock()
	l, busy := q.lanes[key]
	if busy {
		m.inbox = make(chan message, 2)
		l.waiting = append(l.waiting, m)
		q.mu.Unlock()
		return q.await(l, m)
	}
	if q.lanes == nil {
		q.lanes = map[string]*lane[C]{}
	}
	l = &lane[C]{}
	q.lanes[key] = l
	q.mu.Unlock()

	if err := q.lead(key, l, m); m.inbox == nil {
		return unsplit(err)
	}
	return q.await(l, m)
}

// lead makes the first attempt of an idle lane on the caller's goroutine. If the call
// needs another, it gets an inbox and the front of the queue.
func (q *Queue[C]) lead(key string, l *lane[C], m *member[C]) (err error) {
	b := &Batch[C]{Calls: []C{m.call}, leader: m, queue: q, lane: l}
	defer func() { // also after a panic in the callback
		q.mu.Lock()
		defer q.mu.Unlock()
		l.overdue = time.Time{}
		if retries(err) {
			m.inbox = make(chan message, 2)
			l.requeue([]*member[C]{m}, b.quickest, err)
		}
		if len(l.waiting) == 0 {
			delete(q.lanes, key)
			return
		}
		go q.drive(key, l, err)
	}()
	return m.attempt(m.ctx, b)
}

// drive runs attempts until the lane is empty. last is the result of the one before.
func (q *Queue[C]) drive(key string, l *lane[C], last error) {
	var pace pacer
	for {
		ctx, b := q.gather(key, l)
		if b == nil {
			return
		}
		if pause := pace.after(last); pause > 0 {
			// The pause ends early if every caller leaves. Those who arrive during it join the retry.
			sleep(ctx, pause)
			q.settle(l, b, ErrAgain)
			if ctx, b = q.gather(key, l); b == nil {
				return
			}
		}
		b.Retries = pace.retries
		last = b.members[0].attempt(ctx, b)
		if !q.settle(l, b, last) {
			last = nil
			q.linger(l, len(b.Calls))
		}
	}
}

// linger lets the callers just answered come straight back. Otherwise the first of them
// takes the next write for itself, and the rest wait for the one after. It yields instead
// of sleeping, since a timer takes as long as a write.
func (q *Queue[C]) linger(l *lane[C], answered int) {
	if answered == 1 {
		return
	}
	waiting := func() int {
		q.mu.Lock()
		defer q.mu.Unlock()
		return len(l.waiting)
	}
	seen := waiting()
	all, last := min(seen+answered, MaxBatch), time.Now()
	for yields := 0; seen < all && time.Since(last) < lull && yields < maxYields; yields++ {
		runtime.Gosched()
		if now := waiting(); now > seen {
			seen, last = now, time.Now()
		}
	}
}

// gather makes the next batch, or retires the lane.
func (q *Queue[C]) gather(key string, l *lane[C]) (context.Context, *Batch[C]) {
	q.mu.Lock()
	defer q.mu.Unlock()
	size := min(len(l.waiting), MaxBatch)
	b := &Batch[C]{Calls: make([]C, 0, size), members: make([]*member[C], 0, size), queue: q, lane: l}
	for len(l.waiting) > 0 && len(b.members) < MaxBatch {
		if m := l.waiting[0]; m.state == queued {
			m.state = batched
			b.Calls, b.members = append(b.Calls, m.call), append(b.members, m)
		}
		l.waiting[0], l.waiting = nil, l.waiting[1:]
	}
	if len(b.members) == 0 {
		delete(q.lanes, key)
		return nil, nil
	}
	ctx, abort := context.WithCancel(context.Background())
	l.present, l.abort = len(b.members), abort
	return ctx, b
}

// settle answers a batch's callers, or puts them back and reports that.
func (q *Queue[C]) settle(l *lane[C], b *Batch[C], err error) (requeued bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	l.abort()
	if len(b.members) == 1 {
		err = unsplit(err)
	}
	members := slices.DeleteFunc(b.members, func(m *member[C]) bool { return m.state == gone })
	if retries(err) {
		return l.requeue(members, b.quickest, err)
	}
	for _, m := range members {
		m.answer(err)
	}
	return false
}

// requeue puts members back at the front, except those too slow to stay, and reports whether it put any.
func (l *lane[C]) requeue(members []*member[C], quickest time.Duration, err error) bool {
	staying := members[:0]
	for _, m := range members {
		if m.tempo.lose(quickest) {
			m.answer(Split(err))
		} else {
			m.state, m.contended, staying = queued, m.contended || errors.Is(err, ErrLater), append(staying, m)
		}
	}
	l.waiting = slices.Insert(l.waiting, 0, staying...)
	return len(staying) > 0
}

func (m *member[C]) answer(err error) {
	m.state = answered
	m.inbox <- message{err: err}
}

// await serves a call's callbacks until it has its answer.
func (q *Queue[C]) await(l *lane[C], m *member[C]) error {
	check := time.NewTicker(patience)
	defer check.Stop()
	for {
		select {
		case msg := <-m.inbox:
			if msg.run == nil {
				return m.finish(msg.err)
			}
			msg.serve()
		case <-check.C:
			q.mu.Lock()
			stuck := m.state <= batched && !l.overdue.IsZero() && !time.Now().Before(l.overdue)
			if stuck {
				l.drop(m)
			}
			q.mu.Unlock()
			if stuck {
				m.decline()
				return Alone(m.ctx, m.call, m.attempt)
			}
		case <-m.ctx.Done():
			return q.leave(l, m)
		}
	}
}

func (msg message) serve() {
	returned := false
	defer func() { msg.returned <- returned }()
	msg.run()
	returned = true
}

// decline turns down a callback that was asked of a member just before it was dropped.
func (m *member[C]) decline() {
	select {
	case msg := <-m.inbox:
		msg.returned <- false
	default:
	}
}

func (m *member[C]) finish(err error) error {
	if _, ok := errors.AsType[splitError](err); ok {
		return Alone(m.ctx, m.call, m.attempt)
	}
	return err
}

// leave ends a call whose context has ended.
func (q *Queue[C]) leave(l *lane[C], m *member[C]) error {
	q.mu.Lock()
	was, contended := m.state, m.contended
	l.drop(m)
	q.mu.Unlock()
	switch was {
	case answered:
		return m.finish((<-m.inbox).err)
	case sent:
		return fmt.Errorf("%w: %w", turnlock.ErrUnknownOutcome, ended(m.ctx, false))
	default:
		return ended(m.ctx, contended)
	}
}

func (l *lane[C]) drop(m *member[C]) {
	if m.state == batched || m.state == sent {
		if l.present--; l.present == 0 {
			l.abort()
		}
	}
	m.state = gone
}

// Alone is [Queue.Do] for a call that may share its write with no other. Every attempt
// runs on the caller's goroutine, with the caller's context.
func Alone[C any](ctx context.Context, call C, attempt Attempt[C]) error {
	var pace pacer
	for ctx.Err() == nil {
		err := attempt(ctx, &Batch[C]{Calls: []C{call}, Retries: pace.retries})
		if !retries(err) {
			return unsplit(err)
		}
		sleep(ctx, pace.after(err))
	}
	return ended(ctx, pace.delays != nil)
}

func retries(err error) bool { return err == ErrAgain || err == ErrLater } //nolint:errorlint // never wrapped

func unsplit(err error) error {
	if split, ok := errors.AsType[splitError](err); ok {
		return split.error
	}
	return err
}

// Ended returns an error that matches the context's error and its cause.
func Ended(ctx context.Context) error {
	err := context.Cause(ctx)
	if !errors.Is(err, ctx.Err()) {
		return fmt.Errorf("%w: %w", ctx.Err(), err)
	}
	return err
}

// ended is [Ended] for a call that may have met a conflict.
func ended(ctx context.Context, contended bool) error {
	if contended {
		return fmt.Errorf("%w, after a %w with other writers", Ended(ctx), turnlock.ErrConflict)
	}
	return Ended(ctx)
}

// pacer spaces out a run of attempts.
type pacer struct {
	retries int
	delays  *backoff.ExponentialBackOff
}

// after returns the pause that follows an attempt with this result.
func (p *pacer) after(err error) time.Duration {
	if !retries(err) {
		*p = pacer{}
		return 0
	}
	p.retries++
	if errors.Is(err, ErrAgain) {
		return 0
	}
	if p.delays == nil {
		p.delays = &backoff.ExponentialBackOff{
			InitialInterval: 4 * time.Millisecond, Multiplier: 2, RandomizationFactor: 0.9, MaxInterval: 128 * time.Millisecond,
		}
	}
	return p.delays.NextBackOff()
}

func sleep(ctx context.Context, d time.Duration) {
	select {
	case <-time.After(d):
	case <-ctx.Done():
	}
}
