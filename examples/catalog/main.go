// Catalog keeps products in Elasticsearch or OpenSearch. Buyers in several processes race for
// 100 units, and exactly 100 are sold. Then several processes index shuffled, repeated events,
// deletes among them, and every product ends as its last event says. The program fails on a breach.
//
//	go run ./examples/catalog -store opensearch+http://localhost:9200
//
// It makes an index of its own, and deletes it.
package main

import (
	"context"
	"crypto/rand"
	"errors"
	"flag"
	"fmt"
	mathrand "math/rand/v2"
	"net/http"
	"os"
	"os/exec"
	"os/signal"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"

	"golang.org/x/sync/errgroup"

	"github.com/turnlock/turnlock"
	"github.com/turnlock/turnlock/esdoc"
)

const (
	processes = 4
	buyers    = 50 // in each process
	units     = 100
	products  = 60
	versions  = 10 // of each product
)

// These tell a child process what to do.
const (
	indexEnv = "TURNLOCK_EXAMPLE_INDEX"
	roleEnv  = "TURNLOCK_EXAMPLE_ROLE"
)

type product struct {
	Price int64 `json:"price"`
	Stock int64 `json:"stock"`
}

func main() {
	url := flag.String("store", "", "the `URL` of a cluster, such as opensearch+http://localhost:9200")
	flag.Parse()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	err := run(ctx, *url)
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func run(ctx context.Context, url string) error {
	if url == "" {
		return errors.New("-store needs the URL of a cluster, such as opensearch+http://localhost:9200")
	}
	conn, err := esdoc.Dial(url)
	if err != nil {
		return err
	}
	defer conn.Close()
	role, name := os.Getenv(roleEnv), os.Getenv(indexEnv)
	if role == "" {
		name = "example-" + strings.ToLower(rand.Text()[:8])
	}
	catalog, err := esdoc.New(conn.Perform, name, esdoc.Config{})
	if err != nil {
		return err
	}
	if role != "" {
		count, err := map[string]func(context.Context, *esdoc.Index) (int64, error){"buyer": buy, "indexer": index}[role](ctx, catalog)
		fmt.Print(count)
		return err
	}
	if _, err := esdoc.Create(ctx, catalog, "kettle", product{Price: 2500, Stock: units}); err != nil {
		return err
	}
	return errors.Join(sale(ctx, catalog, name), feed(ctx, catalog, name), drop(conn, name))
}

// buy returns how many of this process's buyers got a unit.
func buy(ctx context.Context, catalog *esdoc.Index) (int64, error) {
	var sold atomic.Int64
	var crowd errgroup.Group
	for range buyers {
		crowd.Go(func() error {
			_, err := catalog.Take(ctx, "kettle", "stock", 1)
			if errors.Is(err, esdoc.ErrInsufficient) {
				return nil
			} else if err == nil {
				sold.Add(1)
			}
			return err
		})
	}
	err := crowd.Wait()
	return sold.Load(), err
}

// index applies every event, in an order of its own, and returns how many were news.
func index(ctx context.Context, catalog *esdoc.Index) (applied int64, err error) {
	events := history()
	mathrand.Shuffle(len(events), func(i, j int) { events[i], events[j] = events[j], events[i] })
	for batch := range slices.Chunk(events, 25) {
		outcomes, err := esdoc.Apply(ctx, catalog, batch)
		if err != nil {
			return 0, err // a real consumer would have the failed events delivered again
		}
		for _, o := range outcomes {
			if o.Applied {
				applied++
			}
		}
	}
	return applied, nil
}

// history is what the source of the catalog did, in order. A third of it is deletes.
func history() (events []esdoc.Event[product]) {
	for version := range int64(versions) {
		for n := range int64(products) {
			events = append(events, esdoc.Event[product]{
				ID: fmt.Sprint("product/", n), Version: version, Deleted: (n+version)%3 == 0, Doc: product{Price: 100*n + version},
			})
		}
	}
	return events
}

func sale(ctx context.Context, catalog *esdoc.Index, name string) error {
	sold, err := spawn(ctx, name, "buyer")
	if err != nil {
		return err
	}
	kettle, _, err := esdoc.Get[product](ctx, catalog, "kettle")
	if err != nil {
		return err
	}
	fmt.Printf("buyers %d, units %d, sold %d, left %d\n", processes*buyers, units, sold, kettle.Stock)
	if sold != units || kettle.Stock != 0 {
		return errors.New("breach: the sales don't match the stock")
	}
	return nil
}

func feed(ctx context.Context, catalog *esdoc.Index, name string) error {
	applied, err := spawn(ctx, name, "indexer")
	if err != nil {
		return err
	}
	events := history()
	var live, deleted, wrong int
	for _, last := range events[len(events)-products:] {
		switch got, _, err := esdoc.Get[product](ctx, catalog, last.ID); {
		case err != nil && !errors.Is(err, turnlock.ErrNotFound):
			return err
		case last.Deleted && err != nil:
			deleted++
		case !last.Deleted && err == nil && got == last.Doc:
			live++
		default:
			wrong++
		}
	}
	fmt.Printf("events %d, applied %d; products up to date %d, deleted %d, wrong %d\n", processes*len(events), applied, live, deleted, wrong)
	if wrong > 0 {
		return errors.New("breach: some products are not as their last event says")
	}
	return nil
}

// spawn runs several copies of this program in a role, and adds up the numbers that they print.
func spawn(ctx context.Context, name, role string) (int64, error) {
	var total atomic.Int64
	var children errgroup.Group
	for range processes {
		children.Go(func() error {
			child := exec.CommandContext(ctx, os.Args[0], os.Args[1:]...)
			child.Env, child.Stderr = append(os.Environ(), indexEnv+"="+name, roleEnv+"="+role), os.Stderr
			out, err := child.Output()
			if err != nil {
				return fmt.Errorf("a %s: %w", role, err)
			}
			n, err := strconv.ParseInt(string(out), 10, 64)
			total.Add(n)
			return err
		})
	}
	err := children.Wait()
	return total.Load(), err
}

// drop deletes the index, and the one that remembers its deletes.
func drop(conn *esdoc.Conn, name string) error {
	req, err := http.NewRequest(http.MethodDelete, "/"+name+",turnlock-deleted-"+name+"-records?ignore_unavailable=true", nil)
	if err != nil {
		return err
	}
	res, err := conn.Perform(req)
	if err != nil {
		return err
	}
	defer res.Body.Close()
	if res.StatusCode != http.StatusOK {
		return fmt.Errorf("deleting the index %s: %s", name, res.Status)
	}
	return nil
}
