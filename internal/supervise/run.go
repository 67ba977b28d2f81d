package supervise

import (
	"context"
	"os"
	"slices"
	"syscall"
	"time"
)

// A plan says when to stop a job if its lease is not renewed again.
type plan struct {
	trusted    time.Time
	term, kill time.Time
	poll       time.Duration // how often to look for a renewal
}

// planFor stops the job in the last sixth of the trust that is left. A lease is
// renewed with two thirds left, so an outage of one third leaves a sixth for a
// retry to succeed. The shares are of what is left and not of the TTL, because
// a lease granted after a wait starts with only a few seconds.
func planFor(trusted, now time.Time) plan {
	left := max(trusted.Sub(now), 0)
	lead := min(left/6, Grace*4/3)
	return plan{
		trusted: trusted,
		term:    trusted.Add(-lead),
		kill:    trusted.Add(-lead / 4),
		poll:    min(max(left/20, time.Millisecond), time.Second),
	}
}

// run is the state of one call to Job.Run. Nothing in it may block, not even on
// standard error, or the job could outlive its lease.
type run struct {
	*Job
	lease  Lease
	plan   plan
	began  time.Time
	result Result

	exitedAt  time.Time // when the command itself exited
	termedAt  time.Time // when the job got TERM
	killed    bool
	signalled bool // a signal has told the job to end
}

func (r *run) supervise() (Result, error) {
	timer := time.NewTimer(r.advance())
	defer timer.Stop()
	lost := r.lease.Context().Done()
	for {
		select {
		case e := <-r.procs.events:
			if err := r.procs.observe(e); err != nil {
				r.stop(err)
			}
			switch e.kind {
			case failed:
				return Result{}, startError(r.cmd.Args[0], e.err)
			case gone:
				r.procs.finish(r.result.Stopped != nil)
				return r.result, nil
			case exited:
				r.exit(e.value)
			case aborted:
				r.stop(e.err)
			case started, suspended:
			}
		case sig := <-r.signals:
			r.relay(sig)
		case <-lost:
			lost = nil
			r.stop(context.Cause(r.lease.Context()))
		case <-timer.C:
		}
		timer.Reset(r.advance())
	}
}

func (r *run) exit(value int) {
	r.exitedAt = time.Now()
	r.result.Status = value
	if value < 0 {
		r.result.Status = 128 - value
		r.signalled = true
	}
}

func (r *run) relay(sig os.Signal) {
	r.procs.relay(sig.(syscall.Signal))
	r.signalled = r.signalled || slices.Contains(endingSignals, sig)
}

// stop sends TERM, once. There is no way back, even if a renewal then succeeds.
func (r *run) stop(why error) {
	if r.result.Stopped == nil {
		r.result.Stopped = why
	}
	if r.termedAt.IsZero() {
		r.termedAt = time.Now()
		r.procs.terminate()
	}
}

// advance does whatever is due, and returns the time until it must look again.
func (r *run) advance() time.Duration {
	now := time.Now()
	if trusted := r.lease.TrustedUntil(); !trusted.Equal(r.plan.trusted) {
		r.plan = planFor(trusted, now)
		r.procs.killAt(r.plan.kill)
	}
	next := r.plan.poll
	due := func(at time.Time) bool {
		wait := at.Sub(now)
		if wait > 0 {
			next = min(next, wait)
		}
		return wait <= 0
	}

	if r.termedAt.IsZero() {
		switch {
		case due(r.plan.term):
			r.stop(ErrExpiring)
		case r.cmd.MaxHold > 0 && due(r.began.Add(r.cmd.MaxHold)):
			r.stop(ErrMaxHold)
		case r.exitedAt.IsZero():
		case r.signalled:
			r.stop(nil)
		case r.cmd.OnLinger != nil && due(r.exitedAt.Add(time.Second)):
			go r.cmd.OnLinger()
			r.cmd.OnLinger = nil
		}
	}
	if !r.termedAt.IsZero() && !r.killed && (due(r.plan.kill) || due(r.termedAt.Add(Grace))) {
		r.killed = true
		r.procs.kill()
	}
	return next
}
