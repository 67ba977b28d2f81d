//go:build linux || darwin

package supervise

import (
	"bufio"
	"errors"
	"os"
	"os/exec"
	"os/signal"
	"strconv"
	"syscall"
	"time"
)

// A Unix shell searches the working directory only if PATH says so.
const relativePathIsExplicit = true

var (
	endingSignals = []os.Signal{syscall.SIGHUP, syscall.SIGINT, syscall.SIGQUIT, syscall.SIGTERM}
	otherSignals  = []os.Signal{syscall.SIGUSR1, syscall.SIGUSR2, syscall.SIGALRM, syscall.SIGPIPE}

	errWatchdogDied = errors.New("its watchdog process was killed")
)

// processes is the supervisor's handle on the job. Signals go through the
// watchdog, which alone knows whether the job's process ids are still its own.
type processes struct {
	words    []string // the command's path, then its arguments
	stdout   *os.File
	watchdog *os.Process
	link     *os.File
	events   chan event
	terminal *terminal // nil without a controlling terminal

	relayedInterrupt bool
	interrupt        func() // passes Ctrl-C on, if that ended the job
}

func newProcesses(path string, cmd Command) (*processes, error) {
	self, err := executable()
	if err != nil {
		return nil, err
	}
	// The watchdog inherits its end under the same number. Moving it to 3 would
	// replace a descriptor that our caller may have opened for the command.
	ends, err := syscall.Socketpair(syscall.AF_UNIX, syscall.SOCK_STREAM, 0)
	if err != nil {
		return nil, os.NewSyscallError("socketpair", err)
	}
	defer func() { _ = syscall.Close(ends[1]) }()
	syscall.CloseOnExec(ends[0])
	p := &processes{
		words:  append([]string{path}, cmd.Args...),
		stdout: cmd.Stdout,
		link:   newLink(ends[0]),
		events: make(chan event, 4),
	}
	adoptOrphans()
	group := syscall.Getpgrp()
	pid, err := syscall.ForkExec(self, []string{watchdogName, strconv.Itoa(ends[1]), strconv.Itoa(group)}, &syscall.ProcAttr{
		Env:   os.Environ(),
		Files: []uintptr{0, cmd.Stdout.Fd(), 2},
		Sys:   &syscall.SysProcAttr{Setpgid: true}, // out of reach of signals to our group
	})
	if err != nil {
		return nil, errors.Join(&os.PathError{Op: "start", Path: self, Err: err}, p.link.Close())
	}
	p.watchdog, _ = os.FindProcess(pid) // never fails on Unix
	p.terminal = openTerminal(group)
	return p, nil
}

func (p *processes) start(killAt time.Time, env []string, signals chan os.Signal) {
	start := message{kind: orderStart, words: p.words}
	if p.terminal != nil && p.terminal.begin(p.stdout, signals, p.signal) {
		start.value = 1
	}
	env = (&exec.Cmd{Env: append(os.Environ(), env...)}).Environ() // the last of each name wins
	go p.listen()
	catch(signals, otherSignals...)
	p.order(deadline(killAt), message{kind: orderEnv, words: env}, start)
}

// listen turns the watchdog's messages into events. If the watchdog dies, it
// kills the job in its place.
func (p *processes) listen() {
	orphans := family{groups: map[int]bool{}}
	for r := bufio.NewReader(p.link); ; {
		m, err := receive(r)
		if err != nil {
			break
		}
		e := event{kind: eventKind(m.kind), value: int(m.value)}
		switch e.kind {
		case started:
			orphans.groups[e.value] = true
		case failed:
			e.err = syscall.Errno(e.value)
		case aborted:
			e.err = ErrExpiring
		case suspended, exited, gone:
		}
		p.events <- e
		if e.kind == gone || e.kind == failed {
			return
		}
	}
	p.events <- event{kind: aborted, err: errWatchdogDied}
	_, _ = p.watchdog.Wait() // its children are ours only once it is dead
	orphans.destroy(func(int, syscall.WaitStatus) {})
	p.events <- event{kind: gone}
}

// order reaches the watchdog even if someone has suspended it.
func (p *processes) order(orders ...message) {
	_ = p.watchdog.Signal(syscall.SIGCONT)
	send(p.link, orders...)
}

func (p *processes) killAt(t time.Time) { p.order(deadline(t)) }

func (p *processes) signal(sig syscall.Signal) {
	p.order(message{kind: orderSignal, value: int64(sig)})
}

func (p *processes) terminate() { p.order(message{kind: orderTerminate}) }

func (p *processes) kill() { p.order(message{kind: orderKill}) }

// relay passes on a signal that this process received.
func (p *processes) relay(sig syscall.Signal) {
	if sig == syscall.SIGPIPE { // from a write of our own
		return
	}
	p.relayedInterrupt = p.relayedInterrupt || sig == syscall.SIGINT
	if p.terminal == nil || !p.terminal.handle(sig) {
		p.signal(sig)
	}
}

// observe keeps the terminal in step with the job. An error means that the job
// can't go on.
func (p *processes) observe(e event) error {
	t := p.terminal
	if t == nil {
		return nil
	}
	switch e.kind {
	case started:
		t.job = e.value
	case suspended:
		return t.jobSuspended(syscall.Signal(e.value))
	case exited, failed:
		if e.value < 0 {
			p.endedBy(syscall.Signal(-e.value))
		}
		t.wanted = false
		t.reclaim()
	case aborted, gone:
	}
	return nil
}

// endedBy notes the signal that ended the command, or the wait for its lease.
// A shell abandons a loop or a script on Ctrl-C only if it got the signal too
// and its child died of it; an exit status of 130 is not enough.
func (p *processes) endedBy(sig syscall.Signal) {
	t := p.terminal
	if sig != syscall.SIGINT || t == nil {
		return
	}
	switch {
	case t.lent && !p.relayedInterrupt: // the key reached only the job
		p.interrupt = func() { _ = syscall.Kill(0, sig) }
	case t.lent || t.foreground() == t.home:
		p.interrupt = func() { _ = syscall.Kill(os.Getpid(), sig) }
	}
}

// finish runs when the job is gone. One that was cut short may have left the
// terminal in raw mode.
func (p *processes) finish(cutShort bool) {
	if p.terminal != nil {
		p.terminal.end(cutShort)
	}
}

func (p *processes) close() {
	_ = p.link.Close()
	_ = p.watchdog.Kill() // it has no job by now, and may have been suspended
	_, _ = p.watchdog.Wait()
	if p.interrupt != nil && !signal.Ignored(syscall.SIGINT) {
		signal.Reset(syscall.SIGINT)
		p.interrupt()
		time.Sleep(time.Second) // another thread may be the one to take the signal
	}
}
