package supervise

import (
	"context"
	"os"
	"time"
)

// Watch is for work that can be told to stop, but not killed. It returns the reason at the
// moment when a job would get TERM, or the cause of ctx if that ends first.
func Watch(ctx context.Context, lease Lease, maxHold time.Duration) error {
	if maxHold > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeoutCause(ctx, maxHold, ErrMaxHold)
		defer cancel()
	}
	var p plan
	for {
		now := time.Now()
		p.update(lease.TrustedUntil(), now)
		select {
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-lease.Context().Done():
			return context.Cause(lease.Context())
		default:
		}
		if !p.term().After(now) {
			return ErrExpiring
		}
		select {
		case <-ctx.Done():
		case <-lease.Context().Done():
		case <-time.After(min(p.poll(), p.term().Sub(now))):
		}
	}
}

// Signals takes over the signals that would end this process, for a program without a [Job].
func Signals() <-chan os.Signal {
	signals := make(chan os.Signal, 1)
	catch(signals, endingSignals...)
	return signals
}
