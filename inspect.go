package turnlock

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/turnlock/turnlock/internal/engine"
	"github.com/turnlock/turnlock/store"
)

// Mode is a way of holding a lock.
type Mode uint8

// The modes.
const (
	ModeWrite Mode = iota + 1
	ModeRead
	ModeSemaphore
)

func modeOf(weight, capacity int64) Mode {
	switch {
	case capacity != store.MaxCapacity:
		return ModeSemaphore
	case weight == capacity:
		return ModeWrite
	}
	return ModeRead
}

// String returns "write", "read" or "semaphore".
func (m Mode) String() string {
	switch m {
	case ModeWrite:
		return "write"
	case ModeRead:
		return "read"
	case ModeSemaphore:
		return "semaphore"
	}
	return "none"
}

// Entry describes a holder or a waiter.
type Entry struct {
	// Mode is how it holds the lock, or will.
	Mode Mode
	// Owner is the label given to [Owner], by default "host:pid".
	Owner string
	// Token is the fencing token that it has, or will get.
	Token int64
	// Weight and Limit are set for a semaphore.
	Weight, Limit int
	// Age is the time since it joined the queue.
	Age time.Duration
	// TimeLeft is the time until it expires, unless it is renewed.
	TimeLeft time.Duration
	// Revoked marks a holder that has been told to stop.
	Revoked bool
	// Released marks a holder that is gone, and whose minimum hold is still running.
	Released bool
}

// State is a lock as the store had it a moment ago. It is for people and for
// monitoring: only a [Lease] says that you hold a lock. When a lock passes between the
// callers of one client, the store hears of it up to 10 ms later.
type State struct {
	// Name is the name of the lock, without its namespace.
	Name string
	// Both are in order of arrival. Waiters lacks the callers that a client still
	// keeps to itself behind its waiters in the store.
	Holders, Waiters []Entry
}

func stateOf(name string, s store.Snapshot) State {
	state := State{Name: name}
	granted := s.Granted()
	for i, e := range s.Entries {
		entry := Entry{
			Mode: modeOf(e.Weight, e.Capacity), Owner: e.Owner, Token: e.Ticket,
			Age:      time.Duration(max(s.Time-e.Since, 0)) * time.Microsecond,
			TimeLeft: time.Duration(max(e.Expires-s.Time, 0)) * time.Microsecond,
			Revoked:  e.Frozen && e.Seats != 0, Released: e.Seats == 0,
		}
		if entry.Mode == ModeSemaphore {
			entry.Weight, entry.Limit = int(e.Weight), int(e.Capacity)
		}
		holds := i < granted
		for seats := max(e.Seats, 1); seats != 0; seats, entry.Token = seats>>1, entry.Token+1 {
			switch {
			case seats&1 == 0:
			case holds:
				state.Holders = append(state.Holders, entry)
				holds = e.Weight != e.Capacity // writers that share an entry take turns
			case !e.Frozen:
				state.Waiters = append(state.Waiters, entry)
			}
		}
	}
	return state
}

// Inspect returns the holders and waiters of a name. A free name has none.
func (c *Client) Inspect(ctx context.Context, name string) (State, error) {
	if err := checkName(name); err != nil {
		return State{}, err
	}
	s, err := c.read(ctx, c.lockPrefix+name)
	if err != nil {
		return State{}, named(name, err)
	}
	return stateOf(name, s), nil
}

func (c *Client) read(ctx context.Context, key string) (store.Snapshot, error) {
	return engine.Call(ctx, c.engine, func(ctx context.Context, st store.Store) (store.Snapshot, error) {
		s, err := only(st.Read(ctx, []string{key}))
		if err != nil {
			return s, err
		}
		items := []store.Item{{Key: key, Snapshot: s}}
		err = dropExpired(ctx, st, items)
		return items[0].Snapshot, err
	})
}

func (c *Client) apply(ctx context.Context, change store.Change) (store.Snapshot, error) {
	return engine.Call(ctx, c.engine, func(ctx context.Context, st store.Store) (store.Snapshot, error) {
		return only(st.Apply(ctx, []store.Change{change}))
	})
}

func only(results []store.Result, err error) (store.Snapshot, error) {
	if err != nil {
		return store.Snapshot{}, err
	}
	return results[0].Snapshot, results[0].Err
}

// dropExpired brings up to date the items that show an expired entry. Leaving such an
// entry out would not do: its renewal may be committing, and only a write decides that.
func dropExpired(ctx context.Context, st store.Store, items []store.Item) error {
	var stale []*store.Item
	var changes []store.Change
	for i := range items {
		item := &items[i]
		if slices.ContainsFunc(item.Entries, func(e store.Entry) bool { return e.Expires <= item.Time }) {
			stale, changes = append(stale, item), append(changes, store.Change{Key: item.Key})
		}
	}
	if len(stale) == 0 {
		return nil
	}
	results, err := st.Apply(ctx, changes)
	for i, r := range results {
		if r.Err != nil {
			return r.Err
		}
		stale[i].Snapshot = r.Snapshot
	}
	return err
}

// List returns the locks in use whose names start with prefix, sorted by name. It
// reads the store page by page, so it doesn't show a single moment.
func (c *Client) List(ctx context.Context, prefix string) ([]State, error) {
	if err := checkText("prefix", prefix, MaxName); err != nil {
		return nil, err
	}
	states := map[string]State{}
	for cursor, more := "", true; more; more = cursor != "" {
		from := cursor
		page, err := engine.Call(ctx, c.engine, func(ctx context.Context, st store.Store) (store.Page, error) {
			page, err := st.List(ctx, c.lockPrefix+prefix, from)
			if err != nil {
				return page, err
			}
			return page, dropExpired(ctx, st, page.Items)
		})
		if err != nil {
			return nil, fmt.Errorf("turnlock: list: %w", err)
		}
		for _, item := range page.Items {
			if name := strings.TrimPrefix(item.Key, c.lockPrefix); len(item.Entries) > 0 {
				states[name] = stateOf(name, item.Snapshot)
			}
		}
		cursor = page.Next
	}
	return slices.SortedFunc(maps.Values(states), func(a, b State) int { return strings.Compare(a.Name, b.Name) }), nil
}

// Revoke takes a lock from its present holders, and returns them. Their leases can no
// longer be renewed, and end with [ErrRevoked] as soon as they hear of it, usually within
// a second. The next in line is granted when they unlock or their leases run out, never
// before. A minimum hold whose holder has gone ends at once. Waiters stay in line.
func (c *Client) Revoke(ctx context.Context, name string) ([]Entry, error) {
	if err := checkName(name); err != nil {
		return nil, err
	}
	change := store.Change{Key: c.lockPrefix + name}
	before, err := c.read(ctx, change.Key)
	if err != nil {
		return nil, named(name, err)
	}
	if len(before.Entries) == 0 {
		return nil, nil
	}
	for _, e := range before.Entries[:before.Granted()] {
		if e.Seats == 0 {
			change.Leave = append(change.Leave, e.ID)
		} else {
			change.Updates = append(change.Updates, store.Update{ID: e.ID, Ticket: e.Ticket, Weight: e.Weight, Seats: e.Seats, Freeze: true})
		}
	}
	after, err := c.apply(ctx, change)
	if err != nil {
		return nil, named(name, unknownUnlessRefused(err))
	}
	c.engine.Observe(change.Key, after)
	return stateOf(name, before).Holders, nil
}

func unknownUnlessRefused(err error) error {
	if errors.Is(err, ErrRefused) || errors.Is(err, ErrNotFound) {
		return err
	}
	return fmt.Errorf("%w: %w", ErrUnknownOutcome, err)
}
