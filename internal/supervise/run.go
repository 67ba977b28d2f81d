package supervise

import (
	"context"
	"os"
	"slices"
	"syscall"
	"time"
)

// jitter is how far two readings of TrustedUntil may differ and mean the same.
const jitter = time.Millisecond

// A plan says when to stop a job if its lease is not renewed again: in the last
// sixth of the trust that the latest renewal gave. A lease is renewed with two
// thirds left, so an outage of one third leaves a sixth for a retry to succeed.
// The shares are not of the TTL, because a lease granted after a wait starts
// with only a few seconds.
type plan struct {
	trusted time.Time     // the latest reading
	peak    time.Time     // the furthest reading
	window  time.Duration // the trust that was left at the peak
}

// update takes a reading, and says whether the plan has changed. Trust shrinks
// when the machine has slept or the store has lost the lease.
func (p *plan) update(trusted, now time.Time) bool {
	if trusted.Sub(p.peak) > jitter {
		p.peak, p.window = trusted, max(trusted.Sub(now), 0)
	}
	if trusted.Sub(p.trusted).Abs() <= jitter {
		return false
	}
	p.trusted = trusted
	return true
}

func (p *plan) lead() time.Duration { return min(p.window/6, Grace*4/3) }
func (p *plan) term() time.Time     { return p.trusted.Add(-p.lead()) }
func (p *plan) kill() time.Time     { return p.trusted.Add(-p.lead() / 4) }

// poll is how often to take a reading.
func (p *plan) poll() time.Duration { return min(max(p.window/20, time.Millisecond), time.Second) }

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
	if r.plan.update(r.lease.TrustedUntil(), now) {
		r.procs.killAt(r.plan.kill())
	}
	next := r.plan.poll()
	due := func(at time.Time) bool {
		wait := at.Sub(now)
		if wait > 0 {
			next = min(next, wait)
		}
		return wait <= 0
	}

	if r.termedAt.IsZero() {
		switch {
		case due(r.plan.term()):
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
	if !r.termedAt.IsZero() && !r.killed && (due(r.plan.kill()) || due(r.termedAt.Add(Grace))) {
		r.killed = true
		r.procs.kill()
	}
	return next
}
