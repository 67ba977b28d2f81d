package testserver

import (
	"fmt"
	"os/exec"
	"strconv"
	"syscall"
	"time"
)

const stopTimeout = 30 * time.Second

// watchdogScript waits for its standard input to close, which the kernel does
// however this program dies, then kills process $1 and deletes directory $2.
// Unlike a parent-death signal, it works on macOS and leaves no data behind.
const watchdogScript = `trap '' HUP INT QUIT TERM; read -r _; kill -9 "$1"; sleep 1; rm -rf "$2"`

// process is a child that does not outlive this program.
type process struct {
	cmd      *exec.Cmd
	watchdog *exec.Cmd
	exited   chan struct{}
}

func startProcess(cmd *exec.Cmd, tempDir string) (*process, error) {
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	p := &process{
		cmd:      cmd,
		watchdog: exec.Command("sh", "-c", watchdogScript, "watchdog", strconv.Itoa(cmd.Process.Pid), tempDir),
		exited:   make(chan struct{}),
	}
	_, err := p.watchdog.StdinPipe() // the Cmd keeps our end open until Wait
	if err == nil {
		err = p.watchdog.Start()
	}
	if err != nil {
		_ = cmd.Process.Kill()
		_ = cmd.Wait()
		return nil, fmt.Errorf("start the watchdog: %w", err)
	}
	go func() {
		defer close(p.exited)
		_ = cmd.Wait()
		// The id may be reused from here on, so the watchdog must never fire.
		_ = p.watchdog.Process.Kill()
		_ = p.watchdog.Wait()
	}()
	return p, nil
}

// terminate asks the process to exit and waits a while for it.
func (p *process) terminate() {
	_ = p.cmd.Process.Signal(syscall.SIGTERM)
	select {
	case <-p.exited:
	case <-time.After(stopTimeout):
	}
}

func (p *process) kill() {
	_ = p.cmd.Process.Kill()
	<-p.exited
}
