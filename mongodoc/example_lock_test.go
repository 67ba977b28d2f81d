package mongodoc_test

import (
	"context"
	"errors"
	"fmt"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/turnlock/turnlock"
	"github.com/turnlock/turnlock/mongodoc"
)

func ExampleLocks() {
	ctx := context.Background()
	categories, contacts := collectionWith(bson.M{"_id": "friends"}), collectionWith(bson.M{"_id": "ann"})
	tx, err := mongodoc.NewTransactor(db.Client(), mongodoc.TxOptions{})
	must(err)
	locks, err := categories.Locks(ctx, turnlock.Config{})
	must(err)
	defer locks.Close()

	// A reader changes another document, only while the category can't be deleted.
	file := func(ctx context.Context, lease *mongodoc.Lease) error {
		return tx.Run(ctx, func(ctx context.Context) error {
			if err := lease.Guard(ctx); err != nil {
				return err
			}
			_, err := contacts.AddToSet(ctx, "ann", "categories", "friends")
			return err
		})
	}
	fmt.Println(locks.WithLock(ctx, "friends", file, turnlock.Shared()))

	// A writer changes or deletes the locked document.
	fmt.Println(locks.WithLock(ctx, "friends", func(ctx context.Context, lease *mongodoc.Lease) error {
		return lease.Delete(ctx)
	}))
	fmt.Println(errors.Is(locks.WithLock(ctx, "friends", file, turnlock.Shared()), turnlock.ErrNotFound))
	// Prints:
	// <nil>
	// <nil>
	// true
}

func ExampleTransactor() {
	ctx := context.Background()
	cards, products := collectionWith(bson.M{"_id": "ann", "balance": 6000}), collectionWith(bson.M{"_id": "kettle", "stock": 1})
	tx, err := mongodoc.NewTransactor(db.Client(), mongodoc.TxOptions{})
	must(err)

	buy := func(ctx context.Context) error {
		if _, err := cards.Take(ctx, "ann", "balance", 2500); err != nil {
			return err
		}
		if _, err := products.Take(ctx, "kettle", "stock", 1); err != nil {
			return err
		}
		return mongodoc.AfterCommit(ctx, func(context.Context) { fmt.Println("sold") })
	}
	must(tx.Run(ctx, buy))
	fmt.Println("sold out:", errors.Is(tx.Run(ctx, buy), mongodoc.ErrInsufficient))

	card, _, err := mongodoc.Get[struct{ Balance int }](ctx, cards, "ann")
	fmt.Println(card.Balance, err)
	// Prints:
	// sold
	// sold out: true
	// 3500 <nil>
}

func ExampleReservations() {
	ctx := context.Background()
	products := collectionWith(bson.M{"_id": "kettle", "stock": 5}, bson.M{"_id": "mug", "stock": 3})
	carts, err := products.Reservations(ctx, "stock", mongodoc.ReservationOptions{})
	must(err)

	reserve := func(order string) {
		_, err := carts.Reserve(ctx, order, mongodoc.Item{ID: "kettle", Quantity: 1}, mongodoc.Item{ID: "mug", Quantity: 2})
		if short, ok := errors.AsType[*mongodoc.ShortageError](err); ok {
			fmt.Println(order, "found only", short.Available, short.Item.ID)
			return
		}
		fmt.Println(order, err)
	}
	reserve("order-1")
	reserve("order-2")
	_, err = carts.Release(ctx, "order-1")
	must(err)
	reserve("order-2")
	reservation, err := carts.Confirm(ctx, "order-2")
	fmt.Println(reservation.State, err)
	// Prints:
	// order-1 <nil>
	// order-2 found only 1 mug
	// order-2 <nil>
	// confirmed <nil>
}

// A consumer of a log stores each message's effect together with its offset.
func ExampleDraft() {
	ctx := context.Background()
	type card struct{ Balance int64 }
	cards := collectionWith(bson.M{"_id": "ann", "balance": 0})
	key, err := cards.Key("ann")
	must(err)

	for _, offset := range []string{"00000042", "00000042", "00000043"} { // one arrives twice
		draft, err := cards.Draft(ctx, key, "top-ups")
		must(err)
		if offset > string(draft.Checkpoint()) {
			must(mongodoc.Edit(draft, func(c *card) error { c.Balance += 7; return nil }))
		}
		must(draft.Save(ctx, []byte(max(offset, string(draft.Checkpoint()))))) // now acknowledge the message
	}
	ann, _, err := mongodoc.Get[card](ctx, cards, "ann")
	fmt.Println(ann.Balance, err)
	// Prints:
	// 14 <nil>
}
