package mongodoc_test

import (
	"context"
	"errors"
	"fmt"
	"log"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/turnlock/turnlock"
	"github.com/turnlock/turnlock/mongodoc"
)

// openPair returns two collections of one client, and transactions on it.
func openPair(first, second string) (a, b *mongodoc.Collection, tx *mongodoc.Transactor) {
	client, err := mongo.Connect(options.Client().ApplyURI("mongodb://localhost"))
	if err != nil {
		log.Fatal(err)
	}
	a, err1 := mongodoc.New(client.Database("test").Collection(first), mongodoc.Config{})
	b, err2 := mongodoc.New(client.Database("test").Collection(second), mongodoc.Config{})
	tx, err3 := mongodoc.NewTransactor(client, mongodoc.TxOptions{})
	if err := errors.Join(err1, err2, err3); err != nil {
		log.Fatal(err)
	}
	return a, b, tx
}

func ExampleLocks() {
	ctx := context.Background()
	categories, contacts, tx := openPair("categories", "contacts")
	locks, err := categories.Locks(ctx, turnlock.Config{})
	if err != nil {
		log.Fatal(err)
	}
	defer locks.Close()

	// A writer changes the locked document.
	err = locks.WithLock(ctx, "friends", func(ctx context.Context, lease *mongodoc.Lease) error {
		return lease.Modify(ctx, bson.M{"$set": bson.M{"colour": "green"}})
	})
	fmt.Println(err)

	// A reader changes another, only while the category can't be deleted.
	err = locks.WithLock(ctx, "friends", func(ctx context.Context, lease *mongodoc.Lease) error {
		return tx.Run(ctx, func(ctx context.Context) error {
			if err := lease.Guard(ctx); err != nil {
				return err
			}
			_, err := contacts.AddToSet(ctx, "ann", "categories", "friends")
			return err
		})
	}, turnlock.Shared())
	fmt.Println(err)
}

func ExampleTransactor() {
	cards, products, tx := openPair("cards", "products")
	err := tx.Run(context.Background(), func(ctx context.Context) error {
		if _, err := cards.Take(ctx, "ann", "balance", 2500); err != nil {
			return err
		}
		if _, err := products.Take(ctx, "kettle", "stock", 1); err != nil {
			return err
		}
		return mongodoc.AfterCommit(ctx, func(context.Context) { fmt.Println("sold") })
	})
	if errors.Is(err, turnlock.ErrUnknownOutcome) {
		fmt.Println("it may have been sold")
	}
}

func ExampleReservations() {
	ctx := context.Background()
	_, products, _ := openPair("cards", "products")
	carts, err := products.Reservations(ctx, "stock", mongodoc.ReservationOptions{})
	if err != nil {
		log.Fatal(err)
	}
	_, err = carts.Reserve(ctx, "order-1", mongodoc.Item{ID: "kettle", Quantity: 1}, mongodoc.Item{ID: "mug", Quantity: 2})
	if short, ok := errors.AsType[*mongodoc.ShortageError](err); ok {
		fmt.Println("only", short.Available, "of", short.Item.ID)
	} else if err == nil {
		fmt.Println(carts.Confirm(ctx, "order-1"))
	}
}

func ExampleDraft() {
	ctx := context.Background()
	cards, _, _ := openPair("cards", "products")
	const offset, amount = "00000042", 7 // a message from a log
	key, _ := cards.Key("ann")
	draft, err := cards.Draft(ctx, key, "top-ups")
	if err != nil {
		log.Fatal(err)
	}
	if offset > string(draft.Checkpoint()) {
		err = mongodoc.Edit(draft, func(card *struct{ Balance int64 }) error { card.Balance += amount; return nil })
	}
	if err == nil {
		err = draft.Save(ctx, []byte(max(offset, string(draft.Checkpoint()))))
	}
	fmt.Println(err) // if it is nil, acknowledge the message
}
