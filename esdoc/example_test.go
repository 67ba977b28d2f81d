package esdoc_test

import (
	"context"
	"errors"
	"fmt"

	"github.com/turnlock/turnlock"
	"github.com/turnlock/turnlock/esdoc"
	"github.com/turnlock/turnlock/stores"
)

type Product struct {
	Price int64 `json:"price"`
	Stock int64 `json:"stock"`
}

func ExampleDial() {
	conn, err := esdoc.Dial("opensearch+http://localhost:9200")
	must(err)
	defer conn.Close()

	// With Elastic's client, pass its Perform instead.
	_, err = esdoc.New(conn.Perform, "products", esdoc.Config{})
	fmt.Println(err) // nothing has been sent yet
	// Output: <nil>
}

func ExampleUpdate() {
	stocked("kettle")
	product, _, err := esdoc.Update(context.Background(), products, "kettle", func(p *Product) error {
		p.Price -= p.Price / 10
		return nil
	})
	fmt.Println(product.Price, err)
	// Prints:
	// 2250 <nil>
}

func ExampleReplace() {
	ctx := context.Background()
	stocked("teapot")
	product, revision, err := esdoc.Get[Product](ctx, products, "teapot")
	must(err)

	for _, price := range []int64{2600, 2700} { // two edits of the same revision
		product.Price = price
		if _, err = esdoc.Replace(ctx, products, "teapot", revision, product); errors.Is(err, turnlock.ErrConflict) {
			fmt.Println(price, "came second")
		} else {
			fmt.Println(price, err)
		}
	}
	// Prints:
	// 2600 <nil>
	// 2700 came second
}

func ExampleIndex_Take() {
	ctx := context.Background()
	stocked("mug")
	fmt.Println(products.Take(ctx, "mug", "stock", 1))
	_, err := products.Take(ctx, "mug", "stock", 1)
	fmt.Println("sold out:", errors.Is(err, esdoc.ErrInsufficient))
	fmt.Println(products.Add(ctx, "mug", "stock", 12, esdoc.Ceiling(100)))
	// Prints:
	// 0 <nil>
	// sold out: true
	// 12 <nil>
}

func ExampleApply() {
	outcomes, err := esdoc.Apply(context.Background(), products, []esdoc.Event[Product]{
		{ID: "tray", Version: 8, Doc: Product{Price: 900}},
		{ID: "tray", Version: 7, Doc: Product{Price: 800}}, // late
	})
	must(err)
	for _, outcome := range outcomes {
		fmt.Println(outcome.Applied, outcome.Err)
	}
	// Prints:
	// true <nil>
	// false <nil>
}

// A late put doesn't bring back a deleted document.
func ExamplePutIfNewer() {
	ctx := context.Background()
	fmt.Println(esdoc.PutIfNewer(ctx, products, "spoon", 6, Product{Price: 150}))
	fmt.Println(products.DeleteIfNewer(ctx, "spoon", 8))
	fmt.Println(esdoc.PutIfNewer(ctx, products, "spoon", 7, Product{Price: 200}))
	// Prints:
	// true <nil>
	// true <nil>
	// false <nil>
}

func ExampleFenced() {
	ctx := context.Background()
	stocked("jug")
	locks, err := stores.Open(ctx, "memory:") // or "redis://..."
	must(err)
	defer locks.Close()

	err = locks.WithLock(ctx, "product/jug", func(ctx context.Context, lease *turnlock.Lease) error {
		product, revision, err := esdoc.Get[Product](ctx, products, "jug", esdoc.Fenced(lease))
		if err != nil {
			return err
		}
		product.Price += 100 // or something slow, that must not be repeated
		_, err = esdoc.Replace(ctx, products, "jug", revision, product, esdoc.Fenced(lease))
		return err
	})
	fmt.Println(err)
	// Prints:
	// <nil>
}
