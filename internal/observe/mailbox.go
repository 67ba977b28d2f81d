package observe

import (
	"context"
	"sync"
)

// mailbox runs jobs in order, on a goroutine that lasts only while there are any. It drops
// those that find it full, so nobody ever waits for it.
type mailbox struct {
	limit int
	// overflowed is told how many were dropped, once the jobs before them have run.
	overflowed func(int)

	mu      sync.Mutex
	jobs    []func()
	dropped int
	running bool
	// flushed is closed once the jobs that are now waiting have run. It is made on demand.
	flushed chan struct{}
}

func (m *mailbox) post(job func()) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if len(m.jobs) == m.limit {
		m.dropped++
		return
	}
	m.jobs = append(m.jobs, job)
	if !m.running {
		m.running = true
		go m.run()
	}
}

func (m *mailbox) run() {
	var jobs []func()
	for more := true; more; {
		m.mu.Lock()
		jobs, m.jobs = m.jobs, jobs[:0]
		dropped, flushed := m.dropped, m.flushed
		m.dropped, m.flushed = 0, nil
		if more = len(jobs) > 0; !more {
			m.running, m.jobs = false, nil
		}
		m.mu.Unlock()

		for i, job := range jobs {
			jobs[i] = nil
			job()
		}
		if dropped > 0 {
			m.overflowed(dropped)
		}
		if flushed != nil {
			close(flushed)
		}
	}
}

// flush waits for the jobs that were posted before it.
func (m *mailbox) flush(ctx context.Context) error {
	m.mu.Lock()
	if m.running && m.flushed == nil {
		m.flushed = make(chan struct{})
	}
	flushed := m.flushed
	m.mu.Unlock()
	if flushed == nil {
		return nil
	}
	select {
	case <-flushed:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}
