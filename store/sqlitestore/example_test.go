package sqlitestore_test

import (
	"context"
	"fmt"
	"log"
	"os"
	"path/filepath"

	"github.com/turnlock/turnlock"
	"github.com/turnlock/turnlock/store/sqlitestore"
)

func ExampleOpen() {
	ctx := context.Background()
	dir, err := os.MkdirTemp("", "example") // stands for a lasting directory on a local disk
	if err != nil {
		log.Panic(err)
	}
	defer os.RemoveAll(dir)

	s, err := sqlitestore.Open(ctx, filepath.Join(dir, "locks.db"))
	if err != nil {
		log.Panic(err)
	}
	client, err := turnlock.New(s, turnlock.Config{})
	if err != nil {
		log.Panic(err)
	}
	defer client.Close()

	fmt.Println(client.WithLock(ctx, "backup", func(context.Context, *turnlock.Lease) error { return nil }))
	// Output: <nil>
}
