package faultproxy

import (
	"os"
	"time"

	"golang.org/x/sys/unix"
)

// An alarm sleeps on a timerfd. On Linux an idle Go program rounds its own
// timers up to a millisecond, which would double a delay of half of one.
type alarm struct {
	fd   int
	file *os.File // nil until first needed
}

func newAlarm() *alarm { return &alarm{} }

func (a *alarm) sleep(d time.Duration) {
	if d <= 0 {
		return
	}
	if a.file == nil {
		fd, err := unix.TimerfdCreate(unix.CLOCK_MONOTONIC, unix.TFD_NONBLOCK|unix.TFD_CLOEXEC)
		must(err)
		a.fd, a.file = fd, os.NewFile(uintptr(fd), "timerfd")
	}
	must(unix.TimerfdSettime(a.fd, 0, &unix.ItimerSpec{Value: unix.NsecToTimespec(int64(d))}, nil))
	var expirations [8]byte
	_, err := a.file.Read(expirations[:])
	must(err)
}

func (a *alarm) close() {
	if a.file != nil {
		_ = a.file.Close()
	}
}

// must stops a test or benchmark that would otherwise run without its delay.
func must(err error) {
	if err != nil {
		panic("faultproxy: timerfd: " + err.Error())
	}
}
