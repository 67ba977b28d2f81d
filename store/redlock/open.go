package redlock

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/turnlock/turnlock/internal/redisroute"
	"github.com/turnlock/turnlock/internal/storeurl"
	"github.com/turnlock/turnlock/store"
	"github.com/turnlock/turnlock/store/redisstore"
)

// DefaultMaxTTL is the longest lease unless [Options] says otherwise.
const DefaultMaxTTL = time.Minute

// Options sets up a [Store]. The zero value is ready to use.
type Options struct {
	// Prefix, followed by "redlock:", starts the name of the hash and of the channels.
	// Empty means "turnlock:".
	Prefix string
	// MaxTTL is the longest lease or minimum hold, and so how long a node must have been up
	// before it counts. Give every client the same. Zero means [DefaultMaxTTL].
	MaxTTL time.Duration
	// AssumeFsync lets a node count as soon as it has started. Set it only if every node runs
	// with appendonly yes and appendfsync always, and is never started without its data.
	AssumeFsync bool
}

// New returns a store on the caller's clients, one for each of at least three servers. It
// never closes them. A majority must answer. Two clients of one server are refused with
// [store.ErrInvalid], and a server that could evict a held lock with [store.ErrUnsafe].
func New(ctx context.Context, clients []*redis.Client, opts Options) (*Store, error) {
	s, err := start(ctx, clients, opts)
	if err != nil {
		return nil, fmt.Errorf("redlock: %w", err)
	}
	return s, nil
}

func start(ctx context.Context, clients []*redis.Client, opts Options) (*Store, error) {
	opts.Prefix, opts.MaxTTL = redisroute.Prefix(opts.Prefix)+"redlock:", cmp.Or(opts.MaxTTL, DefaultMaxTTL)
	switch {
	case len(clients) < 3:
		return nil, storeurl.Invalidf("it takes at least three servers to outlive one, not %d; for a single server use redis://", len(clients))
	case slices.Contains(clients, nil):
		return nil, storeurl.Invalidf("a client is nil")
	case opts.MaxTTL < time.Second || opts.MaxTTL > 24*time.Hour:
		return nil, storeurl.Invalidf("max_ttl is %v; it must be from a second to 24 hours", opts.MaxTTL)
	}
	s := &Store{opts: opts}
	for _, client := range clients {
		n := &node{client: client, opts: opts, work: make(chan struct{}, 1), took: 5 * grace} // connecting takes a while
		if slices.ContainsFunc(s.nodes, func(m *node) bool { return strings.EqualFold(m.String(), n.String()) }) {
			return nil, storeurl.Invalidf("the server %s is named twice", n)
		}
		s.nodes = append(s.nodes, n)
	}
	var life context.Context
	life, s.stop = context.WithCancel(context.Background())
	for _, n := range s.nodes {
		s.serving.Go(func() { n.serve(life) })
	}
	if err := s.probe(ctx); err != nil {
		s.stop()
		return nil, err
	}
	return s, nil
}

// String returns the node's address.
func (n *node) String() string { return n.client.Options().Addr }

// probe takes an empty vote. A node that is set up wrongly is an error even in a minority,
// since the others would hide that the locks can't outlive a failure.
func (s *Store) probe(ctx context.Context) error {
	b := newBallot(s.opts.MaxTTL, true, 0)
	started := time.Now()
	s.broadcast(b)
	t := s.collect(ctx, b, func(*tally) bool {
		for _, n := range s.nodes {
			n.allow(time.Since(started)) // as long as a majority took is usual for the others too
		}
		return false
	})
	for _, a := range t.failures {
		if errors.Is(a.err, store.ErrRefused) || errors.Is(a.err, store.ErrUnsafe) || errors.Is(a.err, store.ErrInvalid) {
			return fmt.Errorf("%s: %w", a.node, a.err)
		}
	}
	if len(t.answers) < t.majority() {
		return storeurl.Unreachable(t.noMajority(0))
	}
	return nil
}

// Close lets the nodes that are answering catch up, and closes the clients if [Open] made them.
func (s *Store) Close() (err error) {
	s.closing.Do(func() {
		ctx, cancel := context.WithTimeout(context.Background(), nodeTimeout/4)
		defer cancel()
		b := newBallot(s.opts.MaxTTL, false, 0)
		s.broadcast(b)
		s.collect(ctx, b, func(*tally) bool { return false })
		s.stop()
		if s.owned { // a caller's own client may ignore cancellation until its socket times out
			for _, n := range s.nodes {
				err = errors.Join(err, n.client.Close())
			}
			s.serving.Wait()
		}
	})
	return err
}

// Open connects to redlock://[USER:PASSWORD@]HOST[:PORT],HOST[:PORT],...[/DB], or to redlocks://
// with TLS. The parameters prefix, max_ttl and assume_fsync set [Options]; the others are
// those of a redis:// URL, and apply to every node. Closing the store closes the connections.
func Open(ctx context.Context, url string) (*Store, error) {
	clients, opts, err := Connect(url)
	if err != nil {
		return nil, fmt.Errorf("redlock: %w", err)
	}
	s, err := New(ctx, clients, opts)
	if err != nil {
		closeAll(clients)
		return nil, err
	}
	s.owned = true
	return s, nil
}

// Connect returns the clients and the options that [Open] would pass to [New] for url. It
// sends nothing yet. The caller must close the clients.
func Connect(url string) (clients []*redis.Client, opts Options, err error) {
	urls, opts, err := parseURL(url)
	for _, url := range urls {
		client, _, err := redisstore.Connect(url)
		if err != nil {
			closeAll(clients)
			return nil, opts, err
		}
		single, _ := client.(*redis.Client) // as the scheme says
		clients = append(clients, single)
	}
	return clients, opts, err
}

func closeAll(clients []*redis.Client) {
	for _, client := range clients {
		_ = client.Close()
	}
}

// parseURL returns a redis:// or rediss:// URL for each node.
func parseURL(text string) (nodes []string, opts Options, err error) {
	u, err := storeurl.ParseServer(text)
	if err != nil {
		return nil, opts, err
	}
	if u.Scheme != "redlock" && u.Scheme != "redlocks" {
		return nil, opts, storeurl.Invalidf("the URL must start with redlock:// or redlocks://")
	}
	u.Scheme = strings.Replace(u.Scheme, "redlock", "redis", 1)
	opts.Prefix = u.Take("prefix")
	if v := strings.ToLower(u.Take("max_ttl")); v != "" {
		if strings.Trim(v, "0123456789.") == "" {
			v += "s"
		}
		if opts.MaxTTL, err = time.ParseDuration(v); err != nil || opts.MaxTTL == 0 {
			return nil, opts, storeurl.Invalidf("max_ttl must be a duration above zero, such as 90s or 5m")
		}
	}
	if opts.AssumeFsync, err = u.TakeBool("assume_fsync", false); err != nil {
		return nil, opts, err
	}
	for _, param := range []string{"assume_no_eviction", "min_replicas", "replica_wait"} {
		if u.Take(param) != "" {
			return nil, opts, storeurl.UnknownParam(param)
		}
	}
	login := u.Login()
	hosts, db := u.Hosts()
	if strings.Count(login, "@") > 1 && len(hosts) == 1 {
		return nil, opts, storeurl.Invalidf("the URL takes one login, before the first host; for servers with different passwords use redlock.New")
	}
	for _, host := range hosts {
		u.Rest = "//" + login + host + "/" + db
		nodes = append(nodes, u.String())
	}
	return nodes, opts, nil
}
