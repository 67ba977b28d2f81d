package supervise

import (
	"bytes"
	"fmt"
	"os"
	"strconv"
	"syscall"

	"golang.org/x/sys/unix"
)

const sharedClock = unix.CLOCK_BOOTTIME

// executable names this program even after an upgrade has replaced its file.
func executable() (string, error) { return "/proc/self/exe", nil }

// adoptOrphans keeps descendants in this process's tree when their parents die,
// so that they can be found, and reaped where init doesn't do it.
func adoptOrphans() { _ = unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0) }

// commandAttr has the kernel kill the command if the watchdog and the
// supervisor are killed together.
func commandAttr() *syscall.SysProcAttr {
	return &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGKILL}
}

// sessionProcesses lists the processes in this process's session.
func sessionProcesses() []process {
	session, _ := unix.Getsid(0)
	entries, _ := os.ReadDir("/proc")
	var list []process
	for _, entry := range entries {
		pid, err := strconv.Atoi(entry.Name())
		if err != nil || !inSession(pid, session) {
			continue
		}
		stat, _ := os.ReadFile("/proc/" + entry.Name() + "/stat")
		afterName := string(stat[bytes.LastIndexByte(stat, ')')+1:])
		p, state := process{pid: pid}, ""
		if _, err := fmt.Sscan(afterName, &state, &p.parent, &p.group); err == nil {
			list = append(list, p)
		}
	}
	return list
}
