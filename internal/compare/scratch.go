package compare

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/turnlock/turnlock"
)

const (
	// settle is the pause before the second removal.
	settle = 250 * time.Millisecond
	// removeTimeout bounds each request of a removal.
	removeTimeout = 10 * time.Second
)

// scratch lists what a run has created on the servers.
type scratch []space

// A space is a collection, an index or a prefix of keys.
type space struct {
	// what tells the user where to find it.
	what string
	// remove succeeds if there is nothing to remove.
	remove func(context.Context) error
}

// create makes a space, and lists it unless the server refused: a request that got no
// answer may have worked.
func (s *scratch) create(sp space, create func() error) error {
	err := create()
	if !errors.Is(err, turnlock.ErrRefused) {
		*s = append(*s, sp)
	}
	return err
}

// LeftBehindError names what a run created and could not remove.
type LeftBehindError struct {
	What []string
	Err  error
}

func (e *LeftBehindError) Error() string {
	return fmt.Sprintf("remove %s yourself, since that failed here: %v", strings.Join(e.What, " and "), e.Err)
}

// remove goes round twice. A lock client that is closed abandons its last calls, and one of
// them may bring back what the first round removed. The second round is also the retry.
func (s scratch) remove(ctx context.Context) error {
	for _, sp := range s {
		_ = sp.remove(ctx)
	}
	time.Sleep(settle)
	var left LeftBehindError
	for _, sp := range s {
		if err := sp.remove(ctx); err != nil {
			left = LeftBehindError{append(left.What, sp.what), err}
		}
	}
	if left.Err != nil {
		return &left
	}
	return nil
}

// closers end connections and workers, last first.
type closers []func() error

func (c *closers) add(f func() error) { *c = append(*c, f) }

func (c *closers) close() {
	for _, f := range slices.Backward(*c) {
		_ = f() // nothing on a server rests on it
	}
	*c = nil
}
