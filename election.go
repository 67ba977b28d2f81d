package turnlock

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"time"
)

// followEvery is how often Follow looks at the store.
const followEvery = 200 * time.Millisecond

// Lead campaigns for the leadership of name, and runs fn while it is the leader. Use
// [Owner] to publish an address or an identity. Candidates lead in order of arrival.
//
// The context of fn is cancelled when ctx is or when the term is lost. The lease is
// renewed until fn returns, so after a cancellation or a resignation the successor
// starts only then. After a lost term Lead waits for fn to return and campaigns again;
// it also waits out any outage. It returns the result of the first fn that ends with its
// term intact, or an error once ctx ends, the client is closed or the store refuses.
func (c *Client) Lead(ctx context.Context, name string, fn func(context.Context, *Lease) error, opts ...Option) error {
	r, err := c.request(opts)
	if err != nil {
		return err
	}
	if r.shared || r.noWait {
		return invalid("a leader can't use Shared or NoWait")
	}
	if fn == nil {
		return errNoFunc
	}
	r.alone = true
	for {
		l, err := c.lock(ctx, name, r)
		again := errors.Is(err, ErrUnavailable) && !errors.Is(err, ErrLost)
		if err == nil {
			err = l.run(ctx, fn)
			again = l.lost != nil
		}
		if !again || ctx.Err() != nil || errors.Is(err, ErrClosed) {
			return err
		}
	}
}

// Leader returns the leader of name, or [ErrNotFound] if there is none. Its Token
// rises with each term. Like any news from elsewhere, it may be out of date on arrival.
func (c *Client) Leader(ctx context.Context, name string) (Entry, error) {
	state, err := c.Inspect(ctx, name)
	if err != nil {
		return Entry{}, err
	}
	if h := state.Holders; len(h) > 0 && h[0].Mode == ModeWrite && !h[0].Revoked && !h[0].Released {
		return h[0], nil
	}
	return Entry{}, named(name, fmt.Errorf("leader %w", ErrNotFound))
}

// Follow yields the result of [Client.Leader] now and whenever it changes, until ctx
// ends. It looks five times a second, so it can miss a shorter term. It goes on after
// [ErrNotFound] and [ErrUnavailable], and stops after any other error.
func (c *Client) Follow(ctx context.Context, name string) iter.Seq2[Entry, error] {
	return func(yield func(Entry, error) bool) {
		type view struct {
			token        int64
			vacant, down bool
		}
		var last view
		tick := time.NewTicker(followEvery)
		defer tick.Stop()
		for {
			leader, err := c.Leader(ctx, name)
			if ctx.Err() != nil {
				return
			}
			now := view{leader.Token, errors.Is(err, ErrNotFound), errors.Is(err, ErrUnavailable)}
			final := err != nil && !now.vacant && !now.down
			if (now != last || final) && !yield(leader, err) || final {
				return
			}
			last = now
			select {
			case <-tick.C:
			case <-ctx.Done():
				return
			}
		}
	}
}
