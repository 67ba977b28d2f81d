//go:build linux || darwin

package main

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestEverySubcommandHasExamples(t *testing.T) {
	h := newHost(t)
	h.start("turnlock --version").exits(0).stdout.expect(`^turnlock version \S+ \(go`)
	help := h.start("turnlock --help").exits(0).stdout
	help.expect("Examples:")
	commands := help.expect(`(?s)Available Commands:\n(.*?)\n\n`)
	require.Contains(t, commands, "hold")
	for line := range strings.Lines(commands) {
		if name := strings.Fields(line)[0]; name != "help" {
			h.start("turnlock help " + name).exits(0).stdout.expect(`Examples:\n.*turnlock ` + name)
		}
	}
}

func TestCompletionOffersOnlyNamesThatAShellTakesLiterally(t *testing.T) {
	h := newHost(t)
	for _, name := range []string{"jobs/backup", "jobs/$(date)", "other"} {
		h.hold(`"$1"`, name)
	}
	for words, offered := range map[string]string{
		"revoke jo":                     "jobs/backup\n:4\n",
		"run -n ''":                     "jobs/backup\nother\n:4\n",
		"run job -- ./":                 ":0\n",
		"hold --ttl ''":                 ":4\n",
		"ls --store sqlite:other.db ''": ":4\n",
	} {
		assert.Equal(t, offered, h.start("turnlock __complete "+words).exits(0).stdout.String(), words)
	}
}
