package esdoc_test

import (
	"context"
	"errors"
	"fmt"
	"log"

	"github.com/turnlock/turnlock"
	"github.com/turnlock/turnlock/esdoc"
	"github.com/turnlock/turnlock/stores"
)

type Product struct {
	Price int64 `json:"price"`
	Stock int64 `json:"stock"`
}

func openProducts() *esdoc.Index {
	// With Elastic's client: esdoc.New(client.Perform, "products", esdoc.Config{})
	conn, err := esdoc.Dial("opensearch+http://localhost:9200")
	if err != nil {
		log.Fatal(err)
	}
	products, err := esdoc.New(conn.Perform, "products", esdoc.Config{})
	if err != nil {
		log.Fatal(err)
	}
	return products
}

func ExampleUpdate() {
	product, _, err := esdoc.Update(context.Background(), openProducts(), "kettle", func(p *Product) error {
		p.Price -= p.Price / 10
		return nil
	})
	fmt.Println(product.Price, err)
}

func ExampleReplace() {
	ctx, products := context.Background(), openProducts()
	product, revision, err := esdoc.Get[Product](ctx, products, "kettle")
	if err != nil {
		log.Fatal(err)
	}
	product.Price = 2500
	if _, err = esdoc.Replace(ctx, products, "kettle", revision, product); errors.Is(err, turnlock.ErrConflict) {
		fmt.Println("somebody else changed it first")
	}
}

func ExampleIndex_Take() {
	left, err := openProducts().Take(context.Background(), "kettle", "stock", 1)
	if errors.Is(err, esdoc.ErrInsufficient) {
		fmt.Println("sold out")
	} else if err == nil {
		fmt.Println(left, "left")
	}
}

func ExampleApply() {
	outcomes, err := esdoc.Apply(context.Background(), openProducts(), []esdoc.Event[Product]{
		{ID: "kettle", Version: 8, Deleted: true},
		{ID: "kettle", Version: 7, Doc: Product{Price: 2500}}, // late, so it is not applied
	})
	fmt.Println(outcomes, err)
}

func ExampleFenced() {
	ctx, products := context.Background(), openProducts()
	locks, err := stores.Open(ctx, "redis://localhost")
	if err != nil {
		log.Fatal(err)
	}
	defer locks.Close()
	err = locks.WithLock(ctx, "product/kettle", func(ctx context.Context, lease *turnlock.Lease) error {
		product, revision, err := esdoc.Get[Product](ctx, products, "kettle", esdoc.Fenced(lease))
		if err != nil {
			return err
		}
		product.Price += 100 // or something slow, that must not be repeated
		_, err = esdoc.Replace(ctx, products, "kettle", revision, product, esdoc.Fenced(lease))
		return err
	})
	fmt.Println(err)
}
