package compare

import (
	"context"

	"github.com/turnlock/turnlock"
	"github.com/turnlock/turnlock/internal/baseline"
	"github.com/turnlock/turnlock/store"
)

// The names of the strategies. None is the start of another, so each can be abbreviated.
const (
	unsafeWrite  = "read-check-write"
	guarded      = "guarded-update"
	plainWrite   = "plain-write"
	optimistic   = "optimistic-update"
	sharded      = "sharded-stock"
	transaction  = "transaction"
	queue        = "queue"
	storeLock    = "lock"
	documentLock = "document-lock"
	redisLock    = "redis-lock"
)

// Reach is the most that a strategy can keep safe. Each includes those before it.
type Reach int

// The reaches, narrowest first.
const (
	Nothing Reach = iota
	OneField
	QuickLogic
	SlowWork
)

// A strategy is one way to sell a unit.
type strategy struct {
	name string
	// how says what the strategy does, and what its catch is.
	how   string
	reach Reach
	// lacks says why the strategy can't run here, as the rest of a sentence about it.
	lacks string
	// opaque says that the server retries conflicts and doesn't tell how often.
	opaque bool
	// shelf, if set, has the stock in place of the shop.
	shelf shelf
	open  openFunc
}

// An openFunc returns a client's way to sell. The items have been stocked by then.
type openFunc func(ctx context.Context, t *trial, client int) (sellFunc, error)

// A sellFunc takes one unit of an item, or fails with [baseline.ErrSoldOut].
type sellFunc func(ctx context.Context, item string) error

// A shelf keeps the stock of items.
type shelf interface {
	// fill creates the items, each with so many units.
	fill(ctx context.Context, items []string, units int64) error
	// left asks the database for the sum of the items' units.
	left(ctx context.Context, items []string) (int64, error)
}

// A shop is the scratch space in one database, with a connection for each client.
type shop interface {
	shelf
	// describe names the server's product, version and kind.
	describe() string
	// strategies has the simplest to run and to reason about first.
	strategies() []strategy
	create(context.Context) error
	// order records one sale of an item in the database, and orders counts those records.
	order(ctx context.Context, client int, item string) error
	orders(ctx context.Context, item string) (int64, error)
	conflicts(context.Context) conflicts
}

// conflicts are running totals.
type conflicts struct {
	// refused writes were turned away because another got in first.
	refused int64
	// internal ones were retried within the server. It is nil if the server doesn't tell.
	internal *int64
}

// product is the document of an item.
type product struct {
	Stock int64 `bson:"stock" json:"stock"`
}

// sell is the logic that the strategies protect.
func (p *product) sell() error {
	if p.Stock < 1 {
		return baseline.ErrSoldOut
	}
	p.Stock--
	return nil
}

// A heldFunc sells while a lease on the item is held.
type heldFunc func(ctx context.Context, lease *turnlock.Lease, item string) error

// locked returns a client's way to sell under the locks of s.
func (t *trial) locked(s store.Store, sell heldFunc) (sellFunc, error) {
	locks, err := turnlock.New(s, turnlock.Config{})
	if err != nil {
		return nil, err
	}
	t.opened.add(locks.Close)
	return func(ctx context.Context, item string) error {
		return locks.WithLock(ctx, item, func(ctx context.Context, lease *turnlock.Lease) error { return sell(ctx, lease, item) })
	}, nil
}
