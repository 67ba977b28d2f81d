// Flashsale is a small HTTP shop with one endpoint or more for each way of updating a document
// safely. It starts three servers, sends them a crowd, and fails if the database then shows
// anything oversold, lost or counted twice. The parts to copy are shop.go, and metrics.go
// for what each server tells Prometheus at /metrics.
//
//	go run ./examples/flashsale -store mongodb://localhost/test -redis redis://localhost
//
// It needs a replica set. Without -redis the locks are in MongoDB too, and there is no queue.
// It makes collections and Redis keys of its own, and removes them.
package main

import (
	"bufio"
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"golang.org/x/sync/errgroup"

	"github.com/turnlock/turnlock"
	"github.com/turnlock/turnlock/examples/internal/demo"
	"github.com/turnlock/turnlock/mongodoc"
	"github.com/turnlock/turnlock/serial"
	"github.com/turnlock/turnlock/store"
	"github.com/turnlock/turnlock/store/mongostore"
	"github.com/turnlock/turnlock/store/redisstore"
)

const servers = 3

var (
	storeURL = flag.String("store", "", "the `URL` of a MongoDB replica set")
	redisURL = flag.String("redis", "", "the `URL` of a Redis server, for the queue and the locks")
)

// data is where a run keeps things.
type data struct {
	products, reservations, coupons, cards, counters, locks *mongo.Collection

	redis *redis.Client // or nil
	keys  redisstore.Options
}

func main() {
	flag.Parse()
	demo.Main(*storeURL, func(ctx context.Context, run *demo.Run) error {
		d := data{
			products: run.Collection("products"), reservations: run.Collection("reservations"), coupons: run.Collection("coupons"),
			cards: run.Collection("cards"), counters: run.Collection("counters"), locks: run.Collection("locks"),
			keys: redisstore.Options{Prefix: run.Name + ":"},
		}
		if *redisURL != "" {
			opts, err := redis.ParseURL(*redisURL)
			if err != nil { // which may quote the password
				return errors.New("-redis needs a URL such as redis://localhost")
			}
			d.redis = redis.NewClient(opts)
			defer d.redis.Close()
		}
		s, err := openShop(ctx, d)
		if err != nil {
			return err
		}
		defer s.locks.Close()
		if run.Role != "" {
			return serve(ctx, s)
		}
		return errors.Join(direct(ctx, run, d, s), d.removeKeys())
	})
}

func openShop(ctx context.Context, d data) (*shop, error) {
	tel, metrics, err := newTelemetry()
	if err != nil {
		return nil, err
	}
	products, err1 := mongodoc.New(d.products, mongodoc.Config{Telemetry: tel})
	coupons, err2 := mongodoc.New(d.coupons, mongodoc.Config{Telemetry: tel})
	cards, err3 := mongodoc.New(d.cards, mongodoc.Config{Telemetry: tel})
	counters, err4 := mongodoc.New(d.counters, mongodoc.Config{Telemetry: tel})
	if err := errors.Join(err1, err2, err3, err4); err != nil {
		return nil, err
	}
	s := &shop{products: products, coupons: coupons, metrics: metrics}
	s.carts, err1 = products.Reservations(ctx, "stock", mongodoc.ReservationOptions{Collection: d.reservations.Name()})
	s.views, err2 = counters.Counter("views", 4)
	var locks store.Store
	if d.redis != nil {
		locks, err3 = redisstore.New(ctx, d.redis, d.keys)
		s.spending, err4 = serial.New[int64, int64](ctx, d.redis, cards, "spending", serial.Options{Redis: d.keys, Telemetry: tel})
	} else {
		locks, err3 = mongostore.New(ctx, d.locks.Database(), mongostore.Options{Collection: d.locks.Name()})
	}
	if err := errors.Join(err1, err2, err3, err4); err != nil {
		return nil, err
	}
	s.locks, err1 = turnlock.New(locks, turnlock.Config{Telemetry: tel})
	return s, err1
}

// serve prints its address, and runs until its standard input ends.
func serve(ctx context.Context, s *shop) error {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return err
	}
	fmt.Println(listener.Addr())
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	go func() {
		_, _ = io.Copy(io.Discard, os.Stdin)
		stop()
	}()
	running, ctx := errgroup.WithContext(ctx)
	if s.spending != nil {
		running.Go(func() error { return serial.Work(ctx, s.spending, charge, serial.WorkOptions{}) })
	}
	server := &http.Server{Handler: s.routes(), ReadHeaderTimeout: 10 * time.Second}
	context.AfterFunc(ctx, func() { _ = server.Close() })
	running.Go(func() error {
		if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
			return err
		}
		return nil
	})
	return running.Wait()
}

func direct(ctx context.Context, run *demo.Run, d data, s *shop) (err error) {
	if err := stockUp(ctx, d); err != nil {
		return err
	}
	c := newCrowd()
	for range servers {
		child := run.Child(ctx, "server")
		in, err1 := child.StdinPipe()
		out, err2 := child.StdoutPipe()
		if err := errors.Join(err1, err2, child.Start()); err != nil {
			return err
		}
		defer func() { err = errors.Join(err, in.Close(), child.Wait()) }()
		addr, failure := bufio.NewReader(out).ReadString('\n')
		if failure != nil {
			return fmt.Errorf("a server didn't start: %w", failure)
		}
		c.servers = append(c.servers, "http://"+strings.TrimSpace(addr))
	}
	if err := c.rush(ctx, s.spending != nil); err != nil {
		return err
	}
	return errors.Join(showMetrics(ctx, c.servers[0]), audit(ctx, d, s, c))
}

func (d data) removeKeys() error {
	if d.redis == nil {
		return nil
	}
	ctx := context.Background()
	keys := d.redis.Scan(ctx, 0, d.keys.Prefix+"*", 1000).Iterator()
	for key := range keys.Vals(ctx) {
		if err := d.redis.Del(ctx, key).Err(); err != nil {
			return err
		}
	}
	return keys.Err()
}
