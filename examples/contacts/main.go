// Contacts shows locks inside documents. Each contact has an array of category ids. Processes
// add categories to contacts while another deletes the categories; an adder outsleeps its
// lease, and a deleter dies halfway. The program fails if a contact then points to a deleted
// category. The part to copy is book.go.
//
//	go run ./examples/contacts -store mongodb://localhost/test
//
// It needs a replica set. It makes collections of its own, and drops them.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"golang.org/x/sync/errgroup"

	"github.com/turnlock/turnlock"
	"github.com/turnlock/turnlock/examples/internal/demo"
)

const (
	contacts = 40
	// The categories below this one get deleted, in order, once they have enough contacts.
	lastCategory = 3
	enough       = 10
	lease        = 2 * time.Second
)

var (
	storeURL  = flag.String("store", "", "the `URL` of a MongoDB replica set")
	unguarded = flag.Bool("unguarded", false, "let the sleeper rely on its lock alone, to see the breach")
)

func main() {
	flag.Parse()
	demo.Main(*storeURL, func(ctx context.Context, run *demo.Run) error {
		b, err := openBook(ctx, run.Collection("categories"), run.Collection("contacts"), turnlock.Config{TTL: lease})
		if err != nil {
			return err
		}
		defer b.locks.Close()
		if run.Role == "" {
			return direct(ctx, run, b)
		}
		return map[string]func(context.Context, *book) error{
			"adder": adder, "sleeper": sleeper, "dying deleter": dyingDeleter, "deleter": deleter,
		}[run.Role](ctx, b)
	})
}

func direct(ctx context.Context, run *demo.Run, b *book) error {
	index := mongo.IndexModel{Keys: bson.M{"categories": 1}}
	_, err := b.contacts.Indexes().CreateOne(ctx, index)
	if err = errors.Join(err, fill(ctx, b.contacts, contacts), fill(ctx, b.categories, lastCategory+1)); err != nil {
		return err
	}
	processes, running := errgroup.WithContext(ctx)
	for _, roles := range [][]string{{"adder"}, {"adder"}, {"adder"}, {"sleeper"}, {"dying deleter", "deleter"}} {
		processes.Go(func() error {
			for _, role := range roles {
				child := run.Child(running, role)
				child.Stdout = os.Stdout
				if err := child.Run(); err != nil {
					return fmt.Errorf("the %s: %w", role, err)
				}
			}
			return nil
		})
	}
	if err := processes.Wait(); err != nil {
		return err
	}
	return check(ctx, b)
}

func fill(ctx context.Context, coll *mongo.Collection, n int) error {
	var docs []bson.M
	for id := range n {
		docs = append(docs, bson.M{"_id": id})
	}
	_, err := coll.InsertMany(ctx, docs)
	return err
}

func check(ctx context.Context, b *book) error {
	var alive []int
	if err := b.categories.Distinct(ctx, "_id", bson.M{}).Decode(&alive); err != nil {
		return err
	}
	dangling, err1 := b.contacts.CountDocuments(ctx, bson.M{"categories": bson.M{"$elemMatch": bson.M{"$nin": alive}}})
	kept, err2 := b.contacts.CountDocuments(ctx, bson.M{"categories": lastCategory})
	switch err := errors.Join(err1, err2); {
	case err != nil:
		return err
	case dangling > 0:
		return fmt.Errorf("BREACH: %d contacts point to a deleted category", dangling)
	case len(alive) != 1 || kept != contacts:
		return fmt.Errorf("BREACH: the categories %v are left, and the last has %d of %d contacts", alive, kept, contacts)
	}
	fmt.Printf("ok: %d categories deleted, and no contact points to one\n", lastCategory)
	return nil
}

// adder adds each category to contacts until it is gone, and the last one to all of them.
func adder(ctx context.Context, b *book) error {
	for category := range lastCategory {
		for {
			err := again(func() error { return b.add(ctx, rand.N(contacts), category) })
			if errors.Is(err, turnlock.ErrNotFound) {
				break
			} else if err != nil {
				return err
			}
		}
	}
	for contact := range contacts {
		if err := again(func() error { return b.add(ctx, contact, lastCategory) }); err != nil {
			return err
		}
	}
	return nil
}

// again repeats an operation whose lease lapsed, as can happen on a busy machine.
func again(operation func() error) error {
	for {
		if err := operation(); !errors.Is(err, turnlock.ErrLost) {
			return err
		}
	}
}

// sleeper takes a read lock, and writes only when the category has been deleted. The maximum
// hold stops its renewals, as a pause of the process would.
func sleeper(ctx context.Context, b *book) error {
	const contact, category = 0, 0
	held, err := b.locks.RLock(ctx, category, turnlock.MaxHold(lease/2))
	if err != nil {
		return err
	}
	if _, err := b.categories.UpdateByID(ctx, category, bson.M{"$set": bson.M{"sleeper": true}}); err != nil {
		return err
	}
	if err := await(ctx, b.categories, bson.M{"_id": category}, func(n int64) bool { return n == 0 }); err != nil {
		return err
	}
	if *unguarded {
		_, err = b.safeContacts.AddToSet(ctx, contact, "categories", category)
	} else if err = b.addUnder(ctx, held, contact, category); errors.Is(err, turnlock.ErrLost) {
		fmt.Println("the sleeper woke up and was refused")
		return nil
	}
	return err
}

// dyingDeleter ends its process after the first batch, with the write lock held.
func dyingDeleter(ctx context.Context, b *book) error {
	if err := errors.Join(awaitMembers(ctx, b, 0), await(ctx, b.categories, bson.M{"sleeper": true}, func(n int64) bool { return n > 0 })); err != nil {
		return err
	}
	return again(func() error {
		held, err := b.locks.Lock(ctx, 0)
		if err != nil {
			return err
		}
		if _, err := b.pullSome(ctx, held, 0); err != nil {
			return err
		}
		fmt.Println("a deleter died halfway")
		os.Exit(0)
		return nil
	})
}

func deleter(ctx context.Context, b *book) error {
	for category := range lastCategory {
		err := awaitMembers(ctx, b, category)
		if err == nil {
			err = again(func() error { return b.remove(ctx, category) })
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func awaitMembers(ctx context.Context, b *book, category int) error {
	return await(ctx, b.contacts, bson.M{"categories": category}, func(n int64) bool { return n >= enough })
}

// await counts documents until there are as many as wanted. Its reads ignore the locks.
func await(ctx context.Context, coll *mongo.Collection, filter bson.M, wanted func(int64) bool) error {
	for {
		if n, err := coll.CountDocuments(ctx, filter); err != nil || wanted(n) {
			return err
		}
		time.Sleep(20 * time.Millisecond)
	}
}
