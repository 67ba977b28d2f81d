package serial

import (
	"errors"
	"fmt"
	"strings"

	"github.com/redis/go-redis/v9"

	"github.com/turnlock/turnlock"
)

// Match these with [errors.Is], beside those of package turnlock.
var (
	// ErrFull says that the queue had no room, and the task was not added.
	ErrFull = turnlock.ErrQueueFull
	// ErrRejected says that the handler turned the task down. See [RejectedError].
	ErrRejected = errors.New("task rejected")
	// ErrFailed says that the task used up its attempts and is now a dead letter.
	ErrFailed = errors.New("task failed")
)

// RejectedError is an [ErrRejected] with the handler's reason.
type RejectedError struct{ Reason string }

// Reject returns the error with which a handler turns a task down for good, as when an item
// is sold out. The task changes nothing, is not retried and is no dead letter.
func Reject(reason string) error { return &RejectedError{reason} }

// Error gives the handler's reason.
func (e *RejectedError) Error() string { return "serial: task rejected: " + e.Reason }

// Unwrap returns [ErrRejected].
func (e *RejectedError) Unwrap() error { return ErrRejected }

func invalid(format string, args ...any) error {
	return fmt.Errorf("serial: %w: %s", turnlock.ErrInvalid, fmt.Sprintf(format, args...))
}

func unknown(cause error) error {
	return fmt.Errorf("serial: %w: %w", turnlock.ErrUnknownOutcome, cause)
}

// classify tells the answers by which Redis declined a command from a lack of any.
func classify(err error) error {
	if err == nil {
		return nil
	}
	if reply, ok := errors.AsType[redis.Error](err); ok {
		text := reply.Error()
		if _, why, ours := strings.Cut(text, "SERIAL "); ours {
			return fmt.Errorf("serial: %w: %s", turnlock.ErrRefused, why)
		}
		if strings.Contains(text, "executing the script can't") { // a missing permission, in 6.2
			return fmt.Errorf("serial: %w: %w", turnlock.ErrRefused, err)
		}
		if strings.Contains(text, "OOM ") {
			return fmt.Errorf("serial: %w: Redis is out of memory", ErrFull)
		}
	}
	if redis.IsAuthError(err) || redis.IsPermissionError(err) || errors.Is(err, redis.ErrClosed) {
		return fmt.Errorf("serial: %w: %w", turnlock.ErrRefused, err)
	}
	return fmt.Errorf("serial: %w: %w", turnlock.ErrUnavailable, err)
}

// written is classify for a write.
func written(err error) error {
	if errors.Is(classify(err), turnlock.ErrUnavailable) {
		return unknown(err)
	}
	return classify(err)
}
