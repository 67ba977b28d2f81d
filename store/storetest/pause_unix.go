//go:build unix

package storetest

import (
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
)

// pause returns once the process has stopped. Its other threads run on until the one that
// takes the signal is scheduled, which on a busy machine is long enough to be granted a lock.
func (p *process) pause() {
	p.t.Helper()
	require.NoError(p.t, p.cmd.Process.Signal(syscall.SIGSTOP))
	var status syscall.WaitStatus
	_, err := syscall.Wait4(p.cmd.Process.Pid, &status, syscall.WUNTRACED, nil)
	require.NoError(p.t, err)
	require.False(p.t, status.Exited() || status.Signaled(), "the process has ended")
}

func (p *process) resume() {
	p.t.Helper()
	require.NoError(p.t, p.cmd.Process.Signal(syscall.SIGCONT))
}

func (e leases) PausedWaiterRejoinsAtTheTail(t *testing.T) {
	p, c := e.spawn(1, job{})[0], e.client()
	holder := e.must(c.Lock(e.ctx, "name"))
	p.proceed()
	p.expect("waiting")
	p.pause()
	// Its turn comes and goes, and news of that turn may await it when it wakes.
	e.unlock(holder)
	next := e.must(c.Lock(e.ctx, "name"))
	p.resume()
	e.untilQueue(c, "name", 1, 1)
	require.Empty(t, p.lines)
	e.unlock(next)
	require.Greater(t, p.held(), next.Token())
}

func (e leases) PausedHolderKnowsAtOnceThatItLost(t *testing.T) {
	p, c := e.spawn(1, job{TTL: e.backend.Lease})[0], e.client()
	p.proceed()
	token := p.held()
	p.pause()
	next := e.must(c.Lock(e.ctx, "name"))
	require.Greater(t, next.Token(), token)
	p.proceed()
	p.resume()
	p.expect("lost")
	p.expect("done")
	require.Equal(t, next.Token(), e.inspect(c, "name").Holders[0].Token)
}
