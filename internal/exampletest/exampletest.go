// Package exampletest runs the examples that need a server, which only a test can start or
// skip without. They have a "Prints:" comment where others have "Output:".
package exampletest

import (
	"os"
	"path/filepath"
	"reflect"
	"regexp"
	"runtime"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

var exampleSource = regexp.MustCompile(`(?ms)^func (Example\w*)\(\) \{$(.*?)^\}$`)

// Run checks what each example prints, and that none of the package's with such a comment is
// left out. It replaces os.Stdout meanwhile, so t must not be parallel.
func Run(t *testing.T, examples ...func()) {
	want := comments(t)
	for _, example := range examples {
		name := filepath.Ext(runtime.FuncForPC(reflect.ValueOf(example).Pointer()).Name())[1:]
		assert.Equal(t, want[name], PrintedBy(t, example), name)
		delete(want, name)
	}
	assert.Empty(t, want, "these examples were not run")
}

// comments returns what the examples in the working directory say that they print.
func comments(t *testing.T) map[string]string {
	files, err := filepath.Glob("*example*_test.go")
	require.NoError(t, err)
	prints := map[string]string{}
	for _, file := range files {
		source, err := os.ReadFile(file)
		require.NoError(t, err)
		for _, match := range exampleSource.FindAllStringSubmatch(strings.ReplaceAll(string(source), "\r", ""), -1) {
			if _, comment, ok := strings.Cut(match[2], "// Prints:\n"); ok {
				prints[match[1]] = strings.ReplaceAll(comment, "\t// ", "")
			}
		}
	}
	return prints
}

// PrintedBy returns what example writes to os.Stdout.
func PrintedBy(t *testing.T, example func()) string {
	file, err := os.Create(filepath.Join(t.TempDir(), "stdout"))
	require.NoError(t, err)
	defer file.Close()
	defer func(stdout *os.File) { os.Stdout = stdout }(os.Stdout)
	os.Stdout = file
	example()
	printed, err := os.ReadFile(file.Name())
	require.NoError(t, err)
	return string(printed)
}
