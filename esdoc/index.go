package esdoc

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"sync/atomic"
	"time"

	"github.com/cenkalti/backoff/v5"

	"github.com/turnlock/turnlock"
	"github.com/turnlock/turnlock/internal/combine"
	"github.com/turnlock/turnlock/internal/esrest"
	"github.com/turnlock/turnlock/internal/observe"
	"github.com/turnlock/turnlock/internal/outcome"
	"github.com/turnlock/turnlock/internal/storeurl"
)

// Defaults of [Config].
const (
	DefaultField   = "_turnlock"
	DefaultTimeout = 30 * time.Second
)

// Config sets up an [Index]. The zero value is ready to use.
type Config struct {
	// Field is the top-level field that holds this package's bookkeeping. Empty means
	// [DefaultField]. It is best mapped as {"type": "object", "enabled": false}.
	Field string
	// Timeout bounds each request, with its retries while the cluster is busy or away, so
	// that one lost reply doesn't hold up a document for ever. Zero means [DefaultTimeout].
	Timeout time.Duration
	// Telemetry gets the metrics and spans of this index. Nil means none.
	Telemetry *turnlock.Telemetry
}

// Index makes safe updates to the documents of one index. It is safe for concurrent use,
// and works best shared: it combines its callers' writes.
type Index struct {
	client      esrest.Client
	name, field string
	timeout     time.Duration
	watch       *observe.Scope
	updater     combine.Updater[*state]
	events      combine.Queue[*event]
	reads       sharer[esrest.Ref, fetched]
	writes      sharer[esrest.Action, sent]
	// plainReads says that the server doesn't know [keepVectors].
	plainReads atomic.Bool
	// tombstonesReady says that their index has been created or checked.
	tombstonesReady atomic.Bool
}

// New returns a handle on an index, or on an alias of one index, and makes no request.
// perform is the Perform method of Elastic's client or of a [Conn], or the Stream method
// of OpenSearch's client.
func New(perform func(*http.Request) (*http.Response, error), index string, cfg Config) (*Index, error) {
	x := &Index{client: perform, name: index, field: cmp.Or(cfg.Field, DefaultField), timeout: cmp.Or(cfg.Timeout, DefaultTimeout)}
	err := esrest.CheckIndex(index)
	switch {
	case perform == nil:
		err = invalid("the client is nil")
	case x.timeout < 0:
		err = invalid("the timeout is negative")
	case strings.Contains(x.field, ".") || strings.TrimSpace(x.field) != x.field:
		err = invalid("the bookkeeping field %q must be at the top level, with no space around it", x.field)
	}
	if err != nil {
		return nil, fmt.Errorf("esdoc: %w", err)
	}
	x.watch = observe.NewScope(cfg.Telemetry, observe.Labels{System: "elasticsearch", Collection: index}, outcome.By())
	return x, nil
}

// Conn is a small HTTP client, for a program that has neither vendor's.
type Conn struct{ conn *esrest.Conn }

// Dial returns a client for a URL as [github.com/turnlock/turnlock/store/esstore.Open]
// takes it, without the parameter index. It makes no request.
func Dial(url string) (*Conn, error) {
	u, err := storeurl.Parse(url)
	if err != nil {
		return nil, fmt.Errorf("esdoc: %w", err)
	}
	conn, err := esrest.Dial(u)
	if err != nil {
		return nil, fmt.Errorf("esdoc: %w", err)
	}
	return &Conn{conn}, nil
}

// Perform sends a request whose URL is only a path and a query.
func (c *Conn) Perform(req *http.Request) (*http.Response, error) { return c.conn.Perform(req) }

// Close closes the connections.
func (c *Conn) Close() error { return c.conn.Close() }

func invalid(format string, args ...any) error {
	return fmt.Errorf("%w: %s", turnlock.ErrInvalid, fmt.Sprintf(format, args...))
}

// named puts a document's name before an error, if there is one.
func (x *Index) named(id string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("esdoc: %s/%.600q: %w", x.name, id, err)
}

// explain adds the remedy to a strict mapping's refusal of the bookkeeping.
func (x *Index) explain(e *esrest.Error) error {
	if e.Has(esrest.StrictMapping) && strings.Contains(e.Error(), "["+x.field+"]") {
		return fmt.Errorf(`%w; add the bookkeeping field with PUT /%s/_mapping {"properties": {%q: {"type": "object", "enabled": false}}}`,
			e, x.name, x.field)
	}
	return e
}

// persist repeats try, with growing pauses, until it is done or the timeout is over, and
// returns its last error.
func (x *Index) persist(ctx context.Context, try func(context.Context) (done bool, err error)) error {
	ctx, cancel := context.WithTimeout(ctx, x.timeout)
	defer cancel()
	pauses := backoff.ExponentialBackOff{InitialInterval: 2 * time.Millisecond, Multiplier: 2, RandomizationFactor: 0.9, MaxInterval: 500 * time.Millisecond}
	for {
		done, err := try(ctx)
		if done {
			return err
		}
		select {
		case <-time.After(pauses.NextBackOff()):
		case <-ctx.Done():
			return err
		}
	}
}

// failed returns an error of the given kind for a call that gave up. It matches a context's
// error only if that is the caller's, and not a timeout of ours.
func failed(ctx context.Context, kind, last error) error {
	switch ended := ctx.Err(); {
	case ended == nil:
		return fmt.Errorf("%w: %s", kind, last.Error())
	case errors.Is(ended, context.Canceled) && errors.Is(kind, turnlock.ErrUnavailable):
		return combine.Ended(ctx)
	default:
		return fmt.Errorf("%w: %w: %s", kind, combine.Ended(ctx), last.Error())
	}
}
