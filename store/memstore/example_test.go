package memstore_test

import (
	"context"
	"fmt"

	"github.com/turnlock/turnlock"
	"github.com/turnlock/turnlock/store/memstore"
)

// Clients on one store stand in for processes in a test.
func ExampleNew() {
	ctx, s := context.Background(), memstore.New()
	web, _ := turnlock.New(s, turnlock.Config{Owner: "web"})
	defer web.Close()
	worker, _ := turnlock.New(s, turnlock.Config{Owner: "worker"})
	defer worker.Close()

	_ = web.WithLock(ctx, "invoice/42", func(context.Context, *turnlock.Lease) error {
		_, err := worker.TryLock(ctx, "invoice/42")
		fmt.Println(err)
		return nil
	})
	// Output: turnlock: "invoice/42" is busy: held by "web"
}
