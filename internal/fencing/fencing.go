// Package fencing has the checks and the refusal of fenced calls, which mongodoc and esdoc
// both expose.
package fencing

import (
	"errors"
	"fmt"

	"github.com/turnlock/turnlock"
)

// Error is a [turnlock.ErrLost] that the document proved: a later holder has been there.
type Error struct {
	// Name is the lock's name.
	Name string
	// Token is the caller's, and Stamped the higher one on the document.
	Token, Stamped int64
}

func (e *Error) Error() string {
	return fmt.Sprintf("%v: token %d of %q is behind the document's %d", turnlock.ErrLost, e.Token, e.Name, e.Stamped)
}

// Unwrap returns [turnlock.ErrLost].
func (e *Error) Unwrap() error { return turnlock.ErrLost }

// Usable refuses a lease that can't fence, or that is known to be over.
func Usable(lease *turnlock.Lease) error {
	switch {
	case lease == nil:
		return fmt.Errorf("%w: the lease is nil", turnlock.ErrInvalid)
	case lease.Mode() != turnlock.ModeWrite:
		return fmt.Errorf("%w: only a write lease can fence, and that on %q is a %s lease", turnlock.ErrInvalid, lease.Name(), lease.Mode())
	}
	err := lease.Err()
	if err != nil && !errors.Is(err, turnlock.ErrLost) {
		return fmt.Errorf("%w: %q: %w", turnlock.ErrLost, lease.Name(), err)
	}
	return err
}

// Check refuses a lease whose lock has left a later token on the document.
func Check(lease *turnlock.Lease, stamped int64) error {
	if stamped > lease.Token() {
		return &Error{Name: lease.Name(), Token: lease.Token(), Stamped: stamped}
	}
	return nil
}
