package serial_test

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/turnlock/turnlock/serial"
)

type Card struct {
	Balance int64 `bson:"balance"`
}

// A task is an amount to add to a card, and its result is the new balance.
func Example() {
	ctx, stop := context.WithCancel(context.Background())
	q, err := serial.New[int64, int64](ctx, redisClient, cards, "payments", serial.Options{})
	must(err)

	var worker sync.WaitGroup // in this process or in others
	worker.Go(func() {
		must(serial.Work(ctx, q, func(_ context.Context, card *Card, amount int64) (int64, error) {
			if card.Balance+amount < 0 {
				return 0, serial.Reject("the balance is too low")
			}
			card.Balance += amount
			return card.Balance, nil
		}, serial.WorkOptions{}))
	})
	defer worker.Wait()
	defer stop()

	must(q.Submit(ctx, "ann", 10))    // returns once Redis has it
	fmt.Println(q.Do(ctx, "ann", -7)) // returns once it is applied
	_, err = q.Do(ctx, "ann", -7)
	if rejection, ok := errors.AsType[*serial.RejectedError](err); ok {
		fmt.Println(rejection.Reason)
	}
	// Prints:
	// 3 <nil>
	// the balance is too low
}

func ExampleQueue_DeadLetters() {
	ctx, stop := context.WithCancel(context.Background())
	q, err := serial.New[int64, int64](ctx, redisClient, cards, "refunds", serial.Options{})
	must(err)

	var worker sync.WaitGroup
	worker.Go(func() {
		must(serial.Work(ctx, q, func(context.Context, *Card, int64) (int64, error) {
			return 0, errors.New("a bug")
		}, serial.WorkOptions{Attempts: 1, Logger: quiet}))
	})
	defer worker.Wait()
	defer stop()

	_, err = q.Do(ctx, "bo", 7)
	fmt.Println(errors.Is(err, serial.ErrFailed))
	for letter, err := range q.DeadLetters(ctx) {
		must(err)
		fmt.Println(letter.Task, letter.Reason)
		must(q.Discard(ctx, letter.ID)) // or Requeue, once the bug is mended
	}
	// Prints:
	// true
	// 7 a bug
}
