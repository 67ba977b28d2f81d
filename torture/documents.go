//go:build unix

package main

import (
	"context"
	"errors"
	"fmt"
	"net/rpc"
	"sync"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"
	"go.mongodb.org/mongo-driver/v2/mongo/writeconcern"

	"github.com/turnlock/turnlock"
	"github.com/turnlock/turnlock/esdoc"
	"github.com/turnlock/turnlock/mongodoc"
)

// documents are where the counter and the stock are kept.
type documents interface {
	read(ctx context.Context, id string, lease *turnlock.Lease) (int64, error)
	write(ctx context.Context, id string, lease *turnlock.Lease, n int64) error
	// take sells one unit of the call's key, and fills in the call.
	take(ctx context.Context, c *call) error
}

type number struct {
	N int64 `bson:"n" json:"n"`
}

// ledger stands for any resource that checks fencing tokens.
type ledger struct{ judge *rpc.Client }

func (l ledger) read(_ context.Context, id string, lease *turnlock.Lease) (n int64, err error) {
	err = l.judge.Call("Judge.Access", Access{Key: id, Token: lease.Token()}, &n)
	return n, err
}

func (l ledger) write(_ context.Context, id string, lease *turnlock.Lease, n int64) error {
	return l.judge.Call("Judge.Access", Access{Key: id, Token: lease.Token(), Write: true, Value: n}, &n)
}

func (l ledger) take(ctx context.Context, c *call) error {
	return c.exclusively(ctx, func(lease *turnlock.Lease) error {
		sold, err := l.read(ctx, c.Key, lease)
		if err != nil {
			return err
		}
		if sold >= initialStock {
			return esdoc.ErrInsufficient
		}
		c.Value, c.Outcome = initialStock-sold-1, unknown
		c.report()
		return c.settle(l.write(ctx, c.Key, lease, sold+1))
	})
}

// existing remembers the documents that this process knows to exist.
type existing struct{ ids sync.Map }

func (e *existing) ensure(id string, create func() error) error {
	if _, ok := e.ids.Load(id); ok {
		return nil
	}
	if err := create(); err != nil {
		return fmt.Errorf("create the document: %v", err) //nolint:errorlint // an unknown outcome here is not the operation's
	}
	e.ids.Store(id, true)
	return nil
}

type mongoDocuments struct {
	existing
	plain *mongo.Collection
	safe  *mongodoc.Collection
}

func newMongoDocuments(db *mongo.Database) (*mongoDocuments, error) {
	plain := db.Collection("documents", options.Collection().SetWriteConcern(writeconcern.Majority()))
	safe, err := mongodoc.New(plain, mongodoc.Config{Timeout: leaseTTL})
	return &mongoDocuments{plain: plain, safe: safe}, err
}

func (m *mongoDocuments) create(ctx context.Context, id string, n int64) error {
	return m.ensure(id, func() error {
		// The second operator makes it a write even if the document exists, so the majority has it.
		update := bson.M{"$setOnInsert": number{n}, "$inc": bson.M{"seen": 1}}
		_, err := m.plain.UpdateByID(ctx, id, update, options.UpdateOne().SetUpsert(true))
		return err
	})
}

func (m *mongoDocuments) read(ctx context.Context, id string, lease *turnlock.Lease) (int64, error) {
	if err := m.create(ctx, id, 0); err != nil {
		return 0, err
	}
	doc, _, err := mongodoc.Get[number](ctx, m.safe, id, mongodoc.Fenced(lease))
	return doc.N, err
}

func (m *mongoDocuments) write(ctx context.Context, id string, lease *turnlock.Lease, n int64) error {
	return m.safe.Modify(ctx, id, bson.M{"$set": number{n}}, mongodoc.Fenced(lease))
}

// take makes half of its calls under an id, and retries those while their outcome is unknown.
func (m *mongoDocuments) take(ctx context.Context, c *call) error {
	if err := m.create(ctx, c.Key, initialStock); err != nil {
		return err
	}
	c.Outcome = unknown
	c.report()
	if c.random.IntN(2) == 0 {
		_, err := m.safe.Take(ctx, c.Key, "n", 1, mongodoc.Returning(&c.Value))
		return c.settle(err)
	}
	for retry := false; ; retry = true {
		result, err := m.safe.Take(ctx, c.Key, "n", 1, mongodoc.Returning(&c.Value), mongodoc.OpID(fmt.Sprint(c.ID)))
		if result.Replayed {
			c.Value = replayed
		}
		switch {
		case errors.Is(err, turnlock.ErrUnknownOutcome) && ctx.Err() == nil:
			c.work()
		case err != nil && retry: // the first try is still open
			return err
		default:
			return c.settle(err)
		}
	}
}

type searchDocuments struct {
	existing
	index *esdoc.Index
}

func (s *searchDocuments) create(ctx context.Context, id string, n int64) error {
	return s.ensure(id, func() error {
		if _, err := esdoc.Create(ctx, s.index, id, number{n}); !errors.Is(err, turnlock.ErrConflict) {
			return err
		}
		return nil
	})
}

func (s *searchDocuments) read(ctx context.Context, id string, lease *turnlock.Lease) (int64, error) {
	if err := s.create(ctx, id, 0); err != nil {
		return 0, err
	}
	doc, _, err := esdoc.Get[number](ctx, s.index, id, esdoc.Fenced(lease))
	return doc.N, err
}

func (s *searchDocuments) write(ctx context.Context, id string, lease *turnlock.Lease, n int64) error {
	_, _, err := esdoc.Update(ctx, s.index, id, func(doc *number) error { doc.N = n; return nil }, esdoc.Fenced(lease))
	return err
}

func (s *searchDocuments) take(ctx context.Context, c *call) (err error) {
	if err := s.create(ctx, c.Key, initialStock); err != nil {
		return err
	}
	c.Outcome = unknown
	c.report()
	c.Value, err = s.index.Take(ctx, c.Key, "n", 1)
	return c.settle(err)
}
