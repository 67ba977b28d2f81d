//go:build linux || darwin

package main

import (
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/turnlock/turnlock/internal/testserver"
)

// event waits for the next line of `hold --json`.
func (p *process) event(kind string) (e holdEvent) {
	p.t.Helper()
	require.NoError(p.t, json.Unmarshal([]byte(p.stdout.expect(`.*\n`)), &e))
	require.Equal(p.t, kind, e.Event, "%+v", e)
	return e
}

func (p *process) hangUp() *process {
	require.NoError(p.t, p.stdin.Close())
	return p
}

func TestHoldKeepsTheLockUntilItsInputCloses(t *testing.T) {
	h := newHost(t)
	first := h.start("turnlock hold job --json")
	grant := first.event("granted")
	_, err := first.stdin.Write([]byte("input means nothing\n"))
	require.NoError(t, err)
	second := h.start("turnlock hold job")
	h.awaitWaiters(1)
	assert.Equal(t, grant.Token, h.list()[0].Holders[0].Token)
	assert.Empty(t, h.start("turnlock hold -n job").exits(75).stdout.String())
	assert.Empty(t, second.stdout.String())

	first.release()
	second.stdout.expect(`^granted \d+\n`)
	second.release()
	assert.Regexp(t, `^\{"event":"granted","name":"job","token":\d+\}\n$`, first.stdout.String())
	assert.Empty(t, h.list())
}

func TestHoldLeavesTheQueueWhenItsCallerGivesUp(t *testing.T) {
	h := newHost(t)
	h.hold("job")
	closed, signalled := h.start("turnlock hold -E 0 job"), h.start("turnlock hold job")
	h.awaitWaiters(2)
	signalled.signal(syscall.SIGTERM)
	assert.Empty(t, closed.hangUp().exits(75).stdout.String()+signalled.exits(143).stdout.String())
	assert.Empty(t, h.list()[0].Waiters)
}

func TestHoldReleasesWhenItsParentIsKilled(t *testing.T) {
	h := newHost(t)
	parent := h.start(`sh -c 'sh -c "echo pid=\$\$ >&2; exec sleep 20" | turnlock hold --ttl 1h job'`)
	parent.stdout.expect("granted")
	require.NoError(t, syscall.Kill(parent.stderr.pid(), syscall.SIGKILL))
	h.start("turnlock run job -- true").exits(0)
}

func TestHoldReportsAnOutageWhileTheLeaseStillLasts(t *testing.T) {
	h := newHost(t)
	proxy, url := h.proxied()
	holder := h.start(`turnlock hold --json --store "$1" --ttl 6 job`, url)
	grant := holder.event("granted")
	proxy.Swallow()
	loss := holder.event("lost")
	assert.Equal(t, "expiring", loss.Reason)
	assert.Equal(t, grant.Token, loss.Token)
	assert.Positive(t, *loss.TimeLeft)
	holder.exits(76) // though its input stays open
}

func TestHoldPromisesNoTimeOnceTheStoreHasLostTheLock(t *testing.T) {
	h := newHost(t)
	server := testserver.Start(t, testserver.Redis())
	h.use(server.URL)
	holder := h.start("turnlock hold --json job")
	holder.event("granted")
	require.NoError(t, server.Restart(t.Context(), testserver.LoseData))
	assert.Zero(t, *holder.event("lost").TimeLeft)
	holder.exits(76)
}

func TestAfterALossOnlyTheEndOfTheInputReleases(t *testing.T) {
	for reason, cause := range map[string]func(*host, *process){
		"revoked":  func(h *host, _ *process) { h.start("turnlock revoke job").exits(0) },
		"signal":   func(_ *host, p *process) { p.signal(syscall.SIGTERM) },
		"max-hold": func(*host, *process) {},
	} {
		begin := func(t *testing.T) (*host, *process) {
			h := newHost(t)
			holder := h.start(`turnlock hold --json --ttl 1h --max-hold "$1" job`, map[bool]string{true: "0.1", false: "1h"}[reason == "max-hold"])
			holder.event("granted")
			cause(h, holder)
			assert.Equal(t, reason, holder.event("lost").Reason)
			return h, holder
		}
		t.Run(reason+" and closed", func(t *testing.T) {
			h, holder := begin(t)
			holder.hangUp().exits(76)
			assert.Empty(t, h.list())
		})
		if reason == "signal" {
			t.Run(reason+" and left open", func(t *testing.T) {
				h, holder := begin(t)
				holder.exits(76)
				h.start("turnlock run -n job -- true").exits(75)
			})
		}
	}
}

func TestHoldWithoutAReader(t *testing.T) {
	h := newHost(t)
	start := func(ttl string) (*exec.Cmd, *os.File) {
		cmd := exec.CommandContext(t.Context(), filepath.Join(h.dir, "turnlock"), "hold", "--ttl", ttl, "job")
		out, in, err := os.Pipe()
		require.NoError(t, err)
		defer in.Close()
		cmd.Env, cmd.Stdout = h.env, in
		_, err = cmd.StdinPipe()
		require.NoError(t, err)
		require.NoError(t, cmd.Start())
		return cmd, out
	}
	first, out := start("6s")
	_, err := out.Read(make([]byte, 100))
	require.NoError(t, err)
	require.NoError(t, out.Close())
	second, out := start("1h")
	require.NoError(t, out.Close())
	h.awaitWaiters(1) // so the first still holds it

	h.start("turnlock revoke job").exits(0)
	assert.EqualError(t, first.Wait(), "exit status 76", "a loss that it can't print doesn't kill it")
	assert.EqualError(t, second.Wait(), "exit status 74")
	assert.Empty(t, h.list(), "a grant that nobody has heard of is released")
}

func TestCtrlCReleasesAHoldAtATerminal(t *testing.T) {
	h := newHost(t)
	s := h.shell("turnlock hold --ttl 1h job")
	s.expect(`granted \d+`)
	s.press(ctrlC)
	assert.Equal(t, "0", s.status())
	assert.Empty(t, h.list())
}
