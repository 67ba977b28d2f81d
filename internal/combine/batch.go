package combine

import "time"

// Batch is the calls of one attempt.
type Batch[C any] struct {
	// Calls are in order of arrival.
	Calls []C
	// Retries counts the attempts just before this one that asked for another.
	Retries int

	// An attempt that runs on its only caller's goroutine has a leader in place of members. It
	// has neither, and no queue and lane, if nobody can be waiting for it.
	members []*member[C]
	leader  *member[C]
	queue   *Queue[C]
	lane    *lane[C]
	// skipped has the members whose callbacks didn't return.
	skipped map[*member[C]]bool
	// quickest is the least time that a callback took, or zero if none has run.
	quickest time.Duration
}

// OnCaller runs f on the goroutine of call i. It reports false if that caller has left or
// f panicked. The call is then out of the batch, and f may still be running.
func (b *Batch[C]) OnCaller(i int, f func()) bool {
	if b.members == nil {
		b.onLeader(f)
		return true
	}
	m, returned, ok := b.members[i], make(chan bool, 1), false
	b.queue.mu.Lock()
	present, began := m.state == batched, time.Now()
	if present {
		b.lane.overdue = m.tempo.overdue(began)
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
	b.ran(m, began)
	if !ok {
		b.lane.drop(m)
		if b.skipped == nil {
			b.skipped = map[*member[C]]bool{}
		}
		b.skipped[m] = true
	}
	return ok
}

func (b *Batch[C]) onLeader(f func()) {
	if b.leader == nil {
		f()
		return
	}
	began := time.Now()
	b.queue.mu.Lock()
	b.lane.overdue = b.leader.tempo.overdue(began)
	b.queue.mu.Unlock()
	f()
	b.queue.mu.Lock()
	defer b.queue.mu.Unlock()
	b.ran(b.leader, began)
}

// ran notes the end of a callback. The caller holds the queue's mutex.
func (b *Batch[C]) ran(m *member[C], began time.Time) {
	b.lane.overdue, m.tempo.took = time.Time{}, max(time.Since(began), 1)
	if b.quickest == 0 || m.tempo.took < b.quickest {
		b.quickest = m.tempo.took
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
