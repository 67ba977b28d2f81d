package main

import (
	"bytes"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"sync/atomic"
	"syscall"

	"github.com/turnlock/turnlock/once"
)

// capture passes a command's output on as it comes, and keeps a copy.
type capture struct {
	in  *os.File // the command's end of the pipe
	out io.Writer
	// The pipe never reaches its end while a daemon has it open. So once the job is gone, a
	// random text is written to it, which is known to come after all of the job's output.
	last atomic.Pointer[[]byte]
	done chan struct{}

	// Set when done is closed.
	kept []byte
	err  error // from writing to out
}

func newCapture(out io.Writer) (*capture, error) {
	r, w, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	// A reader that leaves, as head does, must not kill a command half-way.
	if !signal.Ignored(syscall.SIGPIPE) {
		signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
	}
	c := &capture{in: w, out: out, done: make(chan struct{})}
	go c.copy(r)
	return c, nil
}

func (c *capture) copy(r io.ReadCloser) {
	defer close(c.done)
	defer r.Close()
	var tail []byte
	for buffer := make([]byte, 64<<10); ; {
		n, err := r.Read(buffer)
		last := c.last.Load()
		if last == nil && err == nil {
			c.pass(buffer[:n])
			continue
		}
		tail = append(tail, buffer[:n]...)
		if last != nil {
			if before, _, found := bytes.Cut(tail, *last); found {
				tail, err = before, io.EOF
			}
		}
		if err != nil {
			c.pass(tail)
			return
		}
	}
}

func (c *capture) pass(b []byte) {
	// One byte too many tells package once that the output can't be stored.
	c.kept = append(c.kept, b[:min(len(b), once.MaxResult+1-len(c.kept))]...)
	if c.err == nil && len(b) > 0 {
		_, c.err = c.out.Write(b)
	}
}

// end returns the output of a job that is gone.
func (c *capture) end() []byte {
	last := []byte(rand.Text())
	c.last.Store(&last)
	_, _ = c.in.Write(last)
	_ = c.in.Close()
	<-c.done
	return c.kept
}

// outputError reports a failure to print, unless the reader had seen enough.
func outputError(err error) error {
	if err == nil || errors.Is(err, syscall.EPIPE) {
		return nil
	}
	return &exitError{exitNoOutput, fmt.Errorf("the key is done, but its output could not be written: %w", err)}
}
