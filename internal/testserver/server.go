// Package testserver runs real database servers for tests and benchmarks.
//
// A [Spec] describes a server. [Launch] starts one and returns errors; [Start]
// and [Shared] do so for a test. Servers are found on PATH, listen on loopback
// and keep their data in a temporary directory.
package testserver

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"
)

const (
	startTimeout = 5 * time.Minute
	bindAttempts = 5
	pollInterval = 10 * time.Millisecond
)

// ErrNotInstalled means that a server's program is not on PATH.
var ErrNotInstalled = errors.New("server not installed")

var errPortTaken = errors.New("port taken")

// Spec describes how to run one kind of server.
type Spec struct {
	// Name tells configurations apart: [Shared] keeps one server for each.
	Name string
	// Program is looked up on PATH.
	Program string
	// Package is the conda-forge package that provides Program.
	Package string
	// Args returns the program's arguments. It must use s.Port and s.Dir.
	Args func(s *Server) []string
	// Env, if set, returns additions to the environment.
	Env func(s *Server) []string
	// Prepare, if set, runs before every start. It may fill s.Dir and adjust the command.
	Prepare func(s *Server, cmd *exec.Cmd) error
	// URL returns the URL that reaches the server at addr.
	URL func(addr string) string
	// Listening is what the program prints once it has bound its port. A
	// successful dial would not do: another process may have won the port.
	Listening string
	// Setup, if set, runs after every start and returns once the server is usable.
	Setup func(ctx context.Context, s *Server) error
}

// Server is a running server. Its methods are not safe for concurrent use.
type Server struct {
	Addr string // 127.0.0.1:Port
	Port int
	URL  string
	Dir  string // the data directory

	spec Spec
	root string   // holds Dir and the log
	proc *process // nil while stopped
}

// Launch starts a server and waits until it is usable. The caller must Close it.
func Launch(ctx context.Context, spec Spec) (*Server, error) {
	if _, err := exec.LookPath(spec.Program); err != nil {
		return nil, fmt.Errorf("%w: %s is not on PATH; install it (conda-forge package %q), "+
			"or install micromamba and use make, which then fetches it", ErrNotInstalled, spec.Program, spec.Package)
	}
	for attempt := 1; ; attempt++ {
		s, err := launchOnFreePort(ctx, spec)
		if !errors.Is(err, errPortTaken) || attempt == bindAttempts {
			return s, err
		}
	}
}

func launchOnFreePort(ctx context.Context, spec Spec) (*Server, error) {
	port, err := FreePort()
	if err != nil {
		return nil, err
	}
	root, err := os.MkdirTemp("", "turnlock-"+spec.Program+"-")
	if err != nil {
		return nil, err
	}
	s := &Server{Addr: loopback(port), Port: port, Dir: filepath.Join(root, "data"), spec: spec, root: root}
	s.URL = spec.URL(s.Addr)
	if err := s.start(ctx); err != nil {
		return nil, errors.Join(err, s.Close())
	}
	return s, nil
}

const firstPort, portCount = 10000, 12000

var (
	portOrder  = sync.OnceValue(func() []int { return rand.Perm(portCount) })
	portsTried atomic.Int64
)

// FreePort returns a loopback port that was free a moment ago. It lies below
// the range given to outgoing connections, and calls take the ports in turn, so
// neither takes it while its listener is down.
func FreePort() (int, error) {
	var err error
	for range 100 {
		port := firstPort + portOrder()[portsTried.Add(1)%portCount]
		var l net.Listener
		if l, err = net.Listen("tcp", loopback(port)); err == nil {
			return port, l.Close()
		}
	}
	return 0, fmt.Errorf("find a free port: %w", err)
}

func loopback(port int) string { return "127.0.0.1:" + strconv.Itoa(port) }

// URLVia returns the URL that reaches the server through a proxy at addr.
func (s *Server) URLVia(addr string) string { return s.spec.URL(addr) }

// Log returns what the server has printed since it last started.
func (s *Server) Log() string {
	out, _ := os.ReadFile(s.logPath())
	return string(out)
}

func (s *Server) logPath() string { return filepath.Join(s.root, "log") }

// Stop shuts the server down cleanly, so that it saves its data.
func (s *Server) Stop() {
	if s.proc != nil {
		s.proc.terminate()
		s.Kill()
	}
}

// Kill ends the server as a crash would.
func (s *Server) Kill() {
	if s.proc != nil {
		s.proc.kill()
		s.proc = nil
	}
}

// Signal sends sig to the server, for instance to suspend it.
func (s *Server) Signal(sig os.Signal) error {
	if s.proc == nil {
		return os.ErrProcessDone
	}
	return s.proc.cmd.Process.Signal(sig)
}

// Data says what becomes of a server's data in a restart.
type Data int

// The choices for [Server.Restart].
const (
	KeepData Data = iota
	LoseData
)

// Restart stops the server, if it is running, and starts it on the same port.
func (s *Server) Restart(ctx context.Context, data Data) error {
	if data == LoseData {
		s.Kill()
		if err := os.RemoveAll(s.Dir); err != nil {
			return err
		}
	}
	s.Stop()
	return s.start(ctx)
}

// Close kills the server and deletes its data.
func (s *Server) Close() error {
	s.Kill()
	return os.RemoveAll(s.root)
}

func (s *Server) start(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, startTimeout)
	defer cancel()
	if err := os.MkdirAll(s.Dir, 0o700); err != nil {
		return err
	}
	log, err := os.Create(s.logPath())
	if err != nil {
		return err
	}
	defer log.Close()

	cmd := exec.Command(s.spec.Program, s.spec.Args(s)...)
	cmd.Dir, cmd.Stdout, cmd.Stderr = s.Dir, log, log
	if s.spec.Env != nil {
		cmd.Env = append(cmd.Environ(), s.spec.Env(s)...)
	}
	if s.spec.Prepare != nil {
		if err := s.spec.Prepare(s, cmd); err != nil {
			return fmt.Errorf("prepare %s: %w", s.spec.Name, err)
		}
	}
	if s.proc, err = startProcess(cmd, s.root); err != nil {
		return fmt.Errorf("start %s: %w", s.spec.Name, err)
	}
	err = s.awaitListening(ctx)
	if err == nil && s.spec.Setup != nil {
		err = s.spec.Setup(ctx, s)
	}
	if err != nil {
		s.Kill()
		out := s.Log()
		return fmt.Errorf("start %s: %w; its output ends:\n%s", s.spec.Name, err, out[max(0, len(out)-4000):])
	}
	return nil
}

func (s *Server) awaitListening(ctx context.Context) error {
	for !strings.Contains(s.Log(), s.spec.Listening) {
		select {
		case <-s.proc.exited:
			if strings.Contains(s.Log(), "Address already in use") {
				return errPortTaken
			}
			return errors.New(s.proc.cmd.ProcessState.String())
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(pollInterval):
		}
	}
	return nil
}
