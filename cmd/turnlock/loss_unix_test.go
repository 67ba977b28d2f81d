//go:build linux || darwin

package main

import (
	"fmt"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/turnlock/turnlock/internal/faultproxy"
	"github.com/turnlock/turnlock/internal/testserver"
)

// stubborn is a command that reports TERM, and whose child ignores it.
const stubborn = `sh -c 'trap "echo term; exit" TERM; sh -c "trap \"\" TERM; echo pid=\$\$; exec sleep 20" & wait'`

// successor queues for the lock, and fails if process pid is there when it starts.
func (h *host) successor(pid int) *process {
	return h.start(fmt.Sprintf(`turnlock run job -- sh -c '! kill -0 %d'`, pid))
}

// proxied gives the host a Redis server, and returns a second way to reach it.
func (h *host) proxied() (*faultproxy.Proxy, string) {
	server := testserver.Start(h.t, testserver.Redis())
	h.use(server.URL)
	proxy := faultproxy.Start(h.t, server.Addr)
	return proxy, server.URLVia(proxy.Addr)
}

func TestAGrandchildThatIgnoresTermIsGoneBeforeTheNextHolder(t *testing.T) {
	h := newHost(t)
	proxy, url := h.proxied()
	holder := h.start(`turnlock run --store "$1" --ttl 4 job -- `+stubborn, url)
	next := h.successor(holder.stdout.pid())
	proxy.Swallow()
	next.exits(0)
	holder.exits(76).stdout.expect("term")
}

func TestALinkCutForAThirdOfTheLeaseDoesNotStopTheCommand(t *testing.T) {
	const ttl = 6 * time.Second
	h := newHost(t)
	proxy, url := h.proxied()
	holder := h.hold(`--store "$1" --ttl "$2" job`, url, ttl.String())
	// The worst moment: as the first renewal is on its way.
	<-proxy.HoldNext("eval").Caught
	proxy.Cut()
	time.Sleep(ttl / 3)
	require.NoError(t, proxy.Heal())
	select {
	case <-holder.done:
	case <-time.After(ttl / 2):
	}
	holder.release()
}

func TestALeaseGrantedAfterAWaitIsNotTakenForAnExpiringOne(t *testing.T) {
	h := newHost(t)
	holder := h.hold("job")
	waiter := h.start("turnlock run --ttl 1h job -- sleep 0.2")
	h.awaitWaiters(1)
	holder.release()
	waiter.exits(0)
}

func TestTheJobDiesWithAKilledWrapper(t *testing.T) {
	for name, command := range map[string]string{
		"plain":   stubborn,
		"nested":  "turnlock run other -- " + stubborn,
		"at once": `sh -c 'sleep 20 & echo pid=$!; kill -KILL $0; wait' $$`,
	} {
		t.Run(name, func(t *testing.T) {
			h := newHost(t)
			holder := h.start("turnlock run --ttl 3 job -- " + command)
			pid := holder.stdout.pid()
			_ = syscall.Kill(-holder.cmd.Process.Pid, syscall.SIGKILL)
			h.successor(pid).exits(0)
		})
	}
}

func TestTheJobDiesWhenItsWrapperIsSuspendedPastTheLease(t *testing.T) {
	h := newHost(t)
	holder := h.start("turnlock run --ttl 4 job -- " + stubborn)
	pid := holder.stdout.pid()
	holder.signal(syscall.SIGSTOP)
	h.successor(pid).exits(0)
	holder.signal(syscall.SIGCONT)
	holder.exits(76)
}

func TestRevokeStopsTheJobBeforeTheLockPassesOn(t *testing.T) {
	h := newHost(t)
	h.start("turnlock revoke job").exits(0).stderr.expect("nobody holds")
	holder := h.start("turnlock run --ttl 6 job -- " + stubborn)
	next := h.successor(holder.stdout.pid())
	h.start("turnlock revoke job").exits(0).stdout.expect(`revoked job from \S+`)
	next.exits(0)
	holder.exits(76).stdout.expect("term")
	holder.stderr.expect("revoked")
}

func TestTheLockOutlastsAJobThatOverstaysItsMaximumHold(t *testing.T) {
	h := newHost(t)
	holder := h.start("turnlock run --max-hold 1 job -- " + stubborn)
	h.successor(holder.stdout.pid()).exits(0)
	holder.exits(76).stdout.expect("term")
	holder.stderr.expect("maximum hold")
}

func TestBackgroundProcessesKeepTheLock(t *testing.T) {
	h := newHost(t)
	holder := h.start(`turnlock run job -- sh -c 'sleep 20 & echo pid=$!; exit 5'`)
	next := h.successor(holder.stdout.pid())
	holder.stderr.expect("until its background processes end")
	holder.signal(syscall.SIGTERM)
	holder.exits(5)
	next.exits(0)
}
