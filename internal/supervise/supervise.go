// Package supervise runs a command for no longer than a lease can be trusted.
//
// The command and every process that it starts form one job. The job is asked
// to stop, and then killed, before the lease can pass to someone else, even if
// this process is killed first.
//
// On Unix the command's parent is a watchdog: a second copy of this executable,
// which this package's init function takes over. A program may supervise one
// job at a time, and must start no other processes meanwhile.
package supervise

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"syscall"
	"time"
)

// Grace is the longest that a job gets between TERM and KILL.
const Grace = 5 * time.Second

// Reasons for stopping a job, besides the cause of its lease's context.
var (
	ErrExpiring = errors.New("the lease could not be renewed in time")
	ErrMaxHold  = errors.New("the maximum hold is over")
)

// Lease is the right to run.
type Lease interface {
	// Context is cancelled when the holder must stop.
	Context() context.Context
	// TrustedUntil is the time before which nobody else can be granted.
	TrustedUntil() time.Time
}

// Command describes what to run. It inherits this process's environment,
// directory and open files.
type Command struct {
	// Args is the program, looked up as a shell would, and its arguments.
	Args []string
	// Stdout replaces the standard output if it is not nil.
	Stdout *os.File
	// MaxHold, if positive, is how long the job may run before it gets TERM.
	MaxHold time.Duration
	// OnLinger is called once, on its own goroutine, if the command has exited
	// and its background processes still run a second later.
	OnLinger func()
}

// Result says how a job ended.
type Result struct {
	// Status is the command's exit status, or 128+N if signal N ended it.
	Status int
	// Stopped is why the job was cut short, or nil if it ran its course or was
	// ended by a signal from outside.
	Stopped error
}

// An event is news of a job, from its platform's half of the package.
type event struct {
	kind  eventKind
	value int
	err   error
}

type eventKind byte

const (
	started   eventKind = iota + 1 // value is the command's process id
	failed                         // it never started; err says why
	suspended                      // value is the signal that suspended the command
	exited                         // value is its exit status, or minus the signal that ended it
	aborted                        // the job is being killed; err says why
	gone                           // no process of the job is left
)

// Job is a command that is ready to start.
type Job struct {
	cmd     Command
	procs   *processes
	signals chan os.Signal
}

// Prepare finds the command and does the slow part of starting it, so call it
// before waiting for the lease. From then until Close, the signals that would
// end this process belong to the job. A command that is missing or not
// executable gives a *StartError.
func Prepare(cmd Command) (*Job, error) {
	path, err := lookPath(cmd.Args[0])
	if err != nil {
		return nil, err
	}
	if cmd.Stdout == nil {
		cmd.Stdout = os.Stdout
	}
	procs, err := newProcesses(path, cmd)
	if err != nil {
		return nil, fmt.Errorf("cannot supervise the command: %w", err)
	}
	j := &Job{cmd: cmd, procs: procs, signals: make(chan os.Signal, 32)}
	catch(j.signals, endingSignals...)
	return j, nil
}

// catch leaves alone the signals that were ignored at start-up, so that the
// command inherits that, as nohup intends.
func catch(c chan<- os.Signal, signals ...os.Signal) {
	for _, sig := range signals {
		if !signal.Ignored(sig) {
			signal.Notify(c, sig)
		}
	}
}

// Await calls wait with a context that a signal cancels. It returns 128+N if
// signal N arrived, in which case the job should not be run, and otherwise 0.
func (j *Job) Await(ctx context.Context, wait func(context.Context)) int {
	ctx, cancel := context.WithCancel(ctx)
	status := make(chan int)
	go func() {
		select {
		case sig := <-j.signals:
			cancel()
			j.procs.endedBy(sig.(syscall.Signal))
			status <- 128 + int(sig.(syscall.Signal))
		case <-ctx.Done():
			status <- 0
		}
	}()
	wait(ctx)
	cancel()
	return <-status
}

// Run starts the command with env added to its environment, and returns when
// no process of the job is left: only then may the lease be released. The
// error is a *StartError. Run may be called once.
//
// Background processes that outlive the command are waited for, under the same
// lease. If a signal ended the command, they are stopped instead.
func (j *Job) Run(lease Lease, env ...string) (Result, error) {
	r := run{Job: j, lease: lease, began: time.Now()}
	r.plan.update(lease.TrustedUntil(), r.began)
	if err := context.Cause(lease.Context()); err != nil {
		return Result{Stopped: err}, nil
	}
	j.procs.start(r.plan.kill(), env, j.signals)
	return r.supervise()
}

// Close frees the job's resources. Call it last, after releasing the lease: if
// Ctrl-C ended the job, Close passes the interrupt on to this process and the
// script around it, and does not return.
func (j *Job) Close() {
	j.procs.close()
}
