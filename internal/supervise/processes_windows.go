package supervise

import (
	"errors"
	"os"
	"os/exec"
	"runtime"
	"syscall"
	"time"
	"unsafe"

	"golang.org/x/sys/windows"
)

// Windows searches the working directory unasked, so a program there must be
// named with a path.
const relativePathIsExplicit = false

var endingSignals = []os.Signal{os.Interrupt, syscall.SIGTERM}

// processes is a job object. The system kills its members when its one handle
// closes, so it needs no watchdog to survive this process's death.
type processes struct {
	cmd    *exec.Cmd
	job    windows.Handle
	events chan event
}

func newProcesses(path string, cmd Command) (*processes, error) {
	job, err := windows.CreateJobObject(nil, nil)
	if err != nil {
		return nil, err
	}
	var limits windows.JOBOBJECT_EXTENDED_LIMIT_INFORMATION
	limits.BasicLimitInformation.LimitFlags = windows.JOB_OBJECT_LIMIT_KILL_ON_JOB_CLOSE | windows.JOB_OBJECT_LIMIT_BREAKAWAY_OK
	var pin runtime.Pinner // the call takes its address as an integer
	pin.Pin(&limits)
	defer pin.Unpin()
	if _, err := windows.SetInformationJobObject(job, windows.JobObjectExtendedLimitInformation,
		uintptr(unsafe.Pointer(&limits)), uint32(unsafe.Sizeof(limits))); err != nil {
		return nil, errors.Join(err, windows.CloseHandle(job))
	}
	return &processes{job: job, events: make(chan event, 2), cmd: &exec.Cmd{
		Path: path, Args: cmd.Args,
		Stdin: os.Stdin, Stdout: cmd.Stdout, Stderr: os.Stderr,
		// It runs no code until it is in the job.
		SysProcAttr: &syscall.SysProcAttr{CreationFlags: windows.CREATE_SUSPENDED},
	}}, nil
}

func (p *processes) start(_ time.Time, env []string, _ chan os.Signal) {
	p.cmd.Env = append(os.Environ(), env...)
	err := p.cmd.Start()
	if err == nil {
		if err = p.enrol(uint32(p.cmd.Process.Pid)); err != nil {
			_ = p.cmd.Process.Kill()
			_ = p.cmd.Wait()
		}
	}
	if err != nil {
		p.events <- event{kind: failed, err: err}
		return
	}
	go func() {
		_ = p.cmd.Wait()
		p.events <- event{kind: exited, value: p.cmd.ProcessState.ExitCode()}
		for p.populated() {
			time.Sleep(10 * time.Millisecond)
		}
		p.events <- event{kind: gone}
	}()
}

// enrol puts a suspended process in the job and lets it run.
func (p *processes) enrol(pid uint32) error {
	process, err := windows.OpenProcess(windows.PROCESS_SET_QUOTA|windows.PROCESS_TERMINATE|windows.PROCESS_SUSPEND_RESUME, false, pid)
	if err != nil {
		return err
	}
	defer func() { _ = windows.CloseHandle(process) }()
	if err := windows.AssignProcessToJobObject(p.job, process); err != nil {
		return err
	}
	// os/exec has closed the thread handle that ResumeThread would need.
	if status, _, _ := windows.NewLazySystemDLL("ntdll.dll").NewProc("NtResumeProcess").Call(uintptr(process)); status != 0 {
		return windows.NTStatus(status)
	}
	return nil
}

func (p *processes) populated() bool {
	info := new(struct { // JOBOBJECT_BASIC_ACCOUNTING_INFORMATION
		_      [4]int64
		_      [2]uint32
		active uint32
		_      uint32
	})
	var pin runtime.Pinner // the call takes its address as an integer
	pin.Pin(info)
	defer pin.Unpin()
	err := windows.QueryInformationJobObject(p.job, windows.JobObjectBasicAccountingInformation,
		uintptr(unsafe.Pointer(info)), uint32(unsafe.Sizeof(*info)), nil)
	return err == nil && info.active > 0
}

// terminate kills: Windows has no gentler request that every program gets.
func (p *processes) terminate() { p.kill() }

func (p *processes) kill() { _ = windows.TerminateJobObject(p.job, 1) }

func (p *processes) close() { _ = windows.CloseHandle(p.job) }

// The job shares our console, which sends it Ctrl-C directly, and there is no
// watchdog to keep informed.

func (*processes) relay(syscall.Signal)   {}
func (*processes) endedBy(syscall.Signal) {}
func (*processes) killAt(time.Time)       {}
func (*processes) observe(event) error    { return nil }
func (*processes) finish(bool)            {}
