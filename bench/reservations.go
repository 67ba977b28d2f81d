package main

import (
	"context"
	"fmt"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"

	"github.com/turnlock/turnlock/mongodoc"
)

func reservationRows(url string) (rows []row) {
	for _, shape := range [][2]int{{1, 64}, {4, 16}, {16, 1}, {1, 1}} {
		clients, each := shape[0], shape[1]
		rows = append(rows, race{
			name:  fmt.Sprintf("reserve, %d x %d", clients, each),
			round: docRound,
			contenders: []contender{
				docStrategy(reserve).on(ours, url, clients, each), docStrategy(withTransaction).on(byHand, url, clients, each),
			},
			metrics: []metric{throughput(0)},
		}.row())
	}
	return rows
}

func reserve(ctx context.Context, coll *mongo.Collection) (func(context.Context) error, error) {
	c, err := mongodoc.New(coll, mongodoc.Config{})
	if err != nil {
		return nil, err
	}
	carts, err := c.Reservations(ctx, "stock", mongodoc.ReservationOptions{})
	return func(ctx context.Context) error {
		_, err := carts.Reserve(ctx, bson.NewObjectID().Hex(), mongodoc.Item{ID: 1, Quantity: 1})
		return err
	}, err
}

// withTransaction takes a unit and records the order, in the driver's retry loop. It has no
// replays and no expiry.
func withTransaction(ctx context.Context, coll *mongo.Collection) (func(context.Context) error, error) {
	held := coll.Database().Collection(coll.Name() + "_orders")
	take, _ := guardedInc(ctx, coll)
	_, err := held.InsertOne(ctx, bson.M{})
	return func(ctx context.Context) error {
		session, err := coll.Database().Client().StartSession()
		if err != nil {
			return err
		}
		defer session.EndSession(ctx)
		_, err = session.WithTransaction(ctx, func(ctx context.Context) (any, error) {
			if err := take(ctx); err != nil {
				return nil, err
			}
			return held.InsertOne(ctx, bson.M{"_id": bson.NewObjectID().Hex(), "item": 1, "at": time.Now()})
		})
		return err
	}, err
}
