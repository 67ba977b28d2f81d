package mongodoc_test

import (
	"context"
	"fmt"
	"log"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/turnlock/turnlock/mongodoc"
)

func ExampleOnce() {
	ctx := context.Background()
	client, err := mongo.Connect(options.Client().ApplyURI("mongodb://localhost"))
	if err != nil {
		log.Fatal(err)
	}
	db := client.Database("bank")
	keys, err := mongodoc.NewKeys(ctx, db.Collection("idempotency_keys"), mongodoc.KeysOptions{})
	if err != nil {
		log.Fatal(err)
	}

	deposit, err := mongodoc.Once(ctx, keys, "deposit", "request-1", []byte("500 to ann"), func(ctx context.Context) (bson.ObjectID, error) {
		id := bson.NewObjectID()
		if _, err := db.Collection("deposits").InsertOne(ctx, bson.M{"_id": id, "cents": 500}); err != nil {
			return id, err
		}
		_, err := db.Collection("accounts").UpdateByID(ctx, "ann", bson.M{"$inc": bson.M{"cents": 500}})
		return id, err
	})
	fmt.Println(deposit.Value, deposit.Replayed, err)
}

func ExampleInsertOnce() {
	ctx := context.Background()
	client, err := mongo.Connect(options.Client().ApplyURI("mongodb://localhost"))
	if err != nil {
		log.Fatal(err)
	}
	staff, err := mongodoc.New(client.Database("hr").Collection("staff"), mongodoc.Config{})
	if err != nil {
		log.Fatal(err)
	}
	byNumber, err := staff.Unique(ctx, "org", "number")
	if err != nil {
		log.Fatal(err) // there is no such unique index
	}

	employee, inserted, err := mongodoc.InsertOnce(ctx, byNumber, bson.M{"org": "acme", "number": 7, "name": "Ann"})
	fmt.Println(employee["_id"], inserted, err)
}
