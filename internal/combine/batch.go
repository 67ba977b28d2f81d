package combine

import "time"

// Batch is the calls of one attempt.
type Batch[C any] struct {
	// Calls are in order of arrival.
	Calls []C
	// Retries counts the attempts just before this one that asked for another.
	Retries int

	// members is nil when the attempt runs on its only caller's goroutine, and queue and
	// lane are nil too if nobody can be waiting for it.
	members []*member[C]
	queue   *Queue[C]
	lane    *lane[C]
	// skipped has the members whose callbacks didn't return.
	skipped map[*member[C]]bool
}

// OnCaller runs f on the goroutine of call i. It reports false if that caller has left or
// f panicked. The call is then out of the batch, and f may still be running.
func (b *Batch[C]) OnCaller(i int, f func()) bool {
	if b.members == nil {
		b.markCallback(time.Now())
		f()
		b.markCallback(time.Time{})
		return true
	}
	m, returned, ok := b.members[i], make(chan bool, 1), false
	b.queue.mu.Lock()
	present := m.state == batched
	if present {
		b.lane.callback = time.Now()
		m.inbox <- message{run: f, returned: returned}
	}
	b.queue.mu.Unlock()
	if present {
		select {
		case ok = <-returned:
		case <-m.ctx.Done():
		}
	}

	b.queue.mu.Lock()
	defer b.queue.mu.Unlock()
	b.lane.callback = time.Time{}
	if !ok {
		b.lane.drop(m)
		if b.skipped == nil {
			b.skipped = map[*member[C]]bool{}
		}
		b.skipped[m] = true
	}
	return ok
}

func (b *Batch[C]) markCallback(began time.Time) {
	if b.lane != nil {
		b.queue.mu.Lock()
		b.lane.callback = began
		b.queue.mu.Unlock()
	}
}

// Send must be called just before the batch's write leaves. It reports false if a caller
// has left, and been told that nothing was written; the attempt must then return [ErrAgain].
func (b *Batch[C]) Send() bool {
	if b.members == nil {
		return true
	}
	b.queue.mu.Lock()
	defer b.queue.mu.Unlock()
	for _, m := range b.members {
		if m.state == gone && !b.skipped[m] {
			return false
		}
	}
	for _, m := range b.members {
		if m.state == batched {
			m.state = sent
		}
	}
	return true
}
