package mongodoc_test

import (
	"context"
	"fmt"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/turnlock/turnlock/mongodoc"
)

func ExampleOnce() {
	ctx := context.Background()
	accounts := collectionWith(bson.M{"_id": "ann", "cents": 100})
	keys, err := mongodoc.NewKeys(ctx, db.Collection("idempotency_keys"), mongodoc.KeysOptions{})
	must(err)

	for range 2 {
		balance, err := mongodoc.Once(ctx, keys, "deposit", "request-1", []byte("500 to ann"), func(ctx context.Context) (cents int64, err error) {
			_, err = accounts.Add(ctx, "ann", "cents", 500, mongodoc.Returning(&cents))
			return cents, err
		})
		fmt.Println(balance.Value, balance.Replayed, err)
	}
	// Prints:
	// 600 false <nil>
	// 600 true <nil>
}

func ExampleInsertOnce() {
	ctx := context.Background()
	_, err := db.Collection("staff").Indexes().CreateOne(ctx, mongo.IndexModel{
		Keys: bson.D{{Key: "org", Value: 1}, {Key: "number", Value: 1}}, Options: options.Index().SetUnique(true),
	})
	must(err)
	staff, err := mongodoc.New(db.Collection("staff"), mongodoc.Config{})
	must(err)
	byNumber, err := staff.Unique(ctx, "org", "number")
	must(err)

	for _, name := range []string{"Ann", "Bo"} {
		employee, inserted, err := mongodoc.InsertOnce(ctx, byNumber, bson.M{"org": "acme", "number": 7, "name": name})
		fmt.Println(employee["name"], inserted, err)
	}
	// Prints:
	// Ann true <nil>
	// Ann false <nil>
}
