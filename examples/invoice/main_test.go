package main

import (
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/turnlock/turnlock/internal/exampletest"
)

func TestTheREADMEShowsThisProgram(t *testing.T) {
	source, err := os.ReadFile("main.go")
	require.NoError(t, err)
	readme, err := os.ReadFile("../../README.md")
	require.NoError(t, err)
	_, program, _ := strings.Cut(string(source), "\n")
	require.Contains(t, string(readme), "```go\n"+program+"```")
}

func TestItTakesTheLock(t *testing.T) {
	t.Chdir(t.TempDir())
	require.Regexp(t, `^sending invoice 42 with fencing token \d{16}\n$`, exampletest.PrintedBy(t, main))
}
