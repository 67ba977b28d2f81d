package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"time"
)

func commandRows(ctx context.Context, sc *scope) ([]row, error) {
	dir, err := sc.tempDir()
	if err != nil {
		return nil, err
	}
	program, err := buildCommand(ctx, dir)
	if err != nil {
		return nil, err
	}
	store := "sqlite:" + filepath.Join(dir, "locks.db")
	wrappers := []library{
		wrapper(ours, func(name string) []string {
			return []string{program, "run", "--store", store, name, "--"}
		}),
		wrapper("flock", func(name string) []string {
			return []string{"flock", filepath.Join(dir, name)}
		}),
	}
	const round = 500 * time.Millisecond
	return []row{
		lockWorkload{clients: 1, goroutines: 1}.
			row("one process at a time", wrappers, round, throughput(0)),
		lockWorkload{clients: 8, goroutines: 1}.
			row("8 processes, one name", wrappers, round, throughput(0), longestWait(0)),
		lockWorkload{clients: 8, goroutines: 1, naming: namePerGoroutine}.
			row("8 processes, distinct names", wrappers, round, throughput(0)),
	}, nil
}

// buildCommand builds the turnlock command into dir, in its own module.
func buildCommand(ctx context.Context, dir string) (string, error) {
	program := filepath.Join(dir, "turnlock")
	build := exec.CommandContext(ctx, "go", "-C", "..", "build", "-o", program, "./cmd/turnlock")
	build.Env = append(build.Environ(), "CGO_ENABLED=0")
	if out, err := build.CombinedOutput(); err != nil {
		return "", fmt.Errorf("build the command (run this in bench/): %w\n%s", err, out)
	}
	return program, nil
}

// wrapper takes a lock by running cat under a locking command. The lock is held
// from when cat echoes a byte until its input is closed.
func wrapper(name string, argv func(lockName string) []string) library {
	lock := func(ctx context.Context, lockName string, _ bool) (unlockFunc, error) {
		args := append(argv(lockName), "cat")
		cmd := exec.CommandContext(ctx, args[0], args[1:]...)
		cmd.Stderr = os.Stderr
		stdin, err := cmd.StdinPipe()
		if err != nil {
			return nil, err
		}
		stdout, err := cmd.StdoutPipe()
		if err != nil {
			return nil, err
		}
		if err := cmd.Start(); err != nil {
			return nil, err
		}
		unlock := func(context.Context) error { return errors.Join(stdin.Close(), cmd.Wait()) }
		echo := []byte{'\n'}
		if _, err = stdin.Write(echo); err == nil {
			_, err = io.ReadFull(stdout, echo)
		}
		if err != nil {
			return nil, errors.Join(err, unlock(ctx))
		}
		return unlock, nil
	}
	return library{name, func(context.Context, *scope, lockWorkload) (lockFunc, error) { return lock, nil }}
}
