// Package compare races the ways to sell a unit of stock on the user's own database, and
// recommends one from the figures. It is the logic of `turnlock compare`.
//
// All that it writes has a random name of its own making, and is removed however the run ends.
package compare

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/turnlock/turnlock"
	"github.com/turnlock/turnlock/internal/esrest"
	"github.com/turnlock/turnlock/internal/load"
	"github.com/turnlock/turnlock/internal/storeurl"
)

const (
	// connectTimeout bounds a server's first answer.
	connectTimeout = 10 * time.Second
	// stepTimeout bounds each step that stocks a shop or counts what is in it.
	stepTimeout = time.Minute
	// grace is how long calls under way may go on after an interruption. A write that was
	// abandoned could land after the removal, and create the collection again.
	grace = 2 * time.Second
)

// A run is one comparison.
type run struct {
	Config
	// name is in the name of everything that the run creates.
	name    string
	scratch scratch
	closers closers
	// work is for calls that write. It ends a grace after the run's own context.
	work context.Context
}

// Run races the strategies one after another, until ctx ends. It returns no report unless
// the race was finished, and both a report and an error if only the removal failed.
func Run(ctx context.Context, cfg Config) (_ *Report, err error) {
	if err := cfg.check(); err != nil {
		return nil, err
	}
	if cfg.Progress == nil {
		cfg.Progress = func(Progress) {}
	}
	work, abandon := outlasting(ctx)
	defer abandon()

	r := &run{Config: cfg, name: "turnlock-compare-" + strings.ToLower(rand.Text()[:12]), work: work}
	defer func() {
		if len(r.scratch) > 0 {
			r.Progress(Progress{Step: Removing, Scratch: r.name})
			err = errors.Join(err, r.scratch.remove(context.WithoutCancel(ctx)))
		}
		r.closers.close()
		r.Progress(Progress{Step: Done})
	}()
	return r.race(ctx)
}

func (r *run) race(ctx context.Context) (*Report, error) {
	report := newReport(r.Config)
	shop, err := r.connect(ctx, report)
	if err != nil {
		return nil, err
	}
	strategies, err := choose(shop.strategies(), r.Only)
	if err != nil {
		return nil, err
	}
	var runnable []strategy
	for _, s := range strategies {
		if s.lacks == "" {
			runnable = append(runnable, s)
		} else {
			report.Skipped = append(report.Skipped, Skipped{s.name, s.lacks})
		}
	}

	r.Progress(Progress{Step: Creating, Scratch: r.name})
	if err := r.step(shop.create); err != nil {
		return nil, fmt.Errorf("creating %s: %w", r.name, err)
	}
	for i, s := range runnable {
		t := &trial{run: r, shop: shop, strategy: s, place: Progress{Strategy: s.name, Number: i + 1, Of: len(runnable)}}
		result, err := t.measure(ctx)
		switch {
		case ctx.Err() != nil:
			return nil, context.Cause(ctx)
		case err == nil:
			report.Results = append(report.Results, result)
		case peculiar(err) && (len(report.Results) > 0 || i+1 < len(runnable)):
			report.Skipped = append(report.Skipped, Skipped{s.name, "failed: " + printable(err.Error())})
		default:
			return nil, fmt.Errorf("%s: %w", s.name, err)
		}
	}
	report.conclude()
	return report, nil
}

// peculiar reports whether an error may spare the other strategies: a missing permission, or
// more load than this one can take.
func peculiar(err error) bool {
	return errors.Is(err, turnlock.ErrRefused) || errors.Is(err, turnlock.ErrUnsafe) || errors.Is(err, load.ErrStuck) ||
		esrest.Failure(err).Busy()
}

func (r *run) step(f func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(r.work, stepTimeout)
	defer cancel()
	return f(ctx)
}

// connect reaches the servers, and writes nothing to them.
func (r *run) connect(ctx context.Context, report *Report) (s shop, err error) {
	const stores = "give --store a URL that starts with mongodb://, elasticsearch+https://, opensearch+https:// or redis://"
	ctx, cancel := context.WithTimeout(ctx, connectTimeout)
	defer cancel()
	if strings.TrimSpace(r.Store) == "" {
		return nil, invalid("compare needs the database that holds your data; " + stores)
	}
	u, err := storeurl.Parse(r.Store)
	if err != nil {
		return nil, err
	}
	u.Take("namespace")
	report.Store = printable(u.Public())
	switch product := u.Family(); {
	case product == "mongodb":
		s, err = r.openMongo(ctx, u)
	case product == "elasticsearch" || product == "opensearch":
		s, err = r.openSearch(ctx, u)
	case isRedis(u) && r.Redis != "":
		return nil, invalid("--redis adds to a MongoDB, Elasticsearch or OpenSearch store, and --store is Redis already")
	case isRedis(u):
		s, err = r.openRedisShop(ctx, u)
	case product == "sqlite" || product == "memory" || strings.HasPrefix(product, "redlock"):
		return nil, invalid("a %s store holds only locks, so it has no strategies to compare; "+stores, strings.TrimSuffix(product, "s"))
	default: // the scheme isn't shown: in a mistyped URL it may be a secret
		return nil, invalid(stores)
	}
	if err != nil {
		return nil, err
	}
	report.Server = printable(s.describe())
	return s, nil
}
