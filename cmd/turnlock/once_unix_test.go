//go:build linux || darwin

package main

import (
	"crypto/rand"
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/turnlock/turnlock/internal/testserver"
	"github.com/turnlock/turnlock/once"
)

func (h *host) prints(want, line string, args ...string) {
	h.t.Helper()
	require.Equal(h.t, want, h.start(line, args...).exits(0).stdout.String())
}

func (h *host) inspect(flagsAndKey string) (key inspectedKey) {
	require.NoError(h.t, json.Unmarshal([]byte(h.start("turnlock once --inspect --json "+flagsAndKey).exits(0).stdout.String()), &key))
	return key
}

// begin starts a command under a key, which runs until release.
func (h *host) begin(flagsAndKey string) *process {
	p := h.start(`turnlock once ` + flagsAndKey + ` -- sh -c 'echo begun; cat'`)
	p.stdout.expect("begun")
	return p
}

func TestOnceRunsOneOfManyCopies(t *testing.T) {
	h := newHost(t)
	h.use(testserver.Shared(t, testserver.Redis()).URL + "?namespace=" + rand.Text())
	var copies []*process
	for range 8 {
		copies = append(copies, h.start(`turnlock once k -- sh -c 'echo ran >>log; printf "\000\377%s" $$; echo noise >&2'`))
	}
	noisy := 0
	for _, p := range copies {
		require.Equal(t, copies[0].exits(0).stdout.String(), p.exits(0).stdout.String())
		noisy += strings.Count(p.stderr.String(), "noise")
	}
	require.True(t, strings.HasPrefix(copies[0].stdout.String(), "\x00\xff"))
	require.Equal(t, 1, noisy)
	h.prints("ran\n", "cat log")
}

func TestOnceRunsAFailedCommandAgain(t *testing.T) {
	h := newHost(t)
	require.Empty(t, h.start(`turnlock once k -- sh -c 'echo first; exit 3'`).exits(3).stderr.String())
	h.start(`turnlock once k -- no-such-command`).exits(127)
	h.prints("free\n", `turnlock once --inspect k`)
	h.prints("second\n", `turnlock once --retain 2d --payload a k -- echo second`)
	h.prints("second\n", `turnlock once --rerun --payload a k -- echo third`)
	h.start(`turnlock once --payload b k -- echo fourth`).exits(exitMismatch)
	require.InDelta(t, 48*3600, h.inspect("k").TimeLeft, 600)
	h.prints("", `turnlock once --forget k`)
	h.prints("fifth\n", `turnlock once k -- echo fifth`)
}

func TestOnceShowsAKeyAsPlainText(t *testing.T) {
	newHost(t).prints(`{"key":"\u009b2J\u202e","state":"free"}`+"\n", `turnlock once --inspect --json "$1"`, "\u009b2J\u202e")
}

func TestOnceWhileRunning(t *testing.T) {
	h := newHost(t)
	first := h.begin("k")
	waiter := h.start(`turnlock once k -- echo second`)
	h.start(`turnlock once -n k -- echo third`).exits(exitBusy)
	h.prints("", `turnlock once -w 2 -E 0 k -- echo third`)
	h.start(`turnlock once --forget k`).exits(exitBusy)
	h.start(`turnlock once --inspect k`).stdout.expect("^running: attempt 1")
	first.release()
	require.Equal(t, "begun\n", waiter.exits(0).stdout.String())
}

func TestOnceAfterACrash(t *testing.T) {
	h := newHost(t)
	h.begin("--ttl 3 k").signal(syscall.SIGKILL)
	refused := h.start(`turnlock once -E 0 k -- echo second`).exits(exitLost)
	require.Empty(t, refused.stdout.String())
	require.Contains(t, refused.stderr.String(), "--rerun")
	require.Equal(t, once.Abandoned, h.inspect("k").State)
	h.start(`turnlock once --rerun k -- sh -c 'echo $TURNLOCK_ATTEMPT $TURNLOCK_IDEMPOTENCY_KEY'`).exits(0).stdout.expect(`^2 [-0-9a-f]{36}\n`)
}

func TestOnceAbandonsTheKeyOfAKilledCommand(t *testing.T) {
	h := newHost(t)
	terminated := h.begin("a")
	terminated.signal(syscall.SIGTERM)
	terminated.exits(128 + 15)
	h.begin("--max-hold 2 b").exits(exitLost)
	for _, key := range []string{"a", "b"} {
		h.start(`turnlock once $1 -- true`, key).exits(exitLost)
	}
}

