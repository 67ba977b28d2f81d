//go:build linux || darwin

package main

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/turnlock/turnlock"
)

func TestWatchPrintsEachChangeAndOutlastsAnOutage(t *testing.T) {
	h := newHost(t)
	proxy, url := h.proxied()
	watch := h.start(`turnlock ls --watch --json --interval 0.1 --store "$1"`, url)
	watch.stdout.expect(`^\[\]\n`)
	holder := h.hold("job")
	watch.stdout.expect(`^\[\{"name":"job".*\n`)
	proxy.Cut()
	watch.stderr.expect("still trying")
	holder.release()
	require.NoError(t, proxy.Heal())
	watch.stdout.expect(`^\[\]\n`)
}

func TestWatchRedrawsATerminal(t *testing.T) {
	h := newHost(t)
	s := h.shell("TERM=xterm turnlock ls --watch --interval 0.1")
	s.expect(`\x1b\[H.*locks: 0`)
	holder := h.hold(`"$1"`, "job\x1b[2J")
	s.expect(`\n"job\\x1b\[2J" +held`)
	holder.release()
	s.expect(`locks: 0`)
	s.press(ctrlC)
	assert.Equal(t, "130", s.status())
}

func TestANarrowScreenKeepsTheTimesAndBothEndsOfAName(t *testing.T) {
	states := []turnlock.State{{
		Name:    "start/" + strings.Repeat("é", 100) + "/end",
		Holders: []turnlock.Entry{{Mode: turnlock.ModeWrite, Owner: "web1:4121", Token: 1798919881204417, TimeLeft: time.Minute}},
	}}
	assert.Contains(t, screenLines(states, nil, 200, 24)[3], "1798919881204417")
	narrow := screenLines(states, nil, 80, 24)[3]
	assert.Regexp(t, `^start/é+…é+/end +held +write +web1:4121 +0s +1m0s$`, narrow)
	assert.LessOrEqual(t, len([]rune(narrow)), 80)
}

func TestTheScreenFitsAndShowsTheLongestQueue(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var states []turnlock.State
		longest := 0
		for i, waiters := range rapid.SliceOf(rapid.IntRange(0, 50)).Draw(t, "waiters") {
			holders := rapid.IntRange(1, 50).Draw(t, "holders")
			states = append(states, turnlock.State{
				Name: fmt.Sprintf("lock%03d", i), Holders: make([]turnlock.Entry, holders), Waiters: make([]turnlock.Entry, waiters),
			})
			if waiters > len(states[longest].Waiters) {
				longest = i
			}
		}
		height := rapid.IntRange(0, 100).Draw(t, "height")
		lines := screenLines(states, nil, 80, height)
		require.LessOrEqual(t, len(lines), height)
		require.LessOrEqual(t, len(screenLines(nil, errors.New(strings.Repeat("x", 500)), 10, height)), height)
		if _, waiters := census(states); waiters > 0 && height >= 8 {
			require.Regexp(t, states[longest].Name+" +waiting", strings.Join(lines, "\n"))
		}
	})
}
