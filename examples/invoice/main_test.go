package main

import (
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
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
	out, err := os.Create("stdout")
	require.NoError(t, err)
	defer out.Close()
	defer func(stdout *os.File) { os.Stdout = stdout }(os.Stdout)
	os.Stdout = out //nolint:reassign // main prints to it

	main()

	printed, err := os.ReadFile(out.Name())
	require.NoError(t, err)
	require.Regexp(t, `^sending invoice 42 with fencing token \d{16}\n$`, string(printed))
}
