//go:build unix

package redlock_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/turnlock/turnlock"
	"github.com/turnlock/turnlock/internal/faultproxy"
)

// witness checks each grant of one name against those before it.
type witness struct {
	name                string
	mu                  sync.Mutex
	inside              map[*turnlock.Lease]bool // whether it is a writer
	lastWriter, highest int64
	grants              int
}

func (w *witness) enter(t *testing.T, l *turnlock.Lease) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if l.Err() != nil {
		return // it was lost on its way here, so others may rightly have been since
	}
	writer := l.Mode() == turnlock.ModeWrite
	for other, otherWrites := range w.inside {
		if writer || otherWrites {
			assert.Error(t, other.Err(), "token %d was granted while %d held", l.Token(), other.Token())
		}
	}
	assert.Greater(t, l.Token(), w.lastWriter)
	if writer {
		assert.Greater(t, l.Token(), w.highest)
		w.lastWriter = l.Token()
	}
	w.inside[l], w.highest = writer, max(w.highest, l.Token())
	w.grants++
}

func (w *witness) leave(l *turnlock.Lease) (grants int) {
	w.mu.Lock()
	defer w.mu.Unlock()
	delete(w.inside, l)
	return w.grants
}

// Each client has a link of its own to each node, so each sees another majority.
func TestSeededLinkFaultsBreakNeitherExclusionNorTokens(t *testing.T) {
	t.Parallel()
	ns := append(startNodes(t), startNodes(t)[:2]...)
	for seed, size := range []int{3, 3, 4, 5} {
		t.Run(fmt.Sprintf("seed %d, %d nodes", seed, size), func(t *testing.T) {
			ctx, stop := context.WithCancel(bounded(t))
			var workers sync.WaitGroup
			defer workers.Wait()
			defer stop()
			var names [8]witness
			for i := range names {
				names[i].name, names[i].inside = fmt.Sprint(i), map[*turnlock.Lease]bool{}
			}
			var links []*faultproxy.Proxy
			for c := range 4 {
				client, own := ns[:size].linked(t, fmt.Sprintf("%s&prefix=%d", trusting, seed))
				links = append(links, own...)
				for g := range 2 * len(names) {
					random := rand.New(rand.NewPCG(uint64(seed), uint64(1+100*c+g)))
					workers.Go(func() { contend(ctx, t, client, &names[g/2], random) })
				}
			}
			random := rand.New(rand.NewPCG(uint64(seed), 0))
			for range 150 {
				disturb(t, links[random.IntN(len(links))], random)
				time.Sleep(time.Duration(random.IntN(20)) * time.Millisecond) // the length of the fault
			}
			for _, link := range links {
				link.SetDelay(0)
				require.NoError(t, link.Heal())
			}
			for i := range names {
				before := names[i].leave(nil)
				require.Eventually(t, func() bool { return names[i].leave(nil) > before+5 }, patience, look, "progress once all has healed")
			}
		})
	}
}

func disturb(t *testing.T, link *faultproxy.Proxy, random *rand.Rand) {
	require.NoError(t, link.Heal())
	switch random.IntN(12) {
	case 0, 1, 2:
		link.Cut()
	case 3:
		link.CloseOnNextReply("")
	case 4:
		// The request arrives after its caller has moved on.
		held := link.HoldNext("")
		time.AfterFunc(time.Duration(random.IntN(300))*time.Millisecond, held.Release)
		time.AfterFunc(10*time.Millisecond, func() { link.CloseConns("") })
	case 5, 6:
		link.SetDelay(time.Duration(random.IntN(3)) * time.Millisecond)
	}
}

func contend(ctx context.Context, t *testing.T, client *turnlock.Client, w *witness, random *rand.Rand) {
	for ctx.Err() == nil {
		opts := []turnlock.Option{turnlock.TTL(200 * time.Millisecond)}
		if random.IntN(3) == 0 {
			opts = append(opts, turnlock.Shared())
		}
		if random.IntN(4) == 0 {
			opts = append(opts, turnlock.NoWait())
		}
		hold := time.Duration(random.ExpFloat64() * float64(3*time.Millisecond))
		wait, cancel := context.WithTimeout(ctx, time.Duration(random.IntN(300))*time.Millisecond)
		l, err := client.Lock(wait, w.name, opts...)
		cancel()
		if err == nil {
			w.enter(t, l)
			time.Sleep(hold)
			w.leave(l)
			_ = l.Unlock(ctx) // under faults it may be lost or unconfirmed
		}
	}
}
