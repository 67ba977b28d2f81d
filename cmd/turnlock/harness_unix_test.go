//go:build linux || darwin

package main

import (
	"bytes"
	"encoding/json"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/turnlock/turnlock/internal/testserver"
)

// patience bounds every wait. Only a failing test reaches it.
const patience = 25 * time.Second

// Under the name "turnlock", the test binary is the command.
func TestMain(m *testing.M) {
	if filepath.Base(os.Args[0]) == "turnlock" {
		homeDir = os.Getwd
		main()
	}
	testserver.Main(m)
}

// A host is a directory with turnlock on its PATH and a store of its own.
type host struct {
	t   *testing.T
	dir string
	env []string
}

func newHost(t *testing.T) *host {
	t.Parallel()
	dir := t.TempDir()
	self, err := os.Executable()
	require.NoError(t, err)
	require.NoError(t, os.Symlink(self, filepath.Join(dir, "turnlock")))
	return &host{t, dir, []string{
		"PATH=" + dir + ":" + os.Getenv("PATH"),
		"TURNLOCK_STORE=sqlite:" + filepath.Join(dir, "locks.db"),
		"GORACE=atexit_sleep_ms=0 halt_on_error=1",
		"GOCOVERDIR=" + dir,
	}}
}

func (h *host) use(store string) { h.env = append(h.env, "TURNLOCK_STORE="+store) }

// A stream collects output, and lets a test wait for what comes next.
type stream struct {
	t       *testing.T
	mu      sync.Mutex
	text    bytes.Buffer
	read    int
	changed chan struct{}
}

func newStream(t *testing.T) *stream { return &stream{t: t, changed: make(chan struct{}, 1)} }

func (s *stream) Write(b []byte) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	select {
	case s.changed <- struct{}{}:
	default:
	}
	return s.text.Write(b)
}

func (s *stream) String() string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.text.String()
}

// expect waits for a match after the previous one, and returns its last group.
func (s *stream) expect(pattern string) string {
	s.t.Helper()
	re, timeout := regexp.MustCompile(pattern), time.After(patience)
	for {
		text := s.String()[s.read:]
		if groups := re.FindStringSubmatch(text); groups != nil {
			s.read += re.FindStringIndex(text)[1]
			return groups[len(groups)-1]
		}
		select {
		case <-s.changed:
		case <-timeout:
			s.t.Fatalf("no %q in:\n%s", pattern, s)
		}
	}
}

func (s *stream) pid() int {
	s.t.Helper()
	pid, err := strconv.Atoi(s.expect(`pid=(\d+)\s`))
	require.NoError(s.t, err)
	return pid
}

type process struct {
	t              *testing.T
	cmd            *exec.Cmd
	stdin          io.WriteCloser
	stdout, stderr *stream
	done           chan struct{}
}

// start runs a line of shell in a session of its own, away from any terminal.
// The shell replaces itself with the line's first command.
func (h *host) start(line string, args ...string) *process {
	p := &process{t: h.t, stdout: newStream(h.t), stderr: newStream(h.t), done: make(chan struct{})}
	p.cmd = exec.Command("sh", append([]string{"-c", "exec " + line, "sh"}, args...)...)
	p.cmd.Dir, p.cmd.Env, p.cmd.Stdout, p.cmd.Stderr = h.dir, h.env, p.stdout, p.stderr
	p.cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	var err error
	p.stdin, err = p.cmd.StdinPipe()
	require.NoError(h.t, err)
	require.NoError(h.t, p.cmd.Start())
	go func() {
		defer close(p.done)
		_ = p.cmd.Wait()
	}()
	h.t.Cleanup(func() {
		_ = p.cmd.Process.Kill()
		<-p.done
	})
	return p
}

// exits waits until the process has ended and nothing holds its output open.
func (p *process) exits(status int) *process {
	p.t.Helper()
	select {
	case <-p.done:
	case <-time.After(patience):
		p.t.Fatalf("%s did not end; it printed:\n%s%s", p.cmd, p.stdout, p.stderr)
	}
	require.Equal(p.t, status, p.cmd.ProcessState.ExitCode(), "%s printed:\n%s%s", p.cmd, p.stdout, p.stderr)
	return p
}

func (p *process) signal(sig syscall.Signal) { require.NoError(p.t, p.cmd.Process.Signal(sig)) }

// hold takes a lock and keeps it until release.
func (h *host) hold(flagsAndName string, args ...string) *process {
	p := h.start(`turnlock run `+flagsAndName+` -- sh -c 'echo held; cat'`, args...)
	p.stdout.expect("held")
	return p
}

func (p *process) release() {
	p.t.Helper()
	require.NoError(p.t, p.stdin.Close())
	p.exits(0)
}

func (h *host) list() (locks []listedLock) {
	require.NoError(h.t, json.Unmarshal([]byte(h.start("turnlock ls --json").exits(0).stdout.String()), &locks))
	return locks
}

// awaitWaiters returns once the only lock has n waiters.
func (h *host) awaitWaiters(n int) {
	for deadline := time.Now().Add(patience); ; {
		if locks := h.list(); len(locks) == 1 && len(locks[0].Waiters) == n {
			return
		}
		require.True(h.t, time.Now().Before(deadline), "the queue never had %d waiters", n)
	}
}