func TestOnceOnATerminal(t *testing.T) {
	h := newHost(t)
	s := h.shell("turnlock once a -- " + ask)
	s.expect("ready1")
	s.answer("yes")
	require.Equal(t, "0", s.status())
	h.prints("ready1\ngot:yes\n", `turnlock once a -- false`)

	first := h.begin("b")
	s.press("turnlock once b -- false\n")
	s.expect(`waiting for "b"`)
	s.press(ctrlC)
	require.Equal(t, "130", s.status())
	first.release()
	require.Equal(t, once.Done, h.inspect("b").State)
}

func TestOnceEvery(t *testing.T) {
	h := newHost(t)
	h.prints("first\n", `turnlock once --every 200w k -- echo first`)
	h.prints("first\n", `turnlock once --every "1400 Days" k -- echo second`)
	require.Greater(t, h.inspect("--every 200w k").TimeLeft, 1399*24*3600.0)
	h.prints("third\n", `turnlock once --every 1 k -- echo third`)
	h.prints("fourth\n", `sh -c 'sleep 1; turnlock once --every 1 k -- echo fourth'`)
}

func TestOneFiringOfCronIsInOnePeriod(t *testing.T) {
	monday := time.Date(2027, 1, 4, 0, 0, 0, 0, time.UTC)
	for _, every := range []time.Duration{time.Minute, time.Hour, 24 * time.Hour, 7 * 24 * time.Hour} {
		for _, skew := range []time.Duration{-5 * time.Second, 0, 50 * time.Second} {
			require.True(t, monday.Equal(periodOf(monday.Add(skew).In(time.FixedZone("", 5400)), every)), "%v %v", every, skew)
		}
		require.Equal(t, monday.Add(-every), periodOf(monday.Add(-31*time.Second), every))
	}
}

func TestOnceWithLargeOutput(t *testing.T) {
	h := newHost(t)
	for range 2 {
		require.Len(t, h.start(`turnlock once fits -- head -c 1047552 /dev/zero`).exits(0).stdout.String(), once.MaxResult)
	}
	const line = `turnlock once over -- sh -c 'echo ran >>log; head -c 3000000 /dev/zero'`
	require.Len(t, h.start(line).exits(0).stdout.String(), 3_000_000)
	require.Empty(t, h.start(line).exits(exitNoOutput).stdout.String())
	h.prints("ran\n", "cat log")
}

func TestOnceOutlastsItsReader(t *testing.T) {
	h := newHost(t)
	h.prints("1\n", `sh -c 'turnlock once k -- seq 100000 | head -n 1'`)
	h.prints("100000\n", `sh -c 'turnlock once k -- false | tail -n 1'`)
	if _, err := os.Stat("/dev/full"); err == nil {
		h.start(`turnlock once full -- echo kept >/dev/full`).exits(exitNoOutput)
		h.prints("kept\n", `turnlock once full -- false`)
	}
}

func TestOnceDoesNotWaitForADaemonWithItsOutput(t *testing.T) {
	h := newHost(t)
	require.NoError(t, syscall.Mkfifo(filepath.Join(h.dir, "stop"), 0o600))
	daemon := `use POSIX; pipe(R, W); if (fork) { close W; <R>; print "started\n"; exit } setsid; close STDERR; close W; alarm 60; open F, "stop"`
	h.prints("started\n", `turnlock once k -- perl -e "$1"`, daemon)
	h.prints("", `sh -c ': >stop'`)
}

func TestOnceRefusals(t *testing.T) {
	h := newHost(t)
	for line, cause := range map[string]string{
		`k -- turnlock once k -- true`:      "would never end",
		`k echo -h`:                         "put --",
		`-- true`:                           "the key is missing",
		`" " -- true`:                       "the key is empty",
		`--every 0 k -- true`:               "--every must be",
		`--every 1d --retain 1h k -- true`:  "twice in a period",
		`--every 1M k -- true`:              "minutes or months",
		`--retain "6 M" k -- true`:          "minutes or months",
		`--inspect k -- true`:               "no command",
		`--forget --rerun k`:                "contradict",
		`$(printf %01100d 0) -- echo never`: "the limit is 1024",
	} {
		require.Contains(t, h.start("turnlock once "+line).exits(exitUsage).stderr.String(), cause)
	}
	h.prints("nested\n", `turnlock run k -- turnlock once k -- turnlock once j -- echo nested`)
}
