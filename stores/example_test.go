package stores_test

import (
	"context"
	"fmt"
	"log"

	"github.com/turnlock/turnlock"
	"github.com/turnlock/turnlock/stores"
)

func ExampleOpen() {
	ctx := context.Background()
	client, err := stores.Open(ctx, "memory:?namespace=shop") // or redis://HOST?namespace=shop
	if err != nil {
		log.Fatal(err)
	}
	defer client.Close()

	err = client.WithLock(ctx, "invoice/42", func(_ context.Context, l *turnlock.Lease) error {
		fmt.Println("holding", l.Key())
		return nil
	})
	fmt.Println(err)
	// Output:
	// holding shop:invoice/42
	// <nil>
}
