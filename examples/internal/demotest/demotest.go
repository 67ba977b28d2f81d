// Package demotest runs an example's test binary as the example.
package demotest

import (
	"context"
	"os"
	"os/exec"
	"testing"
	"time"

	"github.com/turnlock/turnlock/internal/testserver"
)

const asMain = "TURNLOCK_EXAMPLE_AS_MAIN"

// Main is the example's TestMain.
func Main(m *testing.M, main func()) {
	if os.Getenv(asMain) != "" {
		main()
		return
	}
	testserver.Main(m)
}

// Run returns the output and the error of the example's process.
func Run(t *testing.T, args ...string) (string, error) {
	ctx, cancel := context.WithTimeout(t.Context(), 3*time.Minute)
	defer cancel()
	cmd := exec.CommandContext(ctx, os.Args[0], args...)
	cmd.Env, cmd.WaitDelay = append(os.Environ(), asMain+"=1", "GORACE=atexit_sleep_ms=0"), time.Second
	out, err := cmd.CombinedOutput()
	return string(out), err
}
