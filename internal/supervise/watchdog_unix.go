//go:build linux || darwin

package supervise

import (
	"bufio"
	"errors"
	"os"
	"os/signal"
	"strconv"
	"syscall"
	"time"
)

// watchdogName is the watchdog's argv[0]. It leaves out the program's name, so
// that killing processes by that name spares the one that cleans up.
const watchdogName = "lease-watchdog"

// watchdogPoll bounds how late the watchdog notices what sends it no signal:
// the machine waking from sleep, or the exit of a process that isn't its child.
const watchdogPoll = 100 * time.Millisecond

// The watchdog starts here and not from main, to skip the initialisation of
// packages that it doesn't use. Initialisation also runs on the main thread,
// whose death is what Linux's parent-death signal is tied to.
func init() {
	if len(os.Args) != 3 || os.Args[0] != watchdogName {
		return
	}
	fd, err1 := strconv.Atoi(os.Args[1])
	outside, err2 := strconv.Atoi(os.Args[2])
	if err1 != nil || err2 != nil {
		os.Exit(2)
	}
	syscall.CloseOnExec(fd)
	w := watchdog{link: newLink(fd), family: family{groups: map[int]bool{}, outside: outside}}
	w.serve()
	syscall.Exit(0)
}

// newLink wraps one end of the socket between supervisor and watchdog.
func newLink(fd int) *os.File {
	_ = syscall.SetNonblock(fd, true) // so that Close interrupts a Read
	return os.NewFile(uintptr(fd), watchdogName)
}

// The watchdog starts the command, and kills the job when the supervisor dies
// or lets a deadline pass. It is the command's parent because a bystander would
// have to be told the process id, and the supervisor could die before telling.
type watchdog struct {
	link     *os.File
	family   family
	env      []string
	deadline time.Duration // on the shared clock
	pid      int           // the command's, once started
	exited   bool          // the command has been reaped
	news     []message     // not yet sent
}

func (w *watchdog) serve() {
	adoptOrphans()
	// Caught and dropped rather than ignored, which the command would inherit.
	catch(make(chan os.Signal, 1), endingSignals...)
	children := make(chan os.Signal, 1)
	signal.Notify(children, syscall.SIGCHLD)
	orders := make(chan message, 4)
	go func() {
		defer close(orders)
		for r := bufio.NewReader(w.link); ; {
			m, err := receive(r)
			if err != nil {
				return
			}
			orders <- m
		}
	}()

	for w.pid == 0 {
		m, ok := <-orders
		if !ok || !w.obey(m) {
			return
		}
	}
	for w.family.alive(w.report) || !w.exited {
		w.flush()
		select {
		case m, ok := <-orders:
			if !ok {
				w.abandon()
				return
			}
			w.obey(m)
		case <-children:
		case <-time.After(min(w.deadline-sharedNow(), watchdogPoll)):
		}
		if len(orders) == 0 && sharedNow() >= w.deadline {
			w.tell(aborted, 0)
			w.kill()
		}
	}
	w.tell(gone, 0)
	w.flush()
}

// obey carries out an order, and returns false if the command didn't start.
func (w *watchdog) obey(m message) bool {
	switch m.kind {
	case orderDeadline:
		w.deadline = time.Duration(m.value)
	case orderEnv:
		w.env = m.words
	case orderStart:
		w.start(m.words[0], m.words[1:], m.value == 1)
		w.flush()
		return w.pid != 0
	case orderSignal:
		if w.family.groups[w.pid] {
			_ = syscall.Kill(-w.pid, syscall.Signal(m.value))
		}
	case orderTerminate:
		w.family.signal(syscall.SIGTERM, syscall.SIGCONT)
	case orderKill:
		w.kill()
	}
	return true
}

func (w *watchdog) start(path string, args []string, foreground bool) {
	if sharedNow() >= w.deadline {
		w.tell(aborted, 0)
		w.tell(gone, 0)
		return
	}
	attr := &syscall.ProcAttr{Env: w.env, Files: []uintptr{0, 1, 2}, Sys: commandAttr()}
	attr.Sys.Foreground = foreground // of the terminal on descriptor 0
	pid, err := syscall.ForkExec(path, args, attr)
	if errors.Is(err, syscall.ENOEXEC) { // a script with no #! line, as in execvp(3)
		pid, err = syscall.ForkExec("/bin/sh", append([]string{"sh", "--", path}, args[1:]...), attr)
	}
	if err != nil {
		errno := syscall.EINVAL
		errors.As(err, &errno)
		w.tell(failed, int(errno))
		return
	}
	w.pid = pid
	w.family.groups[pid] = true
	w.tell(started, pid)
}

func (w *watchdog) kill() {
	w.family.destroy(w.report)
	if !w.exited { // it joined a group outside the family
		_ = syscall.Kill(w.pid, syscall.SIGKILL)
	}
}

// abandon cleans up after a supervisor that has died. The job gets no grace:
// the supervisor may have been killed by an outer one whose lease is ending.
func (w *watchdog) abandon() {
	if t := openTerminal(w.family.outside); t != nil && t.foreground() == w.pid {
		t.setForeground(t.home)
	}
	w.kill()
}

func (w *watchdog) report(pid int, status syscall.WaitStatus) {
	switch {
	case pid != w.pid || w.exited:
	case status.Exited():
		w.exited = true
		w.tell(exited, status.ExitStatus())
	case status.Signaled():
		w.exited = true
		w.tell(exited, -int(status.Signal()))
	default:
		// Not StopSignal, which on macOS takes SIGSTOP to mean "continued".
		w.tell(suspended, int(status>>8)&0xff)
	}
}

func (w *watchdog) tell(kind eventKind, value int) {
	w.news = append(w.news, message{kind: byte(kind), value: int64(value)})
}

// flush never waits long for a supervisor that has stopped reading, since the
// deadline must still be kept. Only a flood of suspensions fills the socket.
func (w *watchdog) flush() {
	if len(w.news) == 0 {
		return
	}
	_ = w.link.SetWriteDeadline(time.Now().Add(max(w.deadline-sharedNow(), watchdogPoll)))
	send(w.link, w.news...)
	w.news = w.news[:0]
}
