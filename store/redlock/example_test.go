package redlock_test

import (
	"context"
	"fmt"
	"log"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/turnlock/turnlock"
	"github.com/turnlock/turnlock/store/redlock"
)

func ExampleNew() {
	ctx := context.Background()
	var servers []*redis.Client
	for _, addr := range []string{"localhost:6379", "localhost:6380", "localhost:6381"} {
		servers = append(servers, redis.NewClient(&redis.Options{Addr: addr}))
	}
	s, err := redlock.New(ctx, servers, redlock.Options{MaxTTL: 2 * time.Minute})
	if err != nil {
		log.Fatal(err)
	}
	client, err := turnlock.New(s, turnlock.Config{})
	if err != nil {
		log.Fatal(err)
	}
	defer client.Close()

	fmt.Println(client.WithLock(ctx, "invoice/42", func(_ context.Context, l *turnlock.Lease) error {
		fmt.Println("fencing token", l.Token())
		return nil
	}))
}
