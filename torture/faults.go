//go:build unix

package main

import (
	"context"
	"errors"
	"math/rand/v2"
	"syscall"
	"time"

	"github.com/turnlock/turnlock/internal/faultproxy"
	"github.com/turnlock/turnlock/internal/testserver"
)

// A fault is a kind of harm.
type fault struct {
	name string
	// inflict does the harm and heals it.
	inflict func(context.Context, blow) error
	// onServer faults take turns, since the servers can't bear two.
	onServer bool
	// losesData makes the store forget what it has acknowledged.
	losesData bool
	// slow faults are dealt a quarter as often, and never in a short run.
	slow bool
}

// A blow is the seed's choices for one fault.
type blow struct {
	*victim
	judge    *Judge
	workload string
	random   *rand.Rand
}

// errMissed says that a fault found nothing to harm, so it doesn't count.
var errMissed = errors.New("missed")

// length is from a fifth of a lease to a lease and a half.
func (b blow) length() time.Duration {
	return leaseTTL/5 + time.Duration(b.random.Int64N(int64(leaseTTL*13/10)))
}

// caught runs hit in the middle of one of the client's operations.
func (b blow) caught(hit func()) {
	b.judge.catch(worker{b.orders.Client, b.workload}, 2*leaseTTL, hit)
}

var (
	pauseClient = fault{name: "client stopped past its lease", inflict: func(ctx context.Context, b blow) error {
		b.caught(func() { b.signal(syscall.SIGSTOP) })
		sleep(ctx, leaseTTL+b.length())
		b.signal(syscall.SIGCONT)
		return nil
	}}
	killClient = fault{name: "client killed", inflict: func(_ context.Context, b blow) error {
		b.caught(func() {})
		// Often this is just enough for the request to leave.
		time.Sleep(time.Duration(b.random.Int64N(int64(2 * time.Millisecond))))
		b.kill()
		return b.start()
	}}

	processFaults = []fault{pauseClient, killClient}
	networkFaults = []fault{
		linkFault("links cut", (*faultproxy.Proxy).Cut),
		linkFault("links silent", (*faultproxy.Proxy).Swallow),
		linkFault("replies dropped", (*faultproxy.Proxy).DropReplies),
		{name: "connection closed in place of a reply", inflict: closeOnReplies},
		{name: "requests delayed and repeated", inflict: delayRequests},
	}
)

func linkFault(name string, harm func(*faultproxy.Proxy)) fault {
	return fault{name: name, inflict: func(ctx context.Context, b blow) error {
		b.caught(func() {
			for _, p := range b.proxies {
				harm(p)
			}
		})
		sleep(ctx, b.length())
		return b.heal()
	}}
}

// trapsPerLink is how many requests a fault that waits for them takes on each link.
const trapsPerLink = 4

func closeOnReplies(ctx context.Context, b blow) error {
	var traps []<-chan struct{}
	b.caught(func() {
		for _, p := range b.proxies {
			for range trapsPerLink {
				traps = append(traps, p.CloseOnNextReply(marker))
			}
		}
	})
	sleep(ctx, leaseTTL/2)
	return anySprung(traps)
}

// delayRequests keeps requests back until their client has given up and sent them again,
// and then delivers them after all.
func delayRequests(ctx context.Context, b blow) error {
	var traps []<-chan struct{}
	var held []*faultproxy.Held
	b.caught(func() {
		for _, p := range b.proxies {
			for range trapsPerLink {
				h := p.HoldNext(marker)
				held, traps = append(held, h), append(traps, h.Caught)
			}
		}
	})
	sleep(ctx, leaseTTL+b.length())
	for _, i := range b.random.Perm(len(held)) {
		held[i].Release()
	}
	return anySprung(traps)
}

func anySprung(traps []<-chan struct{}) error {
	for _, sprung := range traps {
		select {
		case <-sprung:
			return nil
		default:
		}
	}
	return errMissed
}

// A finder returns the server to harm.
type finder func(context.Context, *rand.Rand) (*testserver.Server, error)

func anyOf(servers ...*testserver.Server) finder {
	return func(_ context.Context, random *rand.Rand) (*testserver.Server, error) {
		return servers[random.IntN(len(servers))], nil
	}
}

// serverFault harms a server while a client is in the middle of an operation, and mends it
// after at least the given time.
func serverFault(name string, find finder, least time.Duration, harm func(*testserver.Server), mend func(context.Context, *testserver.Server) error) fault {
	return fault{name: name, onServer: true, inflict: func(ctx context.Context, b blow) error {
		s, err := find(ctx, b.random)
		if err != nil {
			return err
		}
		b.caught(func() {})
		harm(s)
		sleep(ctx, least+b.length())
		return mend(ctx, s)
	}}
}

func crash(who string, find finder, least time.Duration) fault {
	return serverFault(who+" killed", find, least, (*testserver.Server).Kill,
		func(ctx context.Context, s *testserver.Server) error { return s.Restart(ctx, testserver.KeepData) })
}

func freeze(who string, find finder, least time.Duration) fault {
	return serverFault(who+" stopped", find, least, func(s *testserver.Server) { _ = s.Signal(syscall.SIGSTOP) }, resume)
}

func resume(_ context.Context, s *testserver.Server) error { return s.Signal(syscall.SIGCONT) }

// wipe restarts a server at once, while leases that it granted are still trusted.
func wipe(who string, find finder) fault {
	return fault{name: who + " restarted without its data", onServer: true, inflict: func(ctx context.Context, b blow) error {
		s, err := find(ctx, b.random)
		if err == nil {
			b.caught(func() { err = s.Restart(ctx, testserver.LoseData) })
		}
		return err
	}}
}

// A deck deals every fault once before it deals any again.
type deck struct {
	faults, left []fault
	shuffles     int
}

func (d *deck) deal(random *rand.Rand) fault {
	for {
		if len(d.left) == 0 {
			d.shuffles++
			for _, i := range random.Perm(len(d.faults)) {
				d.left = append(d.left, d.faults[i])
			}
		}
		f := d.left[0]
		if d.left = d.left[1:]; !f.slow || d.shuffles%4 == 3 {
			return f
		}
	}
}
