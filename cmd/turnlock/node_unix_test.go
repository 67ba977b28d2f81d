//go:build linux || darwin

package main

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/turnlock/turnlock/internal/testserver"
)

// nodeHost is a host with Node.js, and with examples/node under the name "example".
func nodeHost(t *testing.T) *host {
	if _, err := exec.LookPath("node"); err != nil {
		testserver.Require(t, fmt.Errorf("%w: no node on PATH (conda-forge package nodejs)", testserver.ErrNotInstalled))
	}
	h := newHost(t)
	example, err := filepath.Abs("../../examples/node")
	require.NoError(t, err)
	require.NoError(t, os.Symlink(example, filepath.Join(h.dir, "example")))
	return h
}

// node runs a script that has withLock, and prints the code or name of what it throws.
func (h *host) node(script string) *process {
	return h.start(`node --input-type=module -e "$1"`, `
		import { withLock } from './example/turnlock.mjs';
		import { once } from 'node:events';
		try { `+script+` } catch (e) { console.log('threw', e.name === 'LockError' ? e.code : e.name, e.message); }`)
}

const untilAborted = `await withLock('job', async ({ signal }) => { console.log('working'); await once(signal, 'abort'); }, { flags: ['--ttl', '1h'] });`

func TestNodeSellsEachItemOnce(t *testing.T) {
	h := nodeHost(t)
	require.NoError(t, os.WriteFile(filepath.Join(h.dir, "stock.txt"), []byte("3\n"), 0o600))
	var buyers []*process
	for range 5 {
		buyers = append(buyers, h.start("node example/sell.mjs stock.txt"))
	}
	var outcomes []string
	for _, p := range buyers {
		outcome, _, _ := strings.Cut(strings.TrimSpace(p.exits(0).stdout.String()), " with token ")
		outcomes = append(outcomes, outcome)
	}
	assert.ElementsMatch(t, []string{"sold item 3", "sold item 2", "sold item 1", "sold out", "sold out"}, outcomes)
}

func TestNodeHearsOfARevocation(t *testing.T) {
	h := nodeHost(t)
	p := h.node(untilAborted)
	p.stdout.expect("working")
	h.start("turnlock revoke job").exits(0)
	p.exits(0).stdout.expect("threw LOST .*revoked")
	assert.Empty(t, h.list())
}

func TestNodeTakesTheDeathOfHoldForALoss(t *testing.T) {
	h := nodeHost(t)
	p := h.node(untilAborted)
	p.stdout.expect("working")
	owner := h.list()[0].Holders[0].Owner
	pid, err := strconv.Atoi(owner[strings.LastIndexByte(owner, ':')+1:])
	require.NoError(t, err)
	require.NoError(t, syscall.Kill(pid, syscall.SIGKILL))
	p.exits(0).stdout.expect("threw LOST")
}

func TestAKilledNodeFreesItsLock(t *testing.T) {
	h := nodeHost(t)
	p := h.node(untilAborted)
	p.stdout.expect("working")
	p.signal(syscall.SIGKILL)
	h.start("turnlock run job -- true").exits(0)
}

func TestNodeTellsFailuresApart(t *testing.T) {
	h := nodeHost(t)
	h.hold("taken")
	p := h.node(`
		const attempt = (...args) => withLock(...args).then(console.log, (e) => console.log(e.name === 'LockError' ? e.code : e.name));
		await attempt('-free', () => 'result');
		await attempt('-free', () => { throw new RangeError(); });
		await attempt('taken', () => 'ran', { flags: ['-n'] });
		await attempt('taken', () => 'ran', { signal: AbortSignal.timeout(300) });
		await attempt('taken', () => 'ran', { flags: ['--ttl', 'soon'] });
		await attempt('taken', () => 'ran', { flags: ['--store', 'sqlite:turnlock/locks.db'] });
		process.env.PATH = 'nowhere';
		await attempt('taken', () => 'ran');`)
	assert.Equal(t, "result RangeError BUSY TimeoutError USAGE UNAVAILABLE FAILED", strings.Join(strings.Fields(p.exits(0).stdout.String()), " "))
	locks := h.list()
	require.Len(t, locks, 1)
	assert.Empty(t, locks[0].Waiters)
}
