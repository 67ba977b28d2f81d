package turnlock_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"time"

	"github.com/turnlock/turnlock"
	"github.com/turnlock/turnlock/store/memstore"
)

// newClient stands for stores.Open(ctx, "redis://localhost:6379") or the like.
func newClient() *turnlock.Client {
	client, err := turnlock.New(memstore.New(), turnlock.Config{Owner: "worker-1"})
	must(err)
	return client
}

func must(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func ExampleClient_WithLock() {
	client := newClient()
	defer client.Close()

	err := client.WithLock(context.Background(), "invoice/42", func(ctx context.Context, lease *turnlock.Lease) error {
		// Pass ctx to whatever you call: it ends if the lease does.
		fmt.Println("holding", lease.Name(), ctx.Err())
		return nil
	})
	fmt.Println(err)
	// Output:
	// holding invoice/42 <nil>
	// <nil>
}

func ExampleClient_TryLock() {
	ctx, client := context.Background(), newClient()
	defer client.Close()

	lease, err := client.Lock(ctx, "report", turnlock.TTL(time.Minute))
	must(err)
	_, err = client.TryLock(ctx, "report")
	fmt.Println(errors.Is(err, turnlock.ErrBusy), err)
	must(lease.Unlock(ctx))
	// Output: true turnlock: "report" is busy: held by "worker-1"
}

// The system that you write to keeps the highest token that it has seen.
func ExampleLease_Token() {
	ctx, client := context.Background(), newClient()
	defer client.Close()

	var highest int64
	write := func(token int64) string {
		if token < highest {
			return "refused"
		}
		highest = token
		return "written"
	}

	earlier, err := client.Lock(ctx, "ledger")
	must(err)
	must(earlier.Unlock(ctx))
	later, err := client.Lock(ctx, "ledger")
	must(err)
	fmt.Println(write(later.Token()), write(earlier.Token()))
	must(later.Unlock(ctx))
	// Output: written refused
}

func ExampleLease_Downgrade() {
	ctx, client := context.Background(), newClient()
	defer client.Close()

	lease, err := client.Lock(ctx, "catalog")
	must(err)
	must(lease.Downgrade(ctx))
	reader, err := client.RLock(ctx, "catalog")
	must(err)
	fmt.Println(lease.Mode(), reader.Mode())
	must(errors.Join(lease.Unlock(ctx), reader.Unlock(ctx)))
	// Output: read read
}

func ExampleReentrant() {
	client := newClient()
	defer client.Close()

	inner := func(context.Context, *turnlock.Lease) error { return nil }
	must(client.WithLock(context.Background(), "account/7", func(ctx context.Context, _ *turnlock.Lease) error {
		fmt.Println(client.WithLock(ctx, "account/7", inner))
		fmt.Println(client.WithLock(ctx, "account/7", inner, turnlock.Reentrant()))
		return nil
	}))
	// Output:
	// turnlock: "account/7": already held by this context
	// <nil>
}

// A job that starts on several hosts at about the same time runs on only one.
func ExampleMinHold() {
	client := newClient()
	defer client.Close()

	for range 2 {
		err := client.WithLock(context.Background(), "nightly", func(context.Context, *turnlock.Lease) error {
			fmt.Println("ran")
			return nil
		}, turnlock.NoWait(), turnlock.MinHold(time.Minute))
		if errors.Is(err, turnlock.ErrBusy) {
			fmt.Println("skipped")
		}
	}
	// Output:
	// ran
	// skipped
}

func ExampleMaxHold() {
	client := newClient()
	defer client.Close()

	err := client.WithLock(context.Background(), "import", func(ctx context.Context, _ *turnlock.Lease) error {
		<-ctx.Done() // work that overruns
		return nil
	}, turnlock.MaxHold(time.Second))
	fmt.Println(errors.Is(err, turnlock.ErrLost))
	// Output: true
}

func ExampleClient_LockAll() {
	ctx, client := context.Background(), newClient()
	defer client.Close()

	group, err := client.LockAll(ctx, []string{"account/9", "account/7"})
	must(err)
	fmt.Println(group.Lease("account/7").Mode(), group.Lease("account/9").Mode())
	must(group.Unlock(ctx))
	// Output: write write
}

func ExampleClient_Semaphore() {
	ctx, client := context.Background(), newClient()
	defer client.Close()

	exports := client.Semaphore("exports", 3)
	lease, err := exports.Acquire(ctx, 2)
	must(err)
	_, err = exports.TryAcquire(ctx, 2)
	fmt.Println(errors.Is(err, turnlock.ErrBusy))
	must(lease.Unlock(ctx))
	// Output: true
}

func ExampleClient_Lead() {
	client := newClient()
	defer client.Close()

	must(client.Lead(context.Background(), "scheduler", func(ctx context.Context, _ *turnlock.Lease) error {
		for leader, err := range client.Follow(ctx, "scheduler") {
			fmt.Println(leader.Owner, err)
			break
		}
		return nil // resigns
	}, turnlock.Owner("10.0.0.7:8080")))
	// Output: 10.0.0.7:8080 <nil>
}

func ExampleClient_Revoke() {
	ctx, client := context.Background(), newClient()
	defer client.Close()

	lease, err := client.Lock(ctx, "jobs/backup")
	must(err)
	locks, err := client.List(ctx, "jobs/")
	must(err)
	fmt.Println(locks[0].Name, locks[0].Holders[0].Owner)

	_, err = client.Revoke(ctx, "jobs/backup")
	must(err)
	<-lease.Context().Done()
	fmt.Println(lease.Unlock(ctx))
	// Output:
	// jobs/backup worker-1
	// turnlock: lease on "jobs/backup" lost: revoked
}

func ExampleClient_RLock() {
	ctx, client := context.Background(), newClient()
	defer client.Close()

	first, err := client.RLock(ctx, "prices")
	must(err)
	second, err := client.RLock(ctx, "prices")
	must(err)
	state, err := client.Inspect(ctx, "prices")
	must(err)
	_, err = client.TryLock(ctx, "prices")
	fmt.Println(len(state.Holders), "readers; busy for a writer:", errors.Is(err, turnlock.ErrBusy))
	must(errors.Join(first.Unlock(ctx), second.Unlock(ctx)))
	// Output: 2 readers; busy for a writer: true
}

func ExampleOnWait() {
	ctx, client := context.Background(), newClient()
	defer client.Close()

	lease, err := client.Lock(ctx, "migration")
	must(err)
	waiting, giveUp := context.WithCancel(ctx)
	defer giveUp()
	_, err = client.Lock(waiting, "migration", turnlock.OnWait(func(p turnlock.Position) {
		if waiting.Err() == nil {
			fmt.Println("number", p.Place, "behind", p.Holders[0].Owner)
			giveUp()
		}
	}))
	fmt.Println(errors.Is(err, context.Canceled))
	must(lease.Unlock(ctx))
	// Output:
	// number 1 behind worker-1
	// true
}

func ExampleConfig_namespace() {
	ctx, shared := context.Background(), memstore.New()
	for _, namespace := range []string{"shop", "billing", "shop"} {
		client, err := turnlock.New(shared, turnlock.Config{Namespace: namespace})
		must(err)
		_, err = client.TryLock(ctx, "nightly")
		fmt.Println(namespace, "is busy:", errors.Is(err, turnlock.ErrBusy))
		must(client.Close()) // a lock that is still held stays taken until it expires
	}
	// Output:
	// shop is busy: false
	// billing is busy: false
	// shop is busy: true
}

// Package once is built on claims, and is the simpler way to run something once.
func ExampleClient_Claim() {
	ctx, client := context.Background(), newClient()
	defer client.Close()

	for range 2 {
		claim, value, err := client.Claim(ctx, "report/2027", turnlock.Mark{Data: []byte("started"), Retain: time.Hour})
		must(err)
		if claim == nil {
			fmt.Println("found", string(value.Data))
			continue
		}
		fmt.Println("computing")
		must(claim.Finish(ctx, []byte("42"), time.Hour))
	}
	// Output:
	// computing
	// found 42
}
