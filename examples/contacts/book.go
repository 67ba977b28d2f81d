package main

import (
	"context"
	"errors"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/turnlock/turnlock"
	"github.com/turnlock/turnlock/mongodoc"
)

// pullBatch is how many contacts one transaction changes. A real one would take hundreds.
const pullBatch = 4

// book is an address book in which no contact ever points to a deleted category.
type book struct {
	categories, contacts *mongo.Collection
	safeContacts         *mongodoc.Collection
	locks                *mongodoc.Locks // on the categories
	tx                   *mongodoc.Transactor
}

func openBook(ctx context.Context, categories, contacts *mongo.Collection, cfg turnlock.Config) (*book, error) {
	safeCategories, err1 := mongodoc.New(categories, mongodoc.Config{})
	safeContacts, err2 := mongodoc.New(contacts, mongodoc.Config{})
	tx, err3 := mongodoc.NewTransactor(contacts.Database().Client(), mongodoc.TxOptions{})
	if err := errors.Join(err1, err2, err3); err != nil {
		return nil, err
	}
	locks, err := safeCategories.Locks(ctx, cfg)
	return &book{categories, contacts, safeContacts, locks, tx}, err
}

// add puts a contact in a category, under the category's read lock.
func (b *book) add(ctx context.Context, contact, category int) error {
	return b.locks.WithLock(ctx, category, func(ctx context.Context, lease *mongodoc.Lease) error {
		return b.addUnder(ctx, lease, contact, category)
	}, turnlock.Shared())
}

// addUnder writes to the contact only if the lease on the category still stands. The lock alone
// would not do: the process can be paused after taking it, for longer than the lease.
func (b *book) addUnder(ctx context.Context, lease *mongodoc.Lease, contact, category int) error {
	return b.tx.Run(ctx, func(ctx context.Context) error {
		if err := lease.Guard(ctx); err != nil {
			return err
		}
		_, err := b.safeContacts.AddToSet(ctx, contact, "categories", category)
		return err
	})
}

// remove deletes a category under its write lock. The category goes last, so a process that
// dies halfway leaves only a category with fewer contacts.
func (b *book) remove(ctx context.Context, category int) error {
	return b.locks.WithLock(ctx, category, func(ctx context.Context, lease *mongodoc.Lease) error {
		for {
			pulled, err := b.pullSome(ctx, lease, category)
			if err != nil {
				return err
			}
			if pulled == 0 {
				// Refused if the lease has lapsed, since an adder may then have been in.
				return lease.Delete(ctx)
			}
		}
	})
}

// pullSome takes a category from some of its contacts, and returns their number.
func (b *book) pullSome(ctx context.Context, lease *mongodoc.Lease, category int) (int, error) {
	var members []struct {
		ID int `bson:"_id"`
	}
	err := b.tx.Run(ctx, func(ctx context.Context) error {
		if err := lease.Guard(ctx); err != nil {
			return err
		}
		cursor, err := b.contacts.Find(ctx, bson.M{"categories": category}, options.Find().SetLimit(pullBatch))
		if err == nil {
			err = cursor.All(ctx, &members)
		}
		for i := 0; i < len(members) && err == nil; i++ {
			err = b.safeContacts.Modify(ctx, members[i].ID, bson.M{"$pull": bson.M{"categories": category}})
		}
		return err
	})
	return len(members), err
}
