package once_test

import (
	"context"
	"errors"
	"fmt"
	"log"

	"github.com/turnlock/turnlock"
	"github.com/turnlock/turnlock/once"
	"github.com/turnlock/turnlock/store/memstore"
)

func exampleClient() *turnlock.Client {
	client, err := turnlock.New(memstore.New(), turnlock.Config{})
	if err != nil {
		log.Fatal(err)
	}
	return client
}

func ExampleDo() {
	ctx, client := context.Background(), exampleClient()
	defer client.Close()

	type Receipt struct{ Cents int }
	charge := func(cents int) {
		result, err := once.Do(ctx, client, once.Scope("charge", "user-7"), "order-42",
			func(context.Context, once.Attempt) (Receipt, error) {
				fmt.Println("charging the card")
				return Receipt{cents}, nil
			}, once.Payload(fmt.Append(nil, cents)))
		fmt.Println(result.Value, result.Replayed, errors.Is(err, once.ErrMismatch))
	}
	charge(500)
	charge(500)
	charge(900)
	// Output:
	// charging the card
	// {500} false false
	// {500} true false
	// {0} false true
}

func ExampleFinal() {
	ctx, client := context.Background(), exampleClient()
	defer client.Close()

	errDeclined := errors.New("card declined")
	for range 2 {
		result, err := once.Do(ctx, client, "charge", "order-42", func(context.Context, once.Attempt) (string, error) {
			return "", once.Final(errDeclined)
		})
		fmt.Println(errors.Is(err, errDeclined), result.Replayed)
	}
	// Output:
	// true false
	// true true
}

func ExampleDoOrRecover() {
	ctx, client := context.Background(), exampleClient()
	defer client.Close()

	bank := map[string]string{} // receipts by the bank's own idempotency key
	charge := func(_ context.Context, a once.Attempt) (string, error) {
		bank[a.Key("bank")] = "receipt 1"
		return "", fmt.Errorf("the bank didn't answer: %w", once.ErrUnknownOutcome)
	}
	lookUp := func(_ context.Context, a once.Attempt) (string, bool, error) {
		receipt, found := bank[a.Key("bank")]
		return receipt, found, nil
	}

	_, err := once.DoOrRecover(ctx, client, "charge", "order-42", charge, lookUp)
	status, _ := once.Inspect(ctx, client, "charge", "order-42")
	fmt.Println(err, "/", status.State)
	result, err := once.DoOrRecover(ctx, client, "charge", "order-42", charge, lookUp)
	fmt.Println(result.Value, err)
	// Output:
	// the bank didn't answer: outcome unknown / abandoned
	// receipt 1 <nil>
}

func ExampleNewRequest() {
	table := map[string][]byte{} // in your database, with the name as its primary key
	for range 2 {
		request, err := once.NewRequest[int]("transfer", "key-1", []byte("5 from a to b"))
		if err != nil {
			log.Fatal(err)
		}
		var result once.Result[int]
		if record, found := table[request.Name()]; found {
			result, err = request.Replay(record)
		} else {
			balance := 95 // the effect, in the transaction that inserts the record
			table[request.Name()], result = request.Record(balance, nil)
		}
		fmt.Println(result.Value, result.Replayed, err)
	}
	// Output:
	// 95 false <nil>
	// 95 true <nil>
}

func ExampleRerun() {
	ctx, client := context.Background(), exampleClient()
	defer client.Close()

	send := func(_ context.Context, a once.Attempt) (string, error) {
		if a.Number == 1 {
			return "", once.ErrUnknownOutcome // as after a timeout
		}
		return fmt.Sprint("sent in attempt ", a.Number), nil
	}
	_, _ = once.Do(ctx, client, "mail", "order-42", send)
	_, err := once.Do(ctx, client, "mail", "order-42", send)
	fmt.Println("abandoned:", errors.As(err, new(*once.AbandonedError)))
	result, err := once.Do(ctx, client, "mail", "order-42", send, once.Rerun())
	fmt.Println(result.Value, err)
	// Output:
	// abandoned: true
	// sent in attempt 2 <nil>
}

func ExampleForget() {
	ctx, client := context.Background(), exampleClient()
	defer client.Close()

	for range 2 {
		result, err := once.Do(ctx, client, "import", "january", func(context.Context, once.Attempt) (int, error) { return 31, nil })
		fmt.Println(result.Value, result.Replayed, err)
		if err := once.Forget(ctx, client, "import", "january"); err != nil {
			fmt.Println(err)
		}
	}
	// Output:
	// 31 false <nil>
	// 31 false <nil>
}
