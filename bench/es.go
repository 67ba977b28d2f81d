package main

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"os"
	"regexp"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/turnlock/turnlock/esdoc"
	"github.com/turnlock/turnlock/internal/baseline"
	"github.com/turnlock/turnlock/internal/esrest"
	"github.com/turnlock/turnlock/internal/testserver"
)

const esRound = 400 * time.Millisecond

// esServer is a cluster whose indices all have the default durability.
type esServer struct{ url, prefix string }

func esRows(ctx context.Context, sc *scope) (rows []row, err error) {
	s := esServer{prefix: "bench-" + strings.ToLower(rand.Text()[:8])}
	if addr := os.Getenv(testserver.OpenSearchVariable); addr != "" {
		s.url = testserver.OpenSearch().URL(addr)
	} else if s.url, err = sc.serve(ctx, testserver.OpenSearch(), 0); err != nil {
		return nil, err
	}
	admin, err := s.connect(sc)
	if err != nil {
		return nil, err
	}
	sc.onClose(func() error {
		return admin.Call(context.Background(), http.MethodDelete, "/*"+s.prefix+"*?expand_wildcards=all", nil, nil)
	})

	update, take := esWay{ours, esUpdate}, esWay{ours, esTake}
	loop, script := esWay{"retry loop", esPeer(seqNoLoop)}, esWay{"script", esPeer(baseline.Scripted)}
	rows = []row{
		s.row("Update, 1 x 64", esWorkload{clients: 1, goroutines: 64}, 10, update, script, loop),
		s.row("Update, 4 x 16", esWorkload{clients: 4, goroutines: 16}, 3, update, script, loop),
		s.row("Update, 16 x 1", esWorkload{clients: 16, goroutines: 1}, 0, update, loop),
		s.row("Update, 1 x 1", esWorkload{clients: 1, goroutines: 1}, 0.9, update, loop),
		s.row("Update, 1 x 64, 100 KB", esWorkload{clients: 1, goroutines: 64, padding: 100_000}, 0, update, script),
		s.row("Update, 1 x 8, 1 MB", esWorkload{clients: 1, goroutines: 8, padding: 1_000_000}, 0, update, script),
		s.row("Update, 1 x 64, a document each", esWorkload{clients: 1, goroutines: 64, apart: true}, 0, update, script, loop),
		s.row("Take, 1 x 64", esWorkload{clients: 1, goroutines: 64}, 0, take, script),
		s.row("Take, 16 x 1", esWorkload{clients: 16, goroutines: 1}, 0, take, script),
		s.row("Take, 1 x 1", esWorkload{clients: 1, goroutines: 1}, 0, take, script),
		s.eventRow(),
	}
	libraries := []library{turnlockOn(s.url + "?index=" + s.prefix + "-locks"), s.lockDocuments()}
	for _, r := range lockRows(libraries, esRound, lockTargets{distinct: 2}) {
		rows = append(rows, row{"Lock, " + r.name, func(ctx context.Context, sc *scope, s settings) ([]result, error) {
			results, err := r.measure(ctx, sc, s)
			for i := range results {
				results[i].name = "Lock, " + results[i].name
			}
			return results, err
		}})
	}
	if os.Getenv(testserver.OpenSearchVariable) == "" {
		err = warmUp(ctx, rows[0], rows[len(rows)-6])
	}
	return rows, err
}

// warmUp gives the server's compiler time to finish, which favours nobody.
func warmUp(ctx context.Context, rows ...row) error {
	var sc scope
	defer sc.close()
	for _, r := range rows {
		if _, err := r.measure(ctx, &sc, settings{contenders: regexp.MustCompile(""), rounds: 3, round: time.Second}); err != nil {
			return err
		}
	}
	return nil
}

// connect returns a client with connections of its own. Peers use it too: it does less for
// each request than either vendor's.
func (s esServer) connect(sc *scope) (esrest.Client, error) {
	conn, err := esdoc.Dial(s.url)
	if err != nil {
		return nil, err
	}
	sc.onClose(conn.Close)
	return conn.Perform, nil
}

func (s esServer) newIndex() string { return s.prefix + "-" + strings.ToLower(rand.Text()[:8]) }

// An esWorkload takes one unit of stock at a time, from one document unless apart is set.
type esWorkload struct {
	clients, goroutines, padding int
	apart                        bool
}

type esProduct struct {
	Stock int64  `json:"stock"`
	Text  string `json:"text"`
}

const esStock = 1 << 40

// An esWay returns one client's function to take a unit.
type esWay struct {
	name string
	on   func(c esrest.Client, index string) (esTakeFunc, error)
}

