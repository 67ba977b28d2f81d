package supervise

import (
	"os"
	"syscall"

	"golang.org/x/sys/unix"
)

const sharedClock = unix.CLOCK_MONOTONIC_RAW

func executable() (string, error) { return os.Executable() }

// adoptOrphans does nothing: on macOS orphans always go to launchd.
func adoptOrphans() {}

func commandAttr() *syscall.SysProcAttr { return &syscall.SysProcAttr{Setpgid: true} }

// sessionProcesses lists the processes in this process's session.
func sessionProcesses() []process {
	session, _ := unix.Getsid(0)
	all, _ := unix.SysctlKinfoProcSlice("kern.proc.all")
	var list []process
	for i := range all {
		if p := &all[i]; p.Proc.P_pid > 0 && inSession(int(p.Proc.P_pid), session) {
			list = append(list, process{pid: int(p.Proc.P_pid), parent: int(p.Eproc.Ppid), group: int(p.Eproc.Pgid)})
		}
	}
	return list
}
