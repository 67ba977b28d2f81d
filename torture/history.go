//go:build unix

package main

import (
	"time"

	"golang.org/x/sys/unix"
)

// An instant is a reading of the machine's monotonic clock, which all processes share.
type instant = time.Duration

func now() instant {
	var ts unix.Timespec
	if err := unix.ClockGettime(unix.CLOCK_MONOTONIC, &ts); err != nil {
		panic(err)
	}
	return instant(ts.Nano())
}

// An outcome is what a caller learned of its operation.
type outcome string

const (
	// noEffect is also the outcome of an operation that hasn't yet done anything.
	noEffect outcome = "no effect"
	// unknown may take effect at any later time, or never.
	unknown outcome = "unknown"
	done    outcome = "done"
)

// An Op is one operation of a workload. Its client reports it before each step that has
// an effect, so the history is true at whatever point that client is killed.
type Op struct {
	ID       int64
	Client   int
	Workload string
	Key      string
	Outcome  outcome
	Error    string `json:",omitempty"`
	// Return is zero if the client died first.
	Call, Return instant

	// Token is that of the lease, if one was granted. It was held for certain from Granted
	// to Trusted, and took Weight out of Capacity.
	Token            int64   `json:",omitempty"`
	Granted, Trusted instant `json:",omitempty"`
	Weight, Capacity int64   `json:",omitempty"`

	// Value is the number that a counter was read as, the stock left, or a result of once.
	Value int64
	// Ran says that once ran this operation's function, and Abandoned that it found the key so.
	Ran, Abandoned bool `json:",omitempty"`
	// Tasks is the answer of the queue: all that its document has had applied, in order.
	Tasks []int64 `json:",omitempty"`
}

// Values of a take that are no amount.
const (
	soldOut = -1
	// replayed is a take that a retry found done, without learning what it left.
	replayed = -2
)

// A strike is a fault that happened.
type strike struct {
	Fault      string
	Client     int `json:",omitempty"`
	Start, End instant
	// LosesData says that the store was made to forget what it had acknowledged.
	LosesData bool `json:",omitempty"`
}

// A history is all that a trial's checks look at.
type history struct {
	Seed    uint64
	Strikes []strike
	Ops     []Op
}
