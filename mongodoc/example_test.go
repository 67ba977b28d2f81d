package mongodoc_test

import (
	"context"
	"errors"
	"fmt"
	"log"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/turnlock/turnlock"
	"github.com/turnlock/turnlock/mongodoc"
	"github.com/turnlock/turnlock/stores"
)

type product struct {
	Name  string `bson:"name"`
	Price int    `bson:"price"`
}

func ExampleCollection_Take() {
	ctx := context.Background()
	products := collectionWith(bson.M{"_id": "kettle", "stock": 1})

	for _, order := range []string{"order-1", "order-1", "order-2"} {
		result, err := products.Take(ctx, "kettle", "stock", 1, mongodoc.OpID(order))
		switch {
		case errors.Is(err, mongodoc.ErrInsufficient):
			fmt.Println(order, "is too late")
		case err != nil:
			log.Fatal(err)
		default:
			fmt.Println(order, "has it; replayed:", result.Replayed)
		}
	}
	// Prints:
	// order-1 has it; replayed: false
	// order-1 has it; replayed: true
	// order-2 is too late
}

func ExampleCollection_Add() {
	ctx := context.Background()
	courses := collectionWith(bson.M{"_id": 7, "seats": 28})

	var taken int64
	if _, err := courses.Add(ctx, 7, "seats", 2, mongodoc.Ceiling(30), mongodoc.Returning(&taken)); err != nil {
		log.Fatal(err)
	}
	_, err := courses.Add(ctx, 7, "seats", 1, mongodoc.Ceiling(30))
	fmt.Println(taken, errors.Is(err, mongodoc.ErrOverLimit))
	// Prints:
	// 30 true
}

func ExampleTransition() {
	ctx := context.Background()
	orders := collectionWith(bson.M{"_id": 42, "status": "pending"})

	for _, to := range []string{"paid", "paid", "cancelled"} {
		result, err := mongodoc.Transition(ctx, orders, 42, mongodoc.Move[string]{Field: "status", From: []string{"pending"}, To: to})
		if refusal, ok := errors.AsType[*mongodoc.StateError[string]](err); ok {
			fmt.Println("the order is", refusal.State)
			continue
		} else if err != nil {
			log.Fatal(err)
		}
		fmt.Println("changed:", result.Changed)
	}
	// Prints:
	// changed: true
	// changed: false
	// the order is paid
}

func ExampleCollection_AddToSet() {
	ctx := context.Background()
	posts := collectionWith(bson.M{"_id": 1})

	for range 2 {
		result, err := posts.AddToSet(ctx, 1, "likedBy", "ann")
		must(err)
		fmt.Println("added:", result.Changed)
	}
	// Prints:
	// added: true
	// added: false
}

func ExampleCollection_Claim() {
	ctx := context.Background()
	coupons := collectionWith(bson.M{"_id": "SPRING"})
	uses := mongodoc.Quota{Field: "uses", Total: 2, PerUser: 1}

	for _, user := range []string{"ann", "ann", "bo", "cy"} {
		_, err := coupons.Claim(ctx, "SPRING", uses, user)
		if refusal, ok := errors.AsType[*mongodoc.QuotaError](err); ok {
			fmt.Println(user+":", refusal.Reason)
		} else if err != nil {
			log.Fatal(err)
		}
	}
	// Prints:
	// ann: the user's limit is reached
	// cy: none left
}

func ExampleUpdate() {
	ctx := context.Background()
	products := collectionWith(bson.M{"_id": "kettle", "name": "Kettle", "price": 2500})

	p, _, err := mongodoc.Update(ctx, products, "kettle", func(p *product) error {
		p.Price -= p.Price / 10
		return nil
	})
	must(err)
	fmt.Println(p.Price)
	// Prints:
	// 2250
}

func ExampleReplace() {
	ctx := context.Background()
	products := collectionWith(bson.M{"_id": "kettle", "name": "Kettle", "price": 2500})

	p, version, err := mongodoc.Get[product](ctx, products, "kettle")
	must(err)
	etag := version.ETag() // goes out in ETag, and comes back in If-Match

	for _, p.Name = range []string{"First editor's kettle", "Second editor's kettle"} {
		_, err := mongodoc.Replace(ctx, products, "kettle", mongodoc.Version(etag), p)
		fmt.Println("conflict:", errors.Is(err, turnlock.ErrConflict))
	}
	// Prints:
	// conflict: false
	// conflict: true
}

func ExampleCounter() {
	ctx := context.Background()
	views, err := collectionWith().Counter("views", 16)
	must(err)
	if _, err := views.Add(ctx, 3); err != nil {
		log.Fatal(err)
	}
	fmt.Println(views.Value(ctx))
	// Prints:
	// 3 <nil>
}

func ExampleStock() {
	ctx := context.Background()
	tickets, err := collectionWith().Stock("tickets", 16)
	must(err)
	if _, err := tickets.Add(ctx, 100, mongodoc.OpID("first release")); err != nil {
		log.Fatal(err)
	}
	if _, err := tickets.Take(ctx, 40); err != nil { // more than any one shard holds
		log.Fatal(err)
	}
	fmt.Println(tickets.Value(ctx))
	// Prints:
	// 60 <nil>
}

func ExampleFenced() {
	ctx := context.Background()
	products := collectionWith(bson.M{"_id": "kettle", "price": 2500})
	locks, err := stores.Open(ctx, "memory:") // or "redis://..."
	must(err)
	defer locks.Close()

	err = locks.WithLock(ctx, "product/kettle", func(ctx context.Context, lease *turnlock.Lease) error {
		p, _, err := mongodoc.Get[product](ctx, products, "kettle", mongodoc.Fenced(lease))
		if err != nil {
			return err
		}
		// Slow work goes here. If the lock passes on meanwhile, the write is refused.
		return products.Modify(ctx, "kettle", bson.M{"$set": bson.M{"price": p.Price + 100}}, mongodoc.Fenced(lease))
	})
	fmt.Println(err)
	// Prints:
	// <nil>
}
