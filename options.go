package turnlock

import (
	"time"
	"unicode/utf8"

	"github.com/turnlock/turnlock/store"
)

// Defaults and limits.
const (
	// DefaultTTL is the length of a lease unless [TTL] or [Config] says otherwise.
	DefaultTTL = 30 * time.Second
	// MinTTL is the shortest lease, and the shortest [MaxHold].
	MinTTL = 100 * time.Millisecond
	// MaxDuration is the longest lease, hold or retention.
	MaxDuration = 10 * 365 * 24 * time.Hour
	// MaxName is the longest name or namespace, in bytes.
	MaxName = 1024
	// MaxOwner is the longest owner label, in bytes.
	MaxOwner = store.MaxOwner
	// MaxLimit is the largest limit of a semaphore.
	MaxLimit = store.MaxCapacity - 1
	// MaxQueue is how many entries, holding or waiting, one name can have in the store.
	// A client adds at most 64 waiting callers at a time, and keeps the rest in memory.
	MaxQueue = store.MaxEntries
)

// Option adjusts one call.
type Option func(*request)

// request is the sum of a call's options.
type request struct {
	ttl, minHold, maxHold     time.Duration
	owner                     string
	shared, noWait, reentrant bool
	alone                     bool
	onWait                    func(Position)
}

// TTL sets the length of the lease: how long a dead holder keeps the lock. A live
// holder renews every third of it, and can bear an outage of about half of it.
func TTL(d time.Duration) Option { return func(r *request) { r.ttl = d } }

// MinHold keeps the lock taken until d after the grant, even if it is released
// sooner. Unlock doesn't wait for that. A holder that dies keeps it for one lease.
func MinHold(d time.Duration) Option { return func(r *request) { r.minHold = d } }

// MaxHold ends the lease d after the grant, with [ErrMaxHold]. If the holder doesn't
// release it then, the lock comes free a tenth of a lease later at most.
func MaxHold(d time.Duration) Option { return func(r *request) { r.maxHold = d } }

// Owner sets the label that others see for this holder or waiter.
func Owner(label string) Option { return func(r *request) { r.owner = label } }

// Shared asks for a read lock.
func Shared() Option { return func(r *request) { r.shared = true } }

// NoWait fails with [ErrBusy] instead of waiting. It never overtakes a waiter.
func NoWait() Option { return func(r *request) { r.noWait = true } }

// Reentrant lets a call whose context already holds the lock enter it again, with the
// same token and lease. The lock is released by the last Unlock. Every goroutine that
// shares the context gets in, which is why this is not the default.
func Reentrant() Option { return func(r *request) { r.reentrant = true } }

// OnWait calls f, on the waiting goroutine, when the call has to wait and whenever
// there is news of the queue.
func OnWait(f func(Position)) Option { return func(r *request) { r.onWait = f } }

// Position is where a waiter stands.
type Position struct {
	// Holders are those who have the lock now.
	Holders []Entry
	// Place is 1 for the next in line.
	Place int
}

func (r *request) check(maxLease time.Duration) error {
	if err := checkDuration("TTL", r.ttl, MinTTL); err != nil {
		return err
	}
	if err := checkDuration("minimum hold", r.minHold, 0); err != nil {
		return err
	}
	if longest := max(r.ttl, r.minHold); longest > maxLease {
		return invalid("a TTL or minimum hold of %v is above the store's max_ttl, %v; raise that in every client", longest, maxLease)
	}
	if r.maxHold != 0 {
		if err := checkDuration("maximum hold", r.maxHold, MinTTL); err != nil {
			return err
		}
		if r.minHold > r.maxHold {
			return invalid("the minimum hold (%v) is above the maximum hold (%v)", r.minHold, r.maxHold)
		}
	}
	return checkText("owner label", r.owner, MaxOwner)
}

func checkDuration(what string, d, least time.Duration) error {
	switch {
	case d > 0 && d < time.Millisecond && (least > 0 || d < 10*time.Microsecond):
		return invalid("the %s is %v; is a unit missing, as in %d * time.Second?", what, d, d)
	case d < least:
		return invalid("the %s is %v; it must be at least %v", what, d, least)
	case d > MaxDuration:
		return invalid("the %s is %v; it must be at most ten years", what, d)
	}
	return nil
}

func checkName(name string) error {
	if name == "" {
		return invalid("the name is empty")
	}
	return checkText("name", name, MaxName)
}

func checkText(what, text string, limit int) error {
	switch {
	case len(text) > limit:
		return invalid("the %s has %d bytes; the limit is %d", what, len(text), limit)
	case !utf8.ValidString(text):
		return invalid("the %s %q is not valid UTF-8", what, text)
	}
	return nil
}
