package turnlock

import (
	"cmp"
	"context"
)

// Semaphore limits the total weight of the holders of a name. Waiters are served in
// order, so a heavy one is not starved by light ones.
type Semaphore struct {
	client *Client
	name   string
	limit  int64
}

// Semaphore returns the semaphore with the given name and limit. It needs no set-up.
// If callers disagree on the limit, each is held to the smallest among itself and those
// ahead of it, so a limit can be changed while in use.
func (c *Client) Semaphore(name string, limit int) Semaphore {
	return Semaphore{client: c, name: name, limit: int64(limit)}
}

// Acquire waits its turn for weight permits, as [Client.Lock] does for a lock.
// [Lease.Unlock] returns them.
func (s Semaphore) Acquire(ctx context.Context, weight int, opts ...Option) (*Lease, error) {
	r, err := s.client.request(opts)
	switch err := cmp.Or(s.client.needsOneRecord("semaphores"), err); {
	case err != nil:
		return nil, err
	case s.limit < 1 || s.limit > MaxLimit:
		return nil, invalid("the limit is %d; it must be from 1 to %d", s.limit, MaxLimit)
	case weight < 1 || int64(weight) > s.limit:
		return nil, invalid("the weight is %d; it must be from 1 to the limit, %d", weight, s.limit)
	case r.shared:
		return nil, invalid("a semaphore has no shared mode")
	}
	return s.client.acquire(ctx, s.name, r, int64(weight), s.limit)
}

// TryAcquire is [Semaphore.Acquire] with [NoWait].
func (s Semaphore) TryAcquire(ctx context.Context, weight int, opts ...Option) (*Lease, error) {
	return s.Acquire(ctx, weight, with(opts, NoWait())...)
}

// With runs fn under weight permits, as [Client.WithLock] does under a lock.
func (s Semaphore) With(ctx context.Context, weight int, fn func(context.Context, *Lease) error, opts ...Option) error {
	if fn == nil {
		return errNoFunc
	}
	l, err := s.Acquire(ctx, weight, opts...)
	if err != nil {
		return err
	}
	return l.run(ctx, fn)
}
