package main

import (
	"context"
	"errors"
	"fmt"
	"math"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
)

// What there is at the start: less of everything than the crowd wants.
const (
	consoles = 40
	kettles  = 30
	mugs     = 41
	balance  = 500
)

func stockUp(ctx context.Context, d data) error {
	_, err1 := d.products.InsertMany(ctx, []bson.M{
		{"_id": "console", "stock": consoles}, {"_id": "kettle", "stock": kettles}, {"_id": "mug", "stock": mugs},
	})
	_, err2 := d.coupons.InsertOne(ctx, bson.M{"_id": "LAUNCH"})
	_, err3 := d.cards.InsertOne(ctx, bson.M{"_id": "shared", "balance": balance})
	return errors.Join(err1, err2, err3)
}

// audit compares the database, read with the plain driver, with what the customers were told.
func audit(ctx context.Context, d data, s *shop, c *crowd) error {
	var failures []error
	load := func(coll *mongo.Collection, id string, into any) {
		failures = append(failures, coll.FindOne(ctx, bson.M{"_id": id}).Decode(into))
	}
	expect := func(what string, got, want int64) {
		if got != want {
			failures = append(failures, fmt.Errorf("BREACH: %s: %d, not %d", what, got, want))
		} else {
			fmt.Printf("ok: %s: %d\n", what, got)
		}
	}
	told := func(kind string) int64 { return int64(len(c.won[kind])) }

	var console, kettle, mug product
	var launch struct {
		Claims struct{ Users map[string]int }
	}
	var card giftCard
	load(d.products, "console", &console)
	load(d.products, "kettle", &kettle)
	load(d.products, "mug", &mug)
	load(d.coupons, "LAUNCH", &launch)
	load(d.cards, "shared", &card)
	views, err1 := s.views.Value(ctx)
	paid, err2 := d.reservations.CountDocuments(ctx, bson.M{"state": "confirmed"})
	failures = append(failures, err1, err2)
	var both int64
	for customer := range c.won["pay"] {
		if c.won["cancel"][customer] {
			both++
		}
	}

	expect("consoles sold", told("purchase"), consoles)
	expect("consoles left", console.Stock, 0)
	expect("coupons handed out", told("coupon"), coupon.Total)
	expect("users with a coupon", int64(len(launch.Claims.Users)), coupon.Total)
	expect("ratings", int64(console.Ratings), customers)
	expect("stars in all", int64(math.Round(console.Stars*customers)), 3*customers)
	expect("orders paid", paid, told("pay"))
	expect("orders both paid and cancelled", both, 0)
	expect("kettles left", kettle.Stock, max(kettles-paid, 0))
	expect("mugs left", mug.Stock, max(mugs-2*paid, 0))
	expect("views", views, customers)
	expect("invoices", int64(console.Invoices), regulars)
	if s.spending != nil {
		expect("payments by gift card", told("spend"), balance/spent)
		expect("left on the gift card", card.Balance, balance%spent)
	}
	return errors.Join(failures...)
}
