package mongostore_test

import (
	"context"
	"log"

	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/turnlock/turnlock"
	"github.com/turnlock/turnlock/store/mongostore"
)

func ExampleNew() {
	ctx := context.Background()
	driver, err := mongo.Connect(options.Client().ApplyURI("mongodb://localhost"))
	if err != nil {
		log.Fatal(err)
	}
	s, err := mongostore.New(ctx, driver.Database("shop"), mongostore.Options{Collection: "locks"})
	if err != nil {
		log.Fatal(err)
	}
	client, err := turnlock.New(s, turnlock.Config{})
	if err != nil {
		log.Fatal(err)
	}
	defer func() { _ = driver.Disconnect(ctx) }()
	defer client.Close() // leaves the driver open
}
