package redisstore_test

import (
	"context"
	"log"

	"github.com/redis/go-redis/v9"

	"github.com/turnlock/turnlock"
	"github.com/turnlock/turnlock/store/redisstore"
)

func ExampleOpen_sentinel() {
	s, err := redisstore.Open(context.Background(), "redis+sentinel://localhost:26379,localhost:26380/mymaster?min_replicas=1")
	if err != nil {
		log.Fatal(err)
	}
	client, err := turnlock.New(s, turnlock.Config{})
	if err != nil {
		log.Fatal(err)
	}
	defer client.Close()
}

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
