package storetest

import (
	"context"
	"errors"
	"net/url"
	"slices"
	"sync/atomic"

	"github.com/stretchr/testify/require"

	"github.com/turnlock/turnlock"
	"github.com/turnlock/turnlock/internal/faultproxy"
	"github.com/turnlock/turnlock/store"
)

// ViaHost returns the [Backend.OpenVia] of a store whose URL names its only server.
func ViaHost(open Opener) func(context.Context, string, func(string) string) (store.Store, error) {
	return func(ctx context.Context, text string, via func(string) string) (store.Store, error) {
		u, err := url.Parse(text)
		if err != nil {
			return nil, err
		}
		u.Host = via(u.Host)
		return open(ctx, u.String())
	}
}

// link is the way between one client and its store. See [faultproxy.Proxy] for the faults.
type link interface {
	Cut()
	Swallow()
	DropReplies()
	Heal() error
	DropNextReply(text string) <-chan struct{}
	CloseOnNextReply(text string) <-chan struct{}
}

// linked returns a new client whose link can fail.
func (e *env) linked() (*turnlock.Client, link) {
	if e.backend.OpenVia == nil {
		s := &faultyStore{Store: e.open()}
		return e.clientOn(s, turnlock.Config{}), s
	}
	var proxy *faultproxy.Proxy
	s := e.opened(e.backend.OpenVia(e.ctx, e.url, func(addr string) string {
		proxy = faultproxy.Start(e.t, addr)
		return proxy.Addr
	}))
	return e.clientOn(s, turnlock.Config{}), proxy
}

func (e *env) heal(l link) { require.NoError(e.t, l.Heal()) }

// fault is what becomes of a call.
type fault struct {
	arrives bool // it reaches the store
	silent  bool // its caller waits in vain, instead of failing at once
	// If fired is set, the fault strikes only the next join with this owner or put with this id.
	text  string
	fired chan struct{}
}

// faultyStore stands in for the network of a store that has none. Its clients poll.
type faultyStore struct {
	store.Store
	fault atomic.Pointer[fault]
}

func (s *faultyStore) Cut()         { s.fault.Store(&fault{}) }
func (s *faultyStore) Swallow()     { s.fault.Store(&fault{silent: true}) }
func (s *faultyStore) DropReplies() { s.fault.Store(&fault{arrives: true, silent: true}) }
func (s *faultyStore) Heal() error  { s.fault.Store(nil); return nil }

func (s *faultyStore) DropNextReply(text string) <-chan struct{}    { return s.arm(text, true) }
func (s *faultyStore) CloseOnNextReply(text string) <-chan struct{} { return s.arm(text, false) }

func (s *faultyStore) arm(text string, silent bool) <-chan struct{} {
	f := &fault{arrives: true, silent: silent, text: text, fired: make(chan struct{})}
	s.fault.Store(f)
	return f.fired
}

func (f *fault) strikes(c store.Change) bool {
	return c.Put != nil && c.Put.ID == f.text || slices.ContainsFunc(c.Joins, func(j store.Join) bool { return j.Owner == f.text })
}

func (s *faultyStore) Apply(ctx context.Context, changes []store.Change) ([]store.Result, error) {
	f := s.fault.Load()
	if f == nil || f.fired != nil && (!slices.ContainsFunc(changes, f.strikes) || !s.fault.CompareAndSwap(f, nil)) {
		return s.Store.Apply(ctx, changes)
	}
	if f.arrives {
		_, _ = s.Store.Apply(ctx, changes)
	}
	if f.fired != nil {
		close(f.fired)
	}
	return nil, f.err(ctx)
}

func (s *faultyStore) Read(ctx context.Context, keys []string) ([]store.Result, error) {
	if f := s.fault.Load(); f != nil && f.fired == nil {
		return nil, f.err(ctx)
	}
	return s.Store.Read(ctx, keys)
}

func (f *fault) err(ctx context.Context) error {
	if f.silent {
		<-ctx.Done()
	}
	return errors.New("the link is down")
}

// deafStore is a store whose notifications are all lost, with no sign of trouble.
type deafStore struct{ store.Store }

func (deafStore) Watch(ctx context.Context, _ string, ready func(), _ func(string, store.Snapshot)) error {
	ready()
	<-ctx.Done()
	return ctx.Err()
}
