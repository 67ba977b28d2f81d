//go:build unix

package storetest

import (
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
)

func (p *process) signal(sig syscall.Signal) {
	p.t.Helper()
	require.NoError(p.t, p.cmd.Process.Signal(sig))
}

func (e leases) PausedWaiterRejoinsAtTheTail(t *testing.T) {
	p, c := e.spawn(1, job{})[0], e.client()
	holder := e.must(c.Lock(e.ctx, "name"))
	p.proceed()
	p.expect("waiting")
	p.signal(syscall.SIGSTOP)
	// Its turn comes and goes, and news of that turn may await it when it wakes.
	e.unlock(holder)
	next := e.must(c.Lock(e.ctx, "name"))
	p.signal(syscall.SIGCONT)
	e.untilQueue(c, "name", 1, 1)
	require.Empty(t, p.lines)
	e.unlock(next)
	require.Greater(t, p.held(), next.Token())
}

func (e leases) PausedHolderKnowsAtOnceThatItLost(t *testing.T) {
	p, c := e.spawn(1, job{TTL: e.backend.Lease})[0], e.client()
	p.proceed()
	token := p.held()
	p.signal(syscall.SIGSTOP)
	next := e.must(c.Lock(e.ctx, "name"))
	require.Greater(t, next.Token(), token)
	p.proceed()
	p.signal(syscall.SIGCONT)
	p.expect("lost")
	p.expect("done")
	require.Equal(t, next.Token(), e.inspect(c, "name").Holders[0].Token)
}
