package serial_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"time"

	"github.com/redis/go-redis/v9"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/turnlock/turnlock/mongodoc"
	"github.com/turnlock/turnlock/serial"
)

type Card struct {
	Balance int64 `bson:"balance"`
}

// openPayments returns a queue of amounts to pay, whose results are the balances left.
func openPayments(ctx context.Context) *serial.Queue[int64, int64] {
	client, err := mongo.Connect(options.Client().ApplyURI("mongodb://localhost"))
	if err != nil {
		log.Fatal(err)
	}
	cards, err := mongodoc.New(client.Database("test").Collection("cards"), mongodoc.Config{})
	if err != nil {
		log.Fatal(err)
	}
	q, err := serial.New[int64, int64](ctx, redis.NewClient(&redis.Options{Addr: "localhost:6379"}), cards, "payments", serial.Options{})
	if err != nil {
		log.Fatal(err)
	}
	return q
}

func ExampleWork() {
	ctx := context.Background()
	err := serial.Work(ctx, openPayments(ctx), func(_ context.Context, card *Card, amount int64) (int64, error) {
		if card.Balance < amount {
			return 0, serial.Reject("the balance is too low")
		}
		card.Balance -= amount
		return card.Balance, nil
	}, serial.WorkOptions{})
	fmt.Println(err)
}

func ExampleQueue_Do() {
	ctx, cancel := context.WithTimeout(context.Background(), 10*time.Second)
	defer cancel()
	left, err := openPayments(ctx).Do(ctx, "ann", 7)
	if rejection, ok := errors.AsType[*serial.RejectedError](err); ok {
		fmt.Println(rejection.Reason)
	} else {
		fmt.Println(left, err)
	}
}

func ExampleQueue_DeadLetters() {
	ctx := context.Background()
	q := openPayments(ctx)
	for letter, err := range q.DeadLetters(ctx) {
		if err != nil {
			log.Fatal(err)
		}
		fmt.Println(letter.Key, letter.Task, letter.Reason, q.Discard(ctx, letter.ID))
	}
}
