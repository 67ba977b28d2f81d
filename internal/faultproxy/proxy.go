// Package faultproxy is a loopback TCP proxy that makes the network between a
// client and a server slow or faulty.
//
// It knows no protocol. A request is what one read from the client returns,
// which for a driver that flushes whole commands is one command or pipeline.
// Empty text matches every request.
package faultproxy

import (
	"bytes"
	"context"
	"fmt"
	"net"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/cenkalti/backoff/v5"

	"github.com/turnlock/turnlock/internal/testserver"
)

// Proxy forwards connections to one server. It is safe for concurrent use.
type Proxy struct {
	// Addr is where clients connect.
	Addr string

	target string
	closed chan struct{}
	wg     sync.WaitGroup

	mu          sync.Mutex
	listener    net.Listener // nil while cut
	links       map[*link]struct{}
	delay       time.Duration
	swallow     bool
	dropReplies bool
	traps       []*trap
}

// A trap is a fault that waits for one request.
type trap struct {
	text    []byte
	fired   chan struct{}
	hold    *Held // if nil, the reply is dropped
	hangsUp bool  // dropping the reply closes the connection
}

// Listen starts a proxy to the server at target. The caller must Close it.
func Listen(target string) (*Proxy, error) {
	port, err := testserver.FreePort()
	if err != nil {
		return nil, err
	}
	p := &Proxy{
		Addr:   fmt.Sprintf("127.0.0.1:%d", port),
		target: target,
		closed: make(chan struct{}),
		links:  map[*link]struct{}{},
	}
	if err := p.Heal(); err != nil {
		return nil, err
	}
	return p, nil
}

// Start is like [Listen], and closes the proxy when the test ends.
func Start(tb testing.TB, target string) *Proxy {
	tb.Helper()
	p, err := Listen(target)
	if err != nil {
		tb.Fatal(err)
	}
	tb.Cleanup(p.Close)
	return p
}

// Close ends the proxy and its connections, and discards held requests.
func (p *Proxy) Close() {
	p.locked(func() {
		select {
		case <-p.closed:
		default:
			close(p.closed)
		}
	})
	p.Cut()
	p.wg.Wait()
}

// SetDelay delays traffic by d in each direction, so a round trip takes 2d
// longer. Order is kept, and data in flight does not hold up what follows.
func (p *Proxy) SetDelay(d time.Duration) { p.locked(func() { p.delay = d }) }

// Cut closes every connection and refuses new ones until Heal.
func (p *Proxy) Cut() {
	p.locked(func() {
		if p.listener != nil {
			_ = p.listener.Close()
			p.listener = nil
		}
	})
	p.CloseConns("")
}

// Swallow discards all traffic until Heal, and leaves connections open.
func (p *Proxy) Swallow() { p.locked(func() { p.swallow = true }) }

// DropReplies passes requests on and discards all replies until Heal.
func (p *Proxy) DropReplies() { p.locked(func() { p.dropReplies = true }) }

// Heal ends Cut, Swallow and DropReplies. It closes the connections that lost
// data to any fault, since TCP never resumes after a gap. The delay, armed
// faults and held requests stay.
func (p *Proxy) Heal() error {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.swallow, p.dropReplies = false, false
	for l := range p.links {
		if l.deaf || l.dumb {
			_ = l.client.Close()
		}
	}
	if p.listener != nil {
		return nil
	}
	// A process that is being started keeps a closed listener open until its exec.
	listen := func() (net.Listener, error) { return net.Listen("tcp", p.Addr) }
	listener, err := backoff.Retry(context.Background(), listen,
		backoff.WithBackOff(backoff.NewConstantBackOff(5*time.Millisecond)), backoff.WithMaxElapsedTime(10*time.Second))
	if err != nil {
		return err
	}
	p.listener = listener
	p.wg.Go(func() { p.accept(listener) })
	return nil
}

// DropNextReply passes on the next request that contains text, and discards
// all that the server sends on that connection from then on, so the client
// times out. The channel is closed once the server has begun to answer.
func (p *Proxy) DropNextReply(text string) <-chan struct{} {
	return p.arm(&trap{text: []byte(text)})
}

// CloseOnNextReply is like DropNextReply, but closes the connection in place
// of the reply, so the client fails at once.
func (p *Proxy) CloseOnNextReply(text string) <-chan struct{} {
	return p.arm(&trap{text: []byte(text), hangsUp: true})
}

// Held is a request that is kept from the server.
type Held struct {
	// Caught is closed once the request is in the proxy.
	Caught <-chan struct{}
	// Answered is closed once the server has begun to answer it.
	Answered <-chan struct{}

	answered chan struct{}
	released chan struct{}
	once     sync.Once
}

// Release delivers the request, even if its client has hung up or been cut off.
func (h *Held) Release() { h.once.Do(func() { close(h.released) }) }

// HoldNext holds back the next request that contains text, and whatever
// follows it on that connection, until it is released.
func (p *Proxy) HoldNext(text string) *Held {
	h := &Held{answered: make(chan struct{}), released: make(chan struct{})}
	h.Answered = h.answered
	h.Caught = p.arm(&trap{text: []byte(text), hold: h})
	return h
}

// CloseConns closes the connections on which the client has sent text, and
// returns their number. It looks at the first MiB of each.
func (p *Proxy) CloseConns(text string) int {
	return p.eachLink(text, func(l *link) { _ = l.client.Close() })
}

// MuteConns is like CloseConns, but leaves the connections open and discards
// what the server sends on them.
func (p *Proxy) MuteConns(text string) int {
	return p.eachLink(text, func(l *link) { l.deaf = true })
}

// Conns counts the connections that CloseConns would close.
func (p *Proxy) Conns(text string) int { return p.eachLink(text, func(*link) {}) }

// NextRequest returns a channel that is closed when the next request that
// contains text reaches the proxy. The request passes unharmed.
func (p *Proxy) NextRequest(text string) <-chan struct{} {
	h := &Held{answered: make(chan struct{}), released: make(chan struct{})}
	h.Release()
	return p.arm(&trap{text: []byte(text), hold: h})
}

func (p *Proxy) eachLink(text string, f func(*link)) (n int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for l := range p.links {
		if !l.hungUp && bytes.Contains(l.history, []byte(text)) {
			f(l)
			n++
		}
	}
	return n
}

func (p *Proxy) arm(t *trap) <-chan struct{} {
	t.fired = make(chan struct{})
	p.locked(func() { p.traps = append(p.traps, t) })
	return t.fired
}

// spring disarms and returns the oldest trap that a request matches, or nil.
// Text may begin in the bytes before the request. The caller holds p.mu.
func (p *Proxy) spring(before, request []byte) *trap {
	for i, t := range p.traps {
		overlap := min(len(before), max(0, len(t.text)-1))
		if bytes.Contains(slices.Concat(before[len(before)-overlap:], request), t.text) {
			p.traps = slices.Delete(p.traps, i, i+1)
			return t
		}
	}
	return nil
}

func (p *Proxy) locked(f func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	f()
}

func (p *Proxy) accept(listener net.Listener) {
	for {
		client, err := listener.Accept()
		if err != nil {
			return
		}
		l := &link{proxy: p, client: client}
		p.locked(func() {
			if p.listener != listener { // cut since Accept returned
				_ = client.Close()
				return
			}
			p.links[l] = struct{}{}
			p.wg.Go(l.serve)
		})
	}
}
