//go:build linux || darwin

package supervise

import (
	"bufio"
	"context"
	"errors"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"
)

// A process supervises one job at a time, so these tests are not parallel.
func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

type lease struct {
	ctx     context.Context
	revoke  context.CancelCauseFunc
	trusted atomic.Pointer[time.Time]
}

func newLease(d time.Duration) *lease {
	l := new(lease)
	l.ctx, l.revoke = context.WithCancelCause(context.Background())
	l.trustFor(d)
	return l
}

func (l *lease) trustFor(d time.Duration) { l.trusted.Store(new(time.Now().Add(d))) }
func (l *lease) Context() context.Context { return l.ctx }
func (l *lease) TrustedUntil() time.Time  { return *l.trusted.Load() }

// running is a shell script under supervision.
type running struct {
	t      *testing.T
	out    *bufio.Scanner
	done   chan struct{}
	result Result
	err    error
}

func start(t *testing.T, l *lease, cmd Command, env ...string) *running {
	r, w, err := os.Pipe()
	require.NoError(t, err)
	require.NoError(t, r.SetReadDeadline(time.Now().Add(30*time.Second)))
	cmd.Stdout = w
	job, err := Prepare(cmd)
	require.NoError(t, err)
	require.NoError(t, w.Close())
	run := &running{t: t, out: bufio.NewScanner(r), done: make(chan struct{})}
	go func() {
		defer close(run.done)
		defer job.Close()
		run.result, run.err = job.Run(l, env...)
	}()
	t.Cleanup(func() {
		l.revoke(nil)
		<-run.done
		r.Close()
	})
	return run
}

func sh(script string) Command { return Command{Args: []string{"sh", "-c", script}} }

func (r *running) line() string {
	require.True(r.t, r.out.Scan(), "the output ended: %v", r.out.Err())
	return r.out.Text()
}

func (r *running) pid() int {
	pid, err := strconv.Atoi(r.line())
	require.NoError(r.t, err)
	return pid
}

func (r *running) wait() Result {
	select {
	case <-r.done:
	case <-time.After(15 * time.Second):
		require.Fail(r.t, "the job did not end")
	}
	require.NoError(r.t, r.err)
	return r.result
}

func requireGone(t *testing.T, pid int) {
	require.ErrorIs(t, syscall.Kill(pid, 0), syscall.ESRCH, "process %d is still there", pid)
}

const stubborn = `sh -c 'trap "" TERM; echo $$; exec sleep 30'`

func TestTheCommandGetsItsArgumentsAndEnvironmentUnchanged(t *testing.T) {
	t.Setenv("VALUE", "inherited")
	big := strings.Repeat("x", 100_000)
	cmd := sh(`printf '%s\n' "$VALUE" "$1" "$2" "${#3}" $#; env | grep -c ^VALUE=; exit 7`)
	cmd.Args = append(cmd.Args, "sh", "", "\xff é", big, big, big, "")
	r := start(t, newLease(time.Hour), cmd, "VALUE=replaced")
	for _, want := range []string{"replaced", "", "\xff é", "100000", "6", "1"} {
		require.Equal(t, want, r.line())
	}
	require.Equal(t, Result{Status: 7}, r.wait())
}

func TestAnExpiringLeaseBringsTermThenKill(t *testing.T) {
	l := newLease(4 * time.Second)
	r := start(t, l, sh(`trap 'echo term; exit' TERM; `+stubborn+` & wait`))
	grandchild := r.pid()
	require.Equal(t, "term", r.line())
	require.ErrorIs(t, r.wait().Stopped, ErrExpiring)
	requireGone(t, grandchild)
}

func TestARenewalMovesTheDeadline(t *testing.T) {
	l := newLease(1500 * time.Millisecond)
	r := start(t, l, sh(`echo started; sleep 1.7`))
	r.line()
	l.trustFor(time.Hour)
	require.Equal(t, Result{}, r.wait())
}

