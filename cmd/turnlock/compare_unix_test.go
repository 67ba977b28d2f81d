//go:build linux || darwin

package main

import (
	"context"
	"encoding/json"
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/turnlock/turnlock/internal/compare"
	"github.com/turnlock/turnlock/internal/testserver"
)

// onOwnRedis returns a host whose store must be empty when the test ends.
func onOwnRedis(t *testing.T) *host {
	h := newHost(t)
	server := testserver.Start(t, testserver.Redis())
	h.use(server.URL)
	t.Cleanup(func() {
		client := redis.NewClient(&redis.Options{Addr: server.Addr})
		defer client.Close()
		keys, err := client.Keys(context.Background(), "*").Result()
		require.NoError(t, err)
		assert.Empty(t, keys)
	})
	return h
}

func TestCompareReports(t *testing.T) {
	h := onOwnRedis(t)
	p := h.start("turnlock compare --duration 0.2 --goroutines 2").exits(0)
	p.stderr.expect(`\[3/3\] lock\n`)
	p.stdout.expect(`read-check-write .* [1-9][\d,]*\n`)
	p.stdout.expect(`lock .* 0\n`)
	assert.NotContains(t, p.stdout.String()+p.stderr.String(), "\x1b")

	p = h.start("turnlock compare -q --duration 10ms --clients 3 --only plain --json --html page.html").exits(0)
	assert.Empty(t, p.stderr.String())
	var report compare.Report
	require.NoError(t, json.Unmarshal([]byte(p.stdout.String()), &report))
	require.Len(t, report.Results, 1)
	assert.Equal(t, 3, report.Clients)
	page, err := os.ReadFile(filepath.Join(h.dir, "page.html"))
	require.NoError(t, err)
	assert.Contains(t, string(page), "3 clients × 16 goroutines")
}

func TestCompareCleansUpAfterSignals(t *testing.T) {
	h := onOwnRedis(t)
	for _, sig := range []syscall.Signal{syscall.SIGINT, syscall.SIGTERM} {
		p := h.start("turnlock compare --duration 10m --clients 1 --html page.html")
		p.stderr.expect(`\[1/3\]`)
		p.signal(sig)
		_ = p.cmd.Process.Signal(sig) // an impatient second one, unless it has ended
		p.exits(128 + int(sig)).stderr.expect("interrupted; nothing is left")
		assert.NoFileExists(t, filepath.Join(h.dir, "page.html"))
	}
}

func TestCompareSaysWhatToGive(t *testing.T) {
	h := newHost(t)
	for args, want := range map[string]string{
		"":                         "holds only locks.*mongodb://",
		"--store ''":               "needs the database",
		"--html missing/page.html": "--html: .*no such file",
		"--redis ' '":              "--redis is empty",
	} {
		h.start("turnlock compare " + args).exits(exitUsage).stderr.expect(want)
	}
	assert.NoFileExists(t, filepath.Join(h.dir, "locks.db"))
}
