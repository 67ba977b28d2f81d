package serial

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/turnlock/turnlock"
	"github.com/turnlock/turnlock/internal/wire"
)

// listenFor is how long one read of the replies blocks, and so how long the reading
// goroutine can outlast the last caller.
const listenFor = 250 * time.Millisecond

// inbox passes results to the callers of Do. They come through a stream for each sender,
// since a published message would be lost with its connection.
type inbox struct {
	mu      sync.Mutex
	calls   int64
	waiting map[int64]chan<- outcome
	reading bool
	read    string // the id of the last reply
}

func (in *inbox) lastRead() string {
	in.mu.Lock()
	defer in.mu.Unlock()
	return in.read
}

// expect numbers a call and listens for its outcome.
func (q *queue) expect() (int64, <-chan outcome) {
	in := &q.inbox
	in.mu.Lock()
	defer in.mu.Unlock()
	answer := make(chan outcome, 1)
	in.calls++
	in.waiting[in.calls] = answer
	if !in.reading {
		in.reading = true
		go q.readReplies()
	}
	return in.calls, answer
}

func (q *queue) forget(call int64) {
	q.inbox.mu.Lock()
	defer q.inbox.mu.Unlock()
	delete(q.inbox.waiting, call)
}

func (q *queue) readReplies() {
	wait := pauses()
	for more := true; more; {
		streams, err := q.client.XRead(context.Background(), &redis.XReadArgs{
			Streams: []string{q.keys.replies(q.sender), q.inbox.lastRead()}, Count: maxBatch, Block: listenFor,
		}).Result()
		switch {
		case err == nil || errors.Is(err, redis.Nil):
			wait.Reset()
		case errors.Is(classify(err), turnlock.ErrRefused):
			q.inbox.failAll(err)
		default:
			time.Sleep(wait.NextBackOff())
		}
		more = q.inbox.deliver(streams)
	}
}

// deliver reports whether callers still wait. If not, its caller is no longer the reader.
func (in *inbox) deliver(streams []redis.XStream) bool {
	in.mu.Lock()
	defer in.mu.Unlock()
	for _, stream := range streams {
		for _, message := range stream.Messages {
			in.read = message.ID
			text, _ := message.Values["r"].(string)
			for _, o := range decodeOutcomes(&wire.Reader{Rest: text}) {
				if answer := in.waiting[o.call]; answer != nil {
					answer <- o
					delete(in.waiting, o.call)
				}
			}
		}
	}
	in.reading = len(in.waiting) > 0
	return in.reading
}

func (in *inbox) failAll(err error) {
	in.mu.Lock()
	defer in.mu.Unlock()
	for _, answer := range in.waiting {
		answer <- outcome{status: statusUnknown, data: []byte("the result can't be read: " + err.Error())}
	}
	clear(in.waiting)
}
