package supervise

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
)

// StartError reports a command that could not be started.
type StartError struct {
	Program string
	// Status is what a shell would exit with: 127 if the program was not found,
	// and 126 if it could not be run.
	Status int
	Err    error
}

func (e *StartError) Error() string { return fmt.Sprintf("cannot run %q: %v", e.Program, e.Err) }

// Unwrap returns the system's error.
func (e *StartError) Unwrap() error { return e.Err }

func startError(program string, err error) *StartError {
	for errors.Unwrap(err) != nil { // the wrappers only repeat the program's name
		err = errors.Unwrap(err)
	}
	if errors.Is(err, exec.ErrNotFound) || errors.Is(err, fs.ErrNotExist) {
		return &StartError{program, 127, err}
	}
	return &StartError{program, 126, err}
}

func lookPath(program string) (string, error) {
	path, err := exec.LookPath(program)
	if err == nil || errors.Is(err, exec.ErrDot) && relativePathIsExplicit {
		return path, nil
	}
	if errors.Is(err, exec.ErrNotFound) {
		// LookPath skips files that are not executable; a shell names that cause.
		for _, dir := range filepath.SplitList(os.Getenv("PATH")) {
			if info, statErr := os.Stat(filepath.Join(dir, program)); statErr == nil && !info.IsDir() {
				err = fs.ErrPermission
			}
		}
	}
	return "", startError(program, err)
}
