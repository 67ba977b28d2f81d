//go:build linux || darwin

package main

import (
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/creack/pty"
	"github.com/stretchr/testify/require"
)

const (
	ctrlC = "\x03"
	ctrlZ = "\x1a"
	// ask reads a line from the terminal, which stty first makes it acquire. Its
	// output differs from its own text, which the terminal echoes.
	ask = `sh -c 'stty echo </dev/tty; echo "ready"1; read a </dev/tty; echo "got:$a"'`
)

type screen struct {
	*stream
	keyboard io.Writer
}

// terminal runs a program as the leader of a new terminal's session.
func (h *host) terminal(args ...string) screen {
	cmd := exec.Command(args[0], args[1:]...)
	cmd.Dir, cmd.Env = h.dir, append([]string{"PS1=prompt>", "TERM=dumb", "HISTFILE="}, h.env...)
	master, err := pty.Start(cmd)
	require.NoError(h.t, err)
	s := screen{newStream(h.t), master}
	go func() { _, _ = io.Copy(s, master) }()
	h.t.Cleanup(func() {
		_ = cmd.Process.Kill()
		master.Close()
		_ = cmd.Wait()
	})
	return s
}

// shell starts an interactive shell, and types a line into it.
func (h *host) shell(line string) screen {
	s := h.terminal("bash", "--norc", "--noprofile", "--noediting", "-i")
	s.expect("prompt>")
	s.press(line + "\n")
	return s
}

func (s screen) press(keys string) {
	_, err := io.WriteString(s.keyboard, keys)
	require.NoError(s.t, err)
}

func (s screen) answer(text string) {
	s.t.Helper()
	s.press(text + "\n")
	s.expect("got:" + text)
}

func (s screen) status() string {
	s.t.Helper()
	s.expect("prompt>")
	s.press("echo status=$?\n")
	return s.expect(`status=(\d+)\s`)
}

func (h *host) script(text string) {
	require.NoError(h.t, os.WriteFile(filepath.Join(h.dir, "script"), []byte(text), 0o600))
}

// The ways to wrap a command that decide how it comes by the terminal.
var wrappings = map[string]string{
	"alone":       "turnlock run a -- " + ask,
	"nested":      "turnlock run a -- turnlock run b -- " + ask,
	"pipe":        "turnlock run a -- " + ask + " | cat",
	"nested pipe": "turnlock run a -- turnlock run b -- " + ask + " | cat",
	"no stdin":    "turnlock run a -- " + ask + " </dev/null",
}

func TestCtrlZAndFgSuspendAndResumeTheCommand(t *testing.T) {
	for name, line := range wrappings {
		t.Run(name, func(t *testing.T) {
			s := newHost(t).shell(line)
			s.expect("ready1")
			s.press(ctrlZ)
			s.expect(`(?s)Stopped.*prompt>`)
			s.press("fg\n")
			s.answer("yes")
			require.Equal(t, "0", s.status())
		})
	}
}

func TestCtrlZSuspendsACommandThatNeverHadTheTerminal(t *testing.T) {
	s := newHost(t).shell(`turnlock run a -- sh -c 'echo pid=$$; exec sleep 20' | cat`)
	pid := s.pid()
	s.press(ctrlZ)
	s.expect(`(?s)Stopped.*prompt>`)
	s.press(fmt.Sprintf("kill %d; fg\n", pid)) // TERM stays pending until it is resumed
	s.expect("cat")
	require.Equal(t, "0", s.status())
}

func TestAScriptGetsTheTerminalBack(t *testing.T) {
	for name, line := range wrappings {
		t.Run(name, func(t *testing.T) {
			h := newHost(t)
			h.script(line + "\n" + ask)
			s := h.shell("sh script")
			for _, text := range []string{"inside", "after"} {
				s.expect("ready1")
				s.answer(text)
			}
		})
	}
}

func TestCtrlCEndsTheScriptAndFreesTheLock(t *testing.T) {
	for name, line := range wrappings {
		t.Run(name, func(t *testing.T) {
			h := newHost(t)
			h.script(line + "\necho carried on")
			s := h.shell("bash script")
			s.expect("ready1")
			s.press(ctrlC)
			require.Equal(t, "130", s.status())
			require.NotContains(t, s.String(), "carried on")
			require.Empty(t, h.list())
		})
	}
}

func TestAPagerAndTheCommandShareTheKeyboard(t *testing.T) {
	h := newHost(t)
	h.script(`turnlock run a -- sh -c 'read a; echo "got:$a"; cat pipe' |
		{ read line; echo "$line"; read b </dev/tty; echo "got:$b"; echo >pipe; cat; }`)
	s := h.shell("mkfifo pipe; set -m; . ./script")
	s.answer("command")
	s.answer("pager")
	require.Equal(t, "0", s.status())
}

func TestABackgroundRunLeavesTheTerminalToTheShell(t *testing.T) {
	s := newHost(t).shell("set -b; turnlock run a -- " + ask + " &")
	s.expect("Stopped")
	s.press("fg\n")
	s.answer("yes")
	require.Equal(t, "0", s.status())
}

func TestCtrlZIsIgnoredWhereNoShellCouldResume(t *testing.T) {
	s := newHost(t).terminal("sh", "-c", "exec turnlock run a -- "+ask)
	s.expect("ready1")
	s.press(ctrlZ)
	s.answer("yes")
}

func TestAStoppedCommandDoesNotLeaveTheTerminalRaw(t *testing.T) {
	h := newHost(t)
	h.script(`before=$(stty -g); turnlock run --max-hold 1 a -- sh -c 'stty raw -echo; sleep 20'; test "$before" = "$(stty -g)"`)
	require.Equal(t, "0", h.shell("sh script").status())
}

func TestAWaiterShowsTheHolderAndItsPlace(t *testing.T) {
	h := newHost(t)
	h.hold("job")
	ahead := h.start("turnlock run job -- true")
	h.awaitWaiters(1)
	s := h.shell("turnlock run job -- true")
	require.Equal(t, cell(h.list()[0].Holders[0].Owner), s.expect(`waiting for "job", held by (.+); number 2 in the queue`))
	require.Empty(t, ahead.stderr.String(), "without a terminal, waiting is silent")
	s.press(ctrlC)
	require.Equal(t, "130", s.status())
}
