package turnlock

import (
	"cmp"
	"errors"
	"fmt"
	"net/url"
	"os"
	"strings"
	"sync"
	"time"

	"github.com/turnlock/turnlock/internal/engine"
	"github.com/turnlock/turnlock/internal/observe"
	"github.com/turnlock/turnlock/store"
)

// Config sets up a [Client]. The zero value is ready to use.
type Config struct {
	// Namespace keeps this client's names apart from those of other namespaces.
	Namespace string
	// Owner is the default label of holders and waiters. Empty means "host:pid".
	Owner string
	// TTL is the default length of a lease. Zero means [DefaultTTL], or the store's
	// longest lease if that is shorter.
	TTL time.Duration
	// Telemetry gets the metrics, spans and log records of this client, and of package once
	// on it. Nil means none.
	Telemetry *Telemetry
}

// Client takes locks in one store. It is safe for concurrent use, and works best
// shared: it batches its callers' requests and passes locks among them directly.
type Client struct {
	engine    *engine.Engine
	defaults  request
	traits    store.Traits
	namespace string
	watch     *observe.Scope // nil without telemetry
	// A key is the escaped namespace, a separator that escaping never leaves, and the name.
	lockPrefix, valuePrefix string
	close                   func() error
}

// New returns a client on s, such as a store built on your own driver by
// redisstore.New. Closing the client closes s if it is an [io.Closer]; the stores of
// this module then close only a driver that they opened themselves.
func New(s store.Store, cfg Config) (*Client, error) {
	if s == nil {
		return nil, invalid("the store is nil")
	}
	if err := checkText("namespace", cfg.Namespace, MaxName); err != nil {
		return nil, err
	}
	traits := s.Traits()
	traits.MaxLease = cmp.Or(traits.MaxLease, MaxDuration)
	defaults := request{ttl: cmp.Or(cfg.TTL, min(DefaultTTL, traits.MaxLease)), owner: cmp.Or(cfg.Owner, processLabel())}
	if err := defaults.check(traits.MaxLease); err != nil {
		return nil, err
	}
	namespace := url.QueryEscape(cfg.Namespace)
	c := &Client{
		engine: engine.New(s), defaults: defaults, traits: traits, namespace: cfg.Namespace,
		lockPrefix: namespace + ":", valuePrefix: namespace + "=",
	}
	c.close = sync.OnceValue(c.shutDown)
	c.startReporting(cfg.Telemetry)
	return c, nil
}

func processLabel() string {
	host, _ := os.Hostname()
	return fmt.Sprintf("%.50s:%d", strings.ToValidUTF8(host, "?"), os.Getpid())
}

// Close ends all waits with [ErrClosed] and cancels all leases. It doesn't free a lock
// that is still held, since its holder may be at work: that lock expires with its
// lease. So unlock first. Close is safe to repeat.
func (c *Client) Close() error { return c.close() }

// request applies a call's options to the client's defaults.
func (c *Client) request(opts []Option) (request, error) {
	if len(opts) == 0 {
		return c.defaults, nil
	}
	r := c.defaults
	for _, opt := range opts {
		if opt != nil {
			opt(&r)
		}
	}
	return r, r.check(c.traits.MaxLease)
}

// needsOneRecord refuses a feature that a vote among independent nodes can't keep safe.
func (c *Client) needsOneRecord(feature string) error {
	if !c.traits.Quorum {
		return nil
	}
	return fmt.Errorf("turnlock: %w: %w: Redlock has read and write locks only; keep %s in another store",
		ErrInvalid, errors.ErrUnsupported, feature)
}
