//go:build linux || darwin

package supervise

import (
	"errors"
	"io/fs"
	"os"
	"os/signal"
	"slices"
	"syscall"

	"golang.org/x/sys/unix"
	"golang.org/x/term"
)

var errNoTerminal = errors.New("it needs the terminal, and no shell is left to bring it to the foreground")

// terminal makes two process groups, ours and the job's, look like one to the
// user's shell. Only one can be in the foreground. The job starts there unless
// we are part of a pipeline, whose pager may need the keyboard; after that the
// terminal goes to whichever group the kernel suspends for touching it.
type terminal struct {
	fd        int
	home, job int // process groups
	signals   chan<- os.Signal
	signalJob func(syscall.Signal)
	modes     *term.State // as they were when first lent

	wanted   bool // the job should have the terminal whenever we could
	lent     bool
	catching bool // SIGTTIN and SIGTTOU come to signals
	pausing  bool // SIGTSTP was passed on, and the job has yet to stop
}

// openTerminal returns nil if this process has no controlling terminal.
func openTerminal(home int) *terminal {
	fd, err := unix.Open("/dev/tty", unix.O_RDWR|unix.O_CLOEXEC|unix.O_NONBLOCK, 0)
	if err != nil {
		return nil
	}
	return &terminal{fd: fd, home: home}
}

func foregroundOf(fd int) int {
	// The kernel writes 32 bits, which is the low half on the platforms we build for.
	group, err := unix.IoctlGetInt(fd, unix.TIOCGPGRP)
	if err != nil {
		return -1
	}
	return group
}

func (t *terminal) foreground() int { return foregroundOf(t.fd) }

// setForeground works from the background only while SIGTTOU is ignored.
func (t *terminal) setForeground(group int) {
	signal.Ignore(syscall.SIGTTOU)
	_ = unix.IoctlSetPointerInt(t.fd, unix.TIOCSPGRP, group)
	if t.catching {
		signal.Notify(t.signals, syscall.SIGTTOU)
	}
}

func isPipe(f *os.File) bool {
	info, err := f.Stat()
	return err == nil && info.Mode()&(fs.ModeNamedPipe|fs.ModeSocket) != 0
}

// begin says whether the job should start in the foreground.
func (t *terminal) begin(stdout *os.File, signals chan<- os.Signal, signalJob func(syscall.Signal)) bool {
	t.signals, t.signalJob = signals, signalJob
	catch(signals, syscall.SIGTSTP, syscall.SIGCONT, syscall.SIGWINCH)
	t.wanted = foregroundOf(0) > 0 && !isPipe(stdout) && !isPipe(os.Stderr)
	return t.prepareLoan()
}

// prepareLoan says whether the job is to have the terminal now.
func (t *terminal) prepareLoan() bool {
	if !t.wanted || t.foreground() != t.home {
		return false
	}
	if !t.catching {
		t.catching = true
		t.modes, _ = term.GetState(t.fd)
		signal.Notify(t.signals, syscall.SIGTTIN, syscall.SIGTTOU)
	}
	t.lent = true
	return true
}

// reclaim takes the terminal back from the job, but never from the shell.
func (t *terminal) reclaim() bool {
	group := t.foreground()
	if !t.lent || group <= 0 || group != t.job && !groupIsEmpty(group) {
		return false
	}
	t.lent = false
	t.setForeground(t.home)
	return true
}

func (t *terminal) resumeJob() {
	if t.job != 0 && t.prepareLoan() {
		t.setForeground(t.job)
	}
	t.signalJob(syscall.SIGCONT)
}

// handle returns false for a signal that should just be passed on.
func (t *terminal) handle(sig syscall.Signal) bool {
	switch sig {
	case syscall.SIGCONT:
		t.resumeJob()
		return true
	case syscall.SIGTTIN, syscall.SIGTTOU: // a neighbour in our group needs the terminal
		if t.reclaim() || t.foreground() == t.home {
			t.wanted = false
			_ = syscall.Kill(-t.home, syscall.SIGCONT)
			return true
		}
		t.pausing = true
	case syscall.SIGTSTP:
		t.pausing = true
	default:
	}
	return false
}

// jobSuspended gives the job the terminal if it stopped for want of it, and
// otherwise suspends our own group, which is the one that the shell watches.
func (t *terminal) jobSuspended(sig syscall.Signal) error {
	pausing := t.pausing
	t.pausing = false
	needsTerminal := sig == syscall.SIGTTIN || sig == syscall.SIGTTOU
	t.wanted = t.wanted || needsTerminal
	group := t.foreground()
	ours := group == t.home || group == t.job
	switch {
	case needsTerminal && ours && !pausing:
		t.resumeJob()
	case sig == syscall.SIGSTOP && !pausing && group != t.job:
		// Someone paused the command alone. It keeps the lease.
	case t.hasShell():
		t.reclaim()
		t.suspend(sig)
	case needsTerminal && !ours:
		return errNoTerminal
	case sig != syscall.SIGSTOP || pausing:
		t.resumeJob() // as the kernel ignores Ctrl-Z where nobody could type fg
	}
	return nil
}

// hasShell says whether some process can resume our group: in POSIX's words,
// whether the group is not orphaned.
func (t *terminal) hasShell() bool {
	all := sessionProcesses()
	return slices.ContainsFunc(all, func(member process) bool {
		return member.group == t.home && slices.ContainsFunc(all, func(p process) bool {
			return p.pid == member.parent && p.group != t.home
		})
	})
}

// suspend stops our group until SIGCONT.
func (t *terminal) suspend(sig syscall.Signal) {
	if sig == syscall.SIGSTOP {
		sig = syscall.SIGTSTP
	}
	if sig != syscall.SIGTSTP && !t.catching {
		_ = syscall.Kill(-t.home, sig)
		return
	}
	// Go can't restore the default action of a signal that it has caught.
	signal.Ignore(sig)
	_ = syscall.Kill(-t.home, sig)
	signal.Notify(t.signals, sig)
	_ = syscall.Kill(os.Getpid(), syscall.SIGSTOP)
}

func (t *terminal) end(restoreModes bool) {
	t.reclaim()
	if restoreModes && t.modes != nil && t.foreground() == t.home {
		_ = term.Restore(t.fd, t.modes)
	}
	// With `stty tostop`, a last message from the background would otherwise
	// raise a caught signal for ever.
	signal.Ignore(syscall.SIGTTOU)
}
