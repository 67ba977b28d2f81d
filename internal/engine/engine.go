// Package engine drives the per-key state machines of one client: it gives them a
// clock and a timer, and batches their calls to the store. A lease costs no goroutine.
package engine

import (
	"container/heap"
	"context"
	"crypto/rand"
	"encoding/base64"
	"io"
	"sync"
	"time"

	"github.com/turnlock/turnlock/internal/turn"
	"github.com/turnlock/turnlock/store"
)

const (
	// maxSleep bounds how long a suspend of the machine can go unnoticed.
	maxSleep = 100 * time.Millisecond
	// closeWait bounds each of the two waits in Close.
	closeWait = 2 * time.Second
)

// Engine is the working part of a client.
type Engine struct {
	store  store.Store
	traits store.Traits
	clock  clock
	// ctx is the parent of every store call. A caller's context never is: its values
	// could draw the call into the caller's database transaction.
	ctx    context.Context
	stop   context.CancelFunc
	active sync.WaitGroup
	idle   chan *queue // idle workers receive here
	onTrip func(Trip)  // or nil

	mu       sync.Mutex
	env      turn.Env
	slots    map[string]*slot
	spare    []*slot // dead ones, for reuse
	lanes    map[string]*lane
	errand   Errand // has the engine while a caller offers to make a call itself
	wakes    wakeHeap
	timer    *time.Timer
	timerAt  turn.Time
	watching bool
	closed   bool
	// While closing: the keys with releases yet to be sent, and the signal for none.
	unflushed map[*slot]bool
	flushed   chan struct{}
}

// slot is a key with its place in the engine's queues.
type slot struct {
	turn.Key
	lane     *lane
	wake     turn.Time
	queuedAt turn.Time
	life     uint64 // counts its deaths, since it is reused
	heapPos  int    // from 1; zero when not in the heap
	class    class
	listed   [classes]bool // whether each queue has it, perhaps from an earlier need
	alone    bool          // its last call timed out
	dead     bool
}

// New starts an engine on s.
func New(s store.Store) *Engine {
	var id [store.ClientIDLen * 3 / 4]byte
	_, _ = rand.Read(id[:]) // never fails
	e := &Engine{
		store: s, traits: s.Traits(), idle: make(chan *queue),
		slots: map[string]*slot{}, lanes: map[string]*lane{}, timerAt: turn.Never,
	}
	e.traits.Parallel = max(e.traits.Parallel, 1)
	e.clock.read = systemClock()
	e.env = turn.Env{
		Client:    base64.RawURLEncoding.EncodeToString(id[:]),
		ClockStep: e.traits.ClockStep, Guarded: e.traits.Guarded, Quorum: e.traits.Quorum,
	}
	e.ctx, e.stop = context.WithCancel(context.Background())
	e.timer = time.AfterFunc(turn.Never, e.tick)
	if sweeper, ok := s.(store.Sweeper); ok {
		e.active.Go(func() { e.sweep(sweeper) })
	}
	return e
}

func (e *Engine) slot(key string) *slot {
	s := e.slots[key]
	if s == nil {
		if last := len(e.spare) - 1; last >= 0 {
			s, e.spare = e.spare[last], e.spare[:last]
		} else {
			s = new(slot)
		}
		s.lane, s.alone, s.dead = e.lane(key), false, false
		s.Init(&e.env, key)
		e.slots[key] = s
		e.env.Keys = len(e.slots)
	}
	return s
}

// plan carries out what a key wants. It follows every event on the key.
func (e *Engine) plan(s *slot, now turn.Time) {
	if s.dead {
		return
	}
	p := s.Plan(now)
	e.enqueue(s, p.Need, now)
	e.wakes.set(s, p.Wake)
	e.arm(p.Wake, now)
	if p.Waiting && !e.watching {
		e.startWatching()
	}
	if p.Idle {
		e.retire(s)
	}
	if e.closed && e.unflushed[s] && s.Flushed() {
		delete(e.unflushed, s)
		if len(e.unflushed) == 0 {
			close(e.flushed)
		}
	}
}

// retire forgets an idle key.
func (e *Engine) retire(s *slot) {
	s.dead = true
	s.life++
	delete(e.slots, s.Name)
	e.env.Keys = len(e.slots)
	if len(e.spare) < maxBatch && s.listed == [classes]bool{} {
		s.Shed()
		e.spare = append(e.spare, s)
	}
}

// arm makes the timer fire no later than at.
func (e *Engine) arm(at, now turn.Time) {
	if at == turn.Never {
		return
	}
	if at = min(at, now+maxSleep); at < e.timerAt {
		e.timerAt = at
		e.timer.Reset(at - now)
	}
}

// tick serves the keys whose time has come. Nothing that holds e.mu waits for the
// network, so a lease's end is never late on that account.
func (e *Engine) tick() {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.timerAt = turn.Never
	now := e.clock.now()
	for len(e.wakes) > 0 && e.wakes[0].wake <= now {
		e.plan(e.wakes[0], now)
	}
	if len(e.wakes) > 0 {
		e.arm(e.wakes[0].wake, now)
	}
}

// Close ends all waits and holds, gives pending releases a moment to reach the
// store, and closes the store if it is an io.Closer.
func (e *Engine) Close() error {
	e.mu.Lock()
	now := e.clock.now()
	e.closed = true
	unflushed := map[*slot]bool{}
	for _, s := range e.slots {
		s.Close(now)
		if !s.Flushed() {
			unflushed[s] = true
		}
		e.plan(s, now)
	}
	e.unflushed, e.flushed = unflushed, make(chan struct{})
	if len(unflushed) == 0 {
		close(e.flushed)
	}
	e.mu.Unlock()
	awaitBriefly(e.flushed)

	e.mu.Lock()
	for _, s := range e.slots {
		s.Abandon()
		s.dead = true
		s.life++
	}
	e.slots, e.wakes = nil, nil
	e.timer.Stop()
	e.stop()
	e.mu.Unlock()

	var err error
	if c, ok := e.store.(io.Closer); ok {
		err = c.Close()
	}
	// A caller's own driver may ignore cancellation until its socket times out.
	stopped := make(chan struct{})
	go func() { e.active.Wait(); close(stopped) }()
	awaitBriefly(stopped)
	return err
}

func awaitBriefly(c <-chan struct{}) {
	select {
	case <-c:
	case <-time.After(closeWait):
	}
}

// wakeHeap orders slots by when they next want attention.
type wakeHeap []*slot

func (h *wakeHeap) set(s *slot, wake turn.Time) {
	was := s.wake
	s.wake = wake
	switch {
	case s.heapPos == 0 && wake != turn.Never:
		heap.Push(h, s)
	case s.heapPos != 0 && wake == turn.Never:
		heap.Remove(h, s.heapPos-1)
	case s.heapPos != 0 && wake != was:
		heap.Fix(h, s.heapPos-1)
	}
}

func (h *wakeHeap) Len() int           { return len(*h) }
func (h *wakeHeap) Less(i, j int) bool { return (*h)[i].wake < (*h)[j].wake }

func (h *wakeHeap) Swap(i, j int) {
	s := *h
	s[i], s[j] = s[j], s[i]
	s[i].heapPos, s[j].heapPos = i+1, j+1
}

func (h *wakeHeap) Push(x any) {
	s, _ := x.(*slot)
	*h = append(*h, s)
	s.heapPos = len(*h)
}

func (h *wakeHeap) Pop() any {
	last := len(*h) - 1
	s := (*h)[last]
	(*h)[last], s.heapPos = nil, 0
	*h = (*h)[:last]
	return s
}
