//go:build !linux

package faultproxy

import "time"

// An alarm sleeps on Go's own timers, which are fine-grained outside Linux.
type alarm struct{}

func newAlarm() *alarm { return &alarm{} }

func (*alarm) sleep(d time.Duration) { time.Sleep(d) }

func (*alarm) close() {}
