// Package demo is the scaffolding that the examples on MongoDB share.
package demo

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"time"

	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"
	"go.mongodb.org/mongo-driver/v2/x/mongo/driver/connstring"
)

// These pass the run's name and a child's role to the child.
const (
	runEnv  = "TURNLOCK_EXAMPLE_RUN"
	roleEnv = "TURNLOCK_EXAMPLE_ROLE"
)

// Run is one run of an example, as one of its processes sees it.
type Run struct {
	// Name is random, and starts the name of all that the run creates.
	Name string
	// Role is empty in the first process.
	Role string
	DB   *mongo.Database

	used []*mongo.Collection
}

// Main connects to MongoDB, calls f and exits with status 1 if that fails. The first process
// then drops the collections that it got from [Run.Collection].
func Main(url string, f func(context.Context, *Run) error) {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	err := run(ctx, url, f)
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func run(ctx context.Context, url string, f func(context.Context, *Run) error) error {
	parsed, err := connstring.ParseAndValidate(url)
	if err != nil { // which may quote the password
		return errors.New("-store needs the URL of a MongoDB replica set, such as mongodb://localhost/test")
	}
	client, err := mongo.Connect(options.Client().SetServerSelectionTimeout(5 * time.Second).ApplyURI(url))
	if err != nil {
		return err
	}
	defer func() { _ = client.Disconnect(context.Background()) }()
	if err := client.Ping(ctx, nil); err != nil {
		return err
	}
	r := &Run{
		Name: cmp.Or(os.Getenv(runEnv), "example-"+rand.Text()[:8]), Role: os.Getenv(roleEnv),
		DB: client.Database(cmp.Or(parsed.Database, "test")),
	}
	err = f(ctx, r)
	if r.Role == "" {
		for _, coll := range r.used {
			err = errors.Join(err, coll.Drop(context.Background()))
		}
	}
	return err
}

// Collection returns a collection that belongs to this run.
func (r *Run) Collection(name string) *mongo.Collection {
	coll := r.DB.Collection(r.Name + "-" + name)
	r.used = append(r.used, coll)
	return coll
}

// Child returns the command that starts this program again, with the same flags, in a role.
func (r *Run) Child(ctx context.Context, role string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, os.Args[0], os.Args[1:]...)
	cmd.Env, cmd.Stderr = append(os.Environ(), runEnv+"="+r.Name, roleEnv+"="+role), os.Stderr
	return cmd
}