type esTakeFunc func(ctx context.Context, id string) error

func (s esServer) row(name string, w esWorkload, target float64, ways ...esWay) row {
	r := race{name: name, round: esRound, metrics: []metric{throughput(target)}}
	for _, way := range ways {
		r.contenders = append(r.contenders, contender{way.name, func(ctx context.Context, sc *scope) (roundFunc, error) {
			return s.open(ctx, sc, w, way)
		}})
	}
	return r.row()
}

func (s esServer) open(ctx context.Context, sc *scope, w esWorkload, way esWay) (_ roundFunc, err error) {
	index, takes := s.newIndex(), make([]esTakeFunc, w.clients)
	var c esrest.Client
	for i := range takes {
		if c, err = s.connect(sc); err == nil {
			takes[i], err = way.on(c, index)
		}
		if err != nil {
			return nil, err
		}
	}
	docs := make([]esrest.Ref, 1)
	if w.apart {
		docs = make([]esrest.Ref, w.clients*w.goroutines)
	}
	for i := range docs {
		docs[i].ID = strconv.Itoa(i)
		product := esProduct{esStock, strings.Repeat("some text ", w.padding/10)}
		if err := c.Call(ctx, http.MethodPut, "/"+index+"/_doc/"+docs[i].ID, product, nil); err != nil {
			return nil, err
		}
	}
	var taken atomic.Int64
	return func(ctx context.Context, d time.Duration) (sample, error) {
		result, err := repeat(ctx, d, w.clients*w.goroutines, func(ctx context.Context, worker, _ int) (time.Duration, error) {
			taken.Add(1)
			return 0, takes[worker%w.clients](ctx, docs[worker%len(docs)].ID)
		})
		if err != nil {
			return result, err
		}
		found, err := c.Get(ctx, index, docs...)
		var gone int64
		for _, doc := range found {
			var p esProduct
			err = errors.Join(err, json.Unmarshal(doc.Source, &p))
			gone += esStock - p.Stock
		}
		if err == nil && gone != taken.Load() {
			err = fmt.Errorf("%d units were taken and %d are gone", taken.Load(), gone)
		}
		return result, err
	}, nil
}

func esUpdate(c esrest.Client, index string) (esTakeFunc, error) {
	x, err := esdoc.New(c, index, esdoc.Config{})
	return func(ctx context.Context, id string) error {
		_, _, err := esdoc.Update(ctx, x, id, func(p *esProduct) error { p.Stock--; return nil })
		return err
	}, err
}

func esTake(c esrest.Client, index string) (esTakeFunc, error) {
	x, err := esdoc.New(c, index, esdoc.Config{})
	return func(ctx context.Context, id string) error {
		_, err := x.Take(ctx, id, "stock", 1)
		return err
	}, err
}

// eventRow puts 500 documents at a time. The peer's external versions are forgotten a minute
// after a delete, so it promises less.
func (s esServer) eventRow() row {
	const batch = 500
	with := func(name string, open func(esrest.Client, string) (esApplyFunc, error)) contender {
		return contender{name, func(_ context.Context, sc *scope) (roundFunc, error) {
			c, err := s.connect(sc)
			if err != nil {
				return nil, err
			}
			apply, err := open(c, s.newIndex())
			var version int64
			return func(ctx context.Context, d time.Duration) (sample, error) {
				result, err := repeat(ctx, d, 1, func(ctx context.Context, _, _ int) (time.Duration, error) {
					events := make([]esdoc.Event[esProduct], batch)
					for i := range events {
						version++
						events[i] = esdoc.Event[esProduct]{ID: strconv.FormatInt(version%(4*batch), 10), Version: version, Doc: esProduct{version, "some text"}}
					}
					return 0, apply(ctx, events)
				})
				result.perSecond *= batch
				return result, err
			}, err
		}}
	}
	return race{name: "Events, 500 at a time", round: esRound, metrics: []metric{throughput(0)}, contenders: []contender{
		with(ours, func(c esrest.Client, index string) (esApplyFunc, error) {
			x, err := esdoc.New(c, index, esdoc.Config{})
			return func(ctx context.Context, events []esdoc.Event[esProduct]) error {
				_, err := esdoc.Apply(ctx, x, events)
				return err
			}, err
		}),
		with("external versions", func(c esrest.Client, index string) (esApplyFunc, error) {
			return func(ctx context.Context, events []esdoc.Event[esProduct]) error {
				return externalVersions(ctx, c, index, events)
			}, nil
		}),
	}}.row()
}

type esApplyFunc func(context.Context, []esdoc.Event[esProduct]) error
