//go:build linux || darwin

package supervise

import (
	"errors"
	"maps"
	"os"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

type process struct{ pid, parent, group int }

func inSession(pid, session int) bool {
	sid, err := unix.Getsid(pid)
	return err == nil && sid == session
}

func groupIsEmpty(group int) bool { return errors.Is(syscall.Kill(-group, 0), syscall.ESRCH) }

// A family is the process groups of a job. The command's own is not enough:
// timeout(1) and shells with job control start more. A process leaves the family
// only by starting a session, which is how a daemon says that it means to.
type family struct {
	groups  map[int]bool
	outside int // the supervisor's group, which is never signalled
}

// discover adds the groups of this process's descendants.
func (f *family) discover() {
	children := map[int][]process{}
	for _, p := range sessionProcesses() {
		children[p.parent] = append(children[p.parent], p)
	}
	own := syscall.Getpgrp()
	for queue := children[os.Getpid()]; len(queue) > 0; queue = queue[1:] {
		p := queue[0]
		if p.group != own && p.group != f.outside && p.group > 1 {
			f.groups[p.group] = true
		}
		queue = append(queue, children[p.pid]...)
		delete(children, p.pid) // the listing is not atomic, so it could hold a cycle
	}
}

// signal sends the signals to every group. The search comes first because, on
// macOS, a process can't be traced once its parent has died.
func (f *family) signal(signals ...syscall.Signal) {
	f.discover()
	for group := range f.groups {
		for _, sig := range signals {
			_ = syscall.Kill(-group, sig)
		}
	}
}

// alive reaps children, passing each change of state to report, and says
// whether any of the family is left. It forgets empty groups, whose ids the
// system may use again.
func (f *family) alive(report func(pid int, status syscall.WaitStatus)) bool {
	var childless bool
	for {
		var status syscall.WaitStatus
		pid, err := syscall.Wait4(-1, &status, syscall.WNOHANG|syscall.WUNTRACED, nil)
		if pid <= 0 {
			childless = errors.Is(err, syscall.ECHILD)
			break
		}
		report(pid, status)
	}
	maps.DeleteFunc(f.groups, func(group int, _ bool) bool { return groupIsEmpty(group) })
	if len(f.groups) == 0 && !childless {
		f.discover()
	}
	return len(f.groups) > 0
}

// destroy kills the family and waits until it is gone. It kills again each
// round, in case a process moved to a new group just after a search.
func (f *family) destroy(report func(pid int, status syscall.WaitStatus)) {
	for pause := time.Millisecond; f.alive(report); pause = min(2*pause, watchdogPoll) {
		f.signal(syscall.SIGKILL)
		time.Sleep(pause)
	}
}
