package storetest

import (
	"bufio"
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"time"

	"github.com/stretchr/testify/require"
)

// process is a child that runs a job.
type process struct {
	*env
	cmd    *exec.Cmd
	stdin  io.Writer
	lines  chan string
	exited chan struct{}
}

// spawn starts n processes, and returns when each is ready to open the store.
func (e *env) spawn(n int, j job) []*process {
	if e.backend.InProcess {
		e.t.Skip("other processes can't reach the store")
	}
	require.True(e.t, childCalled, "TestMain must call storetest.Child")
	j.URL, j.Name, j.TTL = e.url, "name", cmp.Or(j.TTL, time.Hour)
	text, err := json.Marshal(j)
	require.NoError(e.t, err)
	self, err := os.Executable()
	require.NoError(e.t, err)

	all := make([]*process, n)
	for i := range all {
		p := &process{env: e, cmd: exec.CommandContext(e.ctx, self), lines: make(chan string, 10), exited: make(chan struct{})}
		p.cmd.Env = append(os.Environ(), childEnv+"="+string(text), "GORACE=atexit_sleep_ms=0 halt_on_error=1")
		p.cmd.Stderr = e.t.Output()
		p.stdin, err = p.cmd.StdinPipe()
		require.NoError(e.t, err)
		stdout, err := p.cmd.StdoutPipe()
		require.NoError(e.t, err)
		require.NoError(e.t, p.cmd.Start())
		go func() {
			defer close(p.exited)
			for out := bufio.NewScanner(stdout); out.Scan(); {
				p.lines <- out.Text()
			}
			p.lines <- fmt.Sprint("exited: ", p.cmd.Wait())
		}()
		e.t.Cleanup(func() {
			for p.kill(); e.t.Failed() && len(p.lines) > 0; {
				e.t.Log("unread from the process:", <-p.lines)
			}
		})
		p.expect("ready")
		all[i] = p
	}
	return all
}

// proceed tells the process to take its next step: to lock, and later to unlock.
func (p *process) proceed() {
	p.t.Helper()
	_, err := fmt.Fprintln(p.stdin)
	require.NoError(p.t, err)
}

func (p *process) expect(line string) {
	p.t.Helper()
	require.Equal(p.t, line, receive(p.t, p.lines))
}

// held waits for the process to be granted, and returns its token.
func (p *process) held() int64 {
	p.t.Helper()
	line := receive(p.t, p.lines)
	token, err := strconv.ParseInt(strings.TrimPrefix(line, "held "), 10, 64)
	require.NoError(p.t, err, line)
	return token
}

func (p *process) kill() {
	_ = p.cmd.Process.Kill() // it may have exited
	<-p.exited
}

func proceed(all []*process) {
	for _, p := range all {
		p.proceed()
	}
}
