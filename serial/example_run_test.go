package serial_test

import (
	"log"
	"testing"

	"github.com/redis/go-redis/v9"

	"github.com/turnlock/turnlock/internal/exampletest"
	"github.com/turnlock/turnlock/internal/testserver"
	"github.com/turnlock/turnlock/mongodoc"
	"github.com/turnlock/turnlock/serial"
)

// These stand for your client, and for a collection with the cards "ann" and "bo", both empty.
var (
	redisClient *redis.Client
	cards       *mongodoc.Collection
)

func must(err error) {
	if err != nil {
		log.Panic(err)
	}
}

func TestExamplesPrintWhatTheySay(t *testing.T) {
	s := newSiteOn(t, testserver.Start(t, testserver.Redis()), serial.Options{}, "ann", "bo")
	redisClient, cards = s.client(s.redis.Addr), s.docs(s.coll)
	exampletest.Run(t, Example, ExampleQueue_DeadLetters)
}
