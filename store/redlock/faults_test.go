//go:build unix

package redlock_test

import (
	"context"
	"fmt"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/turnlock/turnlock"
	"github.com/turnlock/turnlock/internal/faultproxy"
	"github.com/turnlock/turnlock/internal/testserver"
)

// patience bounds a wait for a state of the servers, which send no signal.
const patience, look = 30 * time.Second, 20 * time.Millisecond

// linked returns a client with a faulty link to each node.
func (ns nodes) linked(t *testing.T, params string) (*turnlock.Client, []*faultproxy.Proxy) {
	var links []*faultproxy.Proxy
	var addrs []string
	for _, n := range ns {
		links = append(links, faultproxy.Start(t, n.Addr))
		addrs = append(addrs, links[len(links)-1].Addr)
	}
	return clientAt(t, "redlock://"+strings.Join(addrs, ",")+"?"+params), links
}

// has reports whether a node has a record for the name.
func has(t *testing.T, n *testserver.Server, name string) func() bool {
	client := connect(t, n.Addr)
	return func() bool { return client.HExists(t.Context(), "turnlock:redlock:records", "k:"+name).Val() }
}

func TestLocksWorkWithAMinorityDeadOrHung(t *testing.T) {
	t.Parallel()
	for name, fail := range map[string]func(*testserver.Server){
		"dead": (*testserver.Server).Kill,
		"hung": func(n *testserver.Server) { require.NoError(t, n.Signal(syscall.SIGSTOP)) },
	} {
		t.Run(name, func(t *testing.T) {
			ctx, ns := bounded(t), startNodes(t)
			a := ns.client(t, trusting)
			held, err := a.Lock(ctx, "held", turnlock.TTL(3*time.Second))
			require.NoError(t, err)
			fail(ns[0])
			b := ns.client(t, trusting)

			// If each call waited for the failed node, the context would end long before these do.
			var last int64
			for i := range 300 {
				require.NoError(t, []*turnlock.Client{a, b}[i%2].WithLock(ctx, "turns", func(_ context.Context, l *turnlock.Lease) error {
					require.Greater(t, l.Token(), last)
					last = l.Token()
					return nil
				}))
			}
			first := held.TrustedUntil()
			require.Eventually(t, func() bool { return time.Now().After(first) }, patience, look)
			require.NoError(t, held.Err())
			_, err = b.TryRLock(ctx, "held")
			require.ErrorIs(t, err, turnlock.ErrBusy)
			states, err := b.List(ctx, "h")
			require.NoError(t, err)
			require.Len(t, states, 1)

			ns[1].Kill()
			<-held.Context().Done()
			require.ErrorIs(t, held.Err(), turnlock.ErrLost)
			brief, cancel := context.WithTimeout(ctx, time.Second)
			defer cancel()
			_, err = b.TryLock(brief, "held")
			require.ErrorIs(t, err, turnlock.ErrUnavailable)
		})
	}
}

func TestALongHoldSurvivesNodesRestartingInTurn(t *testing.T) {
	t.Parallel()
	ctx, ns := bounded(t), startNodes(t)
	holder, rival := ns.client(t, "max_ttl=3"), ns.client(t, "max_ttl=3")
	held, err := holder.Lock(ctx, "job", turnlock.Owner("holder"))
	require.NoError(t, err)
	for _, n := range ns {
		require.NoError(t, n.Restart(ctx, testserver.LoseData))
		info := connect(t, n.Addr)
		require.Eventually(t, func() bool {
			uptime, _ := strconv.Atoi(info.InfoMap(ctx, "server").Item("Server", "uptime_in_seconds"))
			return uptime >= 4
		}, patience, look)
		_, err = rival.TryLock(ctx, "job")
		require.EqualError(t, err, `turnlock: "job" is busy: held by "holder"`)
	}
	require.NoError(t, held.Unlock(ctx))
	next, err := rival.Lock(ctx, "job")
	require.NoError(t, err)
	require.Greater(t, next.Token(), held.Token())
}

// The holder has the first two nodes. The second forgets, and with the third would be a majority.
func TestARestartedNodeDoesNotCountUntilOldLeasesHaveEnded(t *testing.T) {
	t.Parallel()
	for name, rivalTTL := range map[string]string{"the same max_ttl": "4s", "a rival with a lower max_ttl": "1s"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			ctx, ns := bounded(t), startNodes(t)
			holder, links := ns.linked(t, "max_ttl=4s")
			require.NoError(t, holder.WithLock(ctx, "until the nodes count", func(context.Context, *turnlock.Lease) error { return nil }))
			links[2].Cut()
			held, err := holder.Lock(ctx, "job")
			require.NoError(t, err)
			links[1].Cut()
			ns[0].Kill()
			require.NoError(t, ns[1].Restart(ctx, testserver.LoseData))

			rival := ns.client(t, "max_ttl="+rivalTTL)
			_, err = rival.TryLock(ctx, "job")
			require.ErrorIs(t, err, turnlock.ErrUnavailable)
			require.ErrorContains(t, err, ns[1].Addr+" has just started")
			next, err := rival.Lock(ctx, "job")
			require.NoError(t, err)
			require.ErrorIs(t, held.Err(), turnlock.ErrLost)
			require.Greater(t, next.Token(), held.Token())
		})
	}
}

func TestANodeThatMissedAReleaseGetsItLater(t *testing.T) {
	t.Parallel()
	ctx, ns := bounded(t), startNodes(t)
	client, links := ns.linked(t, trusting+"&max_ttl=1h")
	held, err := client.Lock(ctx, "job", turnlock.TTL(time.Hour))
	require.NoError(t, err)
	require.Eventually(t, func() bool { return time.Until(held.TrustedUntil()) > time.Minute }, patience, look)
	require.NoError(t, held.Downgrade(ctx))
	voted := has(t, ns[0], "job")
	require.Eventually(t, voted, patience, look)
	links[0].Cut()
	require.NoError(t, held.Unlock(ctx))
	require.True(t, voted())
	require.NoError(t, links[0].Heal())
	require.Eventually(t, func() bool { return !voted() }, patience, look)
}

// One node's counter is a day ahead, as after a grant by a client that saw a fast clock.
func TestTokensRiseWhenTheClocksDisagree(t *testing.T) {
	t.Parallel()
	ctx, ns := bounded(t), startNodes(t)
	ahead := time.Now().Add(24 * time.Hour).UnixMicro()
	lockOnce := func() int64 {
		l, err := ns.client(t, trusting).TryLock(ctx, "job")
		require.NoError(t, err)
		require.NoError(t, l.Unlock(ctx))
		return l.Token()
	}
	lockOnce()
	ns[2].Kill()
	const raise = `for _, field in ipairs(redis.call('HKEYS', KEYS[1])) do
		if field:sub(1, 1) == 't' then redis.call('HSET', KEYS[1], field, struct.pack('<d', tonumber(ARGV[1]))) end
	end return 1`
	require.NoError(t, connect(t, ns[0].Addr).Eval(ctx, raise, []string{"turnlock:redlock:records"}, fmt.Sprint(ahead)).Err())
	first := lockOnce()
	require.Greater(t, first, ahead)
	require.Greater(t, lockOnce(), first)
}
