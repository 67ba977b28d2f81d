package once

import (
	"time"

	"github.com/turnlock/turnlock"
)

// DefaultRetention is how long a key is remembered unless [Retain] says otherwise.
const DefaultRetention = 24 * time.Hour

// Option adjusts one call.
type Option func(*settings)

type settings struct {
	payload []byte
	retain  time.Duration
	rerun   bool
	lease   []turnlock.Option
}

// Payload ties the key to what the request says: a call with the same key and other
// bytes gets [ErrMismatch]. Only a digest is stored. No payload is the empty one.
func Payload(data []byte) Option { return func(s *settings) { s.payload = data } }

// Retain sets how long the key is remembered once it is done or abandoned. After that a
// duplicate runs as a new request, so it must be longer than anyone keeps retrying.
func Retain(d time.Duration) Option { return func(s *settings) { s.retain = d } }

// NoWait fails with [ErrInProgress] instead of waiting for a running duplicate.
func NoWait() Option { return Lease(turnlock.NoWait()) }

// Rerun runs the function again if the key was abandoned, although the earlier attempt
// may have taken effect, or may still be at work. Use it when [Attempt.Key] or
// [Attempt.Token] makes that harmless. If the rerun fails the key stays abandoned.
func Rerun() Option { return func(s *settings) { s.rerun = true } }

// Lease sets up the lease that the function runs under, as with [turnlock.TTL] or
// [turnlock.OnWait]. It is renewed, so its length only says how soon a crash is noticed.
func Lease(opts ...turnlock.Option) Option {
	return func(s *settings) { s.lease = append(s.lease, opts...) }
}