func TestALostLeaseStopsEveryGroupOfTheJob(t *testing.T) {
	l := newLease(time.Hour)
	// With job control, bash gives each background command a group of its own.
	r := start(t, l, Command{Args: []string{"bash", "-c", `set -m; sleep 30 & echo $!; wait`}})
	pid := r.pid()
	revoked := errors.New("revoked")
	l.revoke(revoked)
	require.Equal(t, Result{Status: 128 + 15, Stopped: revoked}, r.wait())
	requireGone(t, pid)
}

func TestASuspendedJobCanStillHandleTerm(t *testing.T) {
	l := newLease(time.Hour)
	r := start(t, l, sh(`trap 'exit 9' TERM; echo $$; while :; do sleep 0.05; done`))
	require.NoError(t, syscall.Kill(-r.pid(), syscall.SIGSTOP))
	l.revoke(nil)
	require.Equal(t, 9, r.wait().Status)
}

func TestNothingStartsOnALeaseThatIsOver(t *testing.T) {
	lost := newLease(time.Hour)
	lost.revoke(nil)
	for _, l := range []*lease{lost, newLease(-time.Second)} {
		r := start(t, l, sh(`echo ran`))
		require.Error(t, r.wait().Stopped)
		require.False(t, r.out.Scan())
	}
}

func TestBackgroundProcessesAreWaitedFor(t *testing.T) {
	lingering := make(chan struct{})
	cmd := sh(`sleep 30 & echo $!; exit 3`)
	cmd.OnLinger = func() { close(lingering) }
	r := start(t, newLease(time.Hour), cmd)
	pid := r.pid()
	select {
	case <-lingering:
	case <-r.done:
		require.Fail(t, "Run returned while part of the job was running")
	}
	require.NoError(t, syscall.Kill(pid, syscall.SIGTERM))
	require.Equal(t, Result{Status: 3}, r.wait())
}

func TestBackgroundProcessesAreStoppedWhenASignalEndsTheCommand(t *testing.T) {
	r := start(t, newLease(time.Hour), sh(`sleep 30 & echo $!; kill -KILL $$`))
	pid := r.pid()
	require.Equal(t, Result{Status: 128 + 9}, r.wait())
	requireGone(t, pid)
}

func TestTheJobDiesWithItsWatchdog(t *testing.T) {
	r := start(t, newLease(time.Hour), sh(`echo $PPID; `+stubborn+` & wait`))
	watchdog, grandchild := r.pid(), r.pid()
	require.NoError(t, syscall.Kill(watchdog, syscall.SIGKILL))
	require.ErrorIs(t, r.wait().Stopped, errWatchdogDied)
	requireGone(t, grandchild)
}

func TestASuspendedWatchdogStillStopsTheJob(t *testing.T) {
	l := newLease(time.Hour)
	r := start(t, l, sh(`echo $PPID; exec sleep 30`))
	require.NoError(t, syscall.Kill(r.pid(), syscall.SIGSTOP))
	l.revoke(nil)
	require.Equal(t, 128+15, r.wait().Status)
}

func TestProgramsAreFoundAsAShellFindsThem(t *testing.T) {
	dir := t.TempDir()
	t.Setenv("PATH", dir)
	require.NoError(t, os.WriteFile(filepath.Join(dir, "text"), nil, 0o644))
	require.NoError(t, os.WriteFile(filepath.Join(dir, "bare"), []byte("exit $1\n"), 0o755))
	require.NoError(t, os.WriteFile(filepath.Join(dir, "broken"), []byte("#!/no/such/shell\n"), 0o755))
	status := func(err error) int {
		start, ok := errors.AsType[*StartError](err)
		require.True(t, ok, "got %v", err)
		return start.Status
	}

	for program, want := range map[string]int{"missing": 127, dir + "/missing": 127, "text": 126, dir + "/text": 126, dir: 126} {
		_, err := Prepare(Command{Args: []string{program}})
		require.Equal(t, want, status(err), program)
	}
	require.Equal(t, 5, start(t, newLease(time.Hour), Command{Args: []string{"bare", "5"}}).wait().Status)
	r := start(t, newLease(time.Hour), Command{Args: []string{"broken"}})
	<-r.done
	require.Equal(t, 127, status(r.err))
}
