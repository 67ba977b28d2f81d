package redisstore_test

import (
	"context"
	"log"

	"github.com/redis/go-redis/v9"

	"github.com/turnlock/turnlock"
	"github.com/turnlock/turnlock/store/redisstore"
)

func ExampleNew() {
	driver := redis.NewClient(&redis.Options{Addr: "localhost:6379", ContextTimeoutEnabled: true})
	s, err := redisstore.New(context.Background(), driver, redisstore.Options{Prefix: "shop:"})
	if err != nil {
		log.Fatal(err)
	}
	client, err := turnlock.New(s, turnlock.Config{})
	if err != nil {
		log.Fatal(err)
	}
	defer driver.Close()
	defer client.Close() // leaves the driver open
}
