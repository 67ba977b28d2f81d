package compare

import (
	"context"
	"net/http"

	"github.com/turnlock/turnlock"
	"github.com/turnlock/turnlock/esdoc"
	"github.com/turnlock/turnlock/internal/baseline"
	"github.com/turnlock/turnlock/internal/esrest"
	"github.com/turnlock/turnlock/store/esstore"
)

// A searchClient is what one process would have.
type searchClient struct {
	*trial
	number int
	docs   *esdoc.Index
}

func (s *searchShop) strategies() []strategy {
	on := func(open func(context.Context, *searchClient) (sellFunc, error)) openFunc {
		return func(ctx context.Context, t *trial, client int) (sellFunc, error) {
			docs, err := esdoc.New(s.shop[client], s.name, esdoc.Config{})
			if err != nil {
				return nil, err
			}
			return open(ctx, &searchClient{t, client, docs})
		}
	}
	return []strategy{
		{name: unsafeWrite, how: "Gets the document, checks the stock, and indexes it with one less. Nothing guards the gap.",
			open: on(s.unsafe)},
		{name: guarded, reach: OneField, how: "esdoc's Take. A client's callers share one conditional write.",
			open: on(s.guarded)},
		{name: plainWrite, reach: OneField, how: "A hand-written update script with retry_on_conflict. It takes twice if it is sent twice.",
			opaque: true, open: on(s.plain)},
		{name: optimistic, reach: QuickLogic, how: "esdoc.Update. A client's callers share one write, and start again after a conflict.",
			open: on(s.optimistic)},
		{name: storeLock, reach: SlowWork, how: "A lock in an index of the cluster, around a fenced read and a fenced write.",
			open: on(s.lock)},
		{name: redisLock, reach: SlowWork, how: "A lock in Redis, around a fenced read and a fenced write.",
			lacks: s.redis.lacks(), open: on(s.redisLock)},
	}
}

func (s *searchShop) unsafe(_ context.Context, c *searchClient) (sellFunc, error) {
	return func(ctx context.Context, item string) (err error) {
		var p product
		if p.Stock, err = s.sum(ctx, c.number, item); err == nil {
			err = p.sell()
		}
		if err != nil {
			return err
		}
		return s.put(ctx, c.number, p, item)
	}, nil
}

func (s *searchShop) plain(_ context.Context, c *searchClient) (sellFunc, error) {
	return func(ctx context.Context, item string) error {
		err := baseline.Scripted(ctx, s.shop[c.number], s.name, item)
		if esrest.Failure(err).Status == http.StatusConflict { // the server has used up its retries
			return turnlock.ErrConflict
		}
		return err
	}, nil
}

func (*searchShop) guarded(_ context.Context, c *searchClient) (sellFunc, error) {
	return func(ctx context.Context, item string) error {
		_, err := c.docs.Take(ctx, item, "stock", 1)
		return err
	}, nil
}

func (*searchShop) optimistic(_ context.Context, c *searchClient) (sellFunc, error) {
	return func(ctx context.Context, item string) error {
		_, _, err := esdoc.Update(ctx, c.docs, item, c.attempt)
		return err
	}, nil
}

func (c *searchClient) fenced(ctx context.Context, lease *turnlock.Lease, item string) error {
	p, at, err := esdoc.Get[product](ctx, c.docs, item, esdoc.Fenced(lease))
	if err == nil {
		err = p.sell()
	}
	if err == nil {
		_, err = esdoc.Replace(ctx, c.docs, item, at, p, esdoc.Fenced(lease))
	}
	return err
}

func (s *searchShop) lock(ctx context.Context, c *searchClient) (_ sellFunc, err error) {
	var locks *esstore.Store
	alias := s.name + "-locks"
	open := func() (err error) {
		locks, err = esstore.New(ctx, s.locks[c.number], esstore.Options{Index: alias})
		return err
	}
	if c.number == 0 {
		err = s.scratch.create(s.index(alias), open)
	} else {
		err = open()
	}
	if err != nil {
		return nil, err
	}
	return c.locked(locks, c.fenced)
}

func (s *searchShop) redisLock(ctx context.Context, c *searchClient) (sellFunc, error) {
	return s.redis.locked(ctx, c.trial, c.number, c.fenced)
}
