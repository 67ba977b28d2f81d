// Invoice is the program in the README.
package main

import (
	"context"
	"fmt"
	"log"

	"github.com/turnlock/turnlock"
	"github.com/turnlock/turnlock/stores"
)

func main() {
	ctx := context.Background()
	client, err := stores.Open(ctx, "sqlite:locks.db") // or redis://, mongodb://, opensearch+https://
	if err != nil {
		log.Fatal(err)
	}
	defer client.Close()

	err = client.WithLock(ctx, "invoice/42", func(ctx context.Context, lease *turnlock.Lease) error {
		// ctx ends before anyone else can get the lock.
		fmt.Println("sending invoice 42 with fencing token", lease.Token())
		return nil
	})
	if err != nil {
		log.Print(err)
	}
}
