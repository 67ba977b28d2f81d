package esstore_test

import (
	"context"
	"log"

	"github.com/turnlock/turnlock"
	"github.com/turnlock/turnlock/store/esstore"
)

func ExampleOpen() {
	ctx := context.Background()
	// With Elastic's client: esstore.New(ctx, client.Perform, esstore.Options{})
	s, err := esstore.Open(ctx, "opensearch+http://localhost:9200")
	if err != nil {
		log.Fatal(err)
	}
	client, err := turnlock.New(s, turnlock.Config{})
	if err != nil {
		log.Fatal(err)
	}
	defer client.Close()

	err = client.WithLock(ctx, "reindex/catalog", func(_ context.Context, lease *turnlock.Lease) error {
		log.Println("reindexing under token", lease.Token())
		return nil
	})
	if err != nil {
		log.Print(err)
	}
}
