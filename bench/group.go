package main

import (
	"context"
	"fmt"
	"os"
	"slices"
	"time"

	"github.com/turnlock/turnlock/internal/faultproxy"
	"github.com/turnlock/turnlock/internal/testserver"
)

// A group is one table.
type group struct {
	name, title string
	// rows starts what the rows share, within the scope, and lists them.
	rows func(context.Context, *scope) ([]row, error)
}

// A row is one workload. It gives one or more lines of the table.
type row struct {
	name    string
	measure func(context.Context, *scope, settings) ([]result, error)
}

// run measures the chosen rows. On an error it also returns the results so far.
func (g group) run(ctx context.Context, s settings) ([]result, error) {
	var groupScope scope
	defer groupScope.close()
	rows, err := g.rows(ctx, &groupScope)
	if err != nil {
		return nil, err
	}
	var results []result
	for _, r := range rows {
		if !s.rows.MatchString(r.name) {
			continue
		}
		var rowScope scope
		more, err := r.measure(ctx, &rowScope, s)
		rowScope.close()
		if err != nil {
			return results, fmt.Errorf("%s: %w", r.name, err)
		}
		results = append(results, more...)
	}
	return results, nil
}

// A scope owns servers, clients and directories until its group or row ends.
type scope struct{ closers []func() error }

func (sc *scope) onClose(f func() error) { sc.closers = append(sc.closers, f) }

func (sc *scope) close() {
	for _, f := range slices.Backward(sc.closers) {
		if err := f(); err != nil {
			fmt.Fprintln(os.Stderr, "bench: cleaning up:", err)
		}
	}
}

// serve starts a server and returns its URL. A round trip through that URL
// takes longer by delay.
func (sc *scope) serve(ctx context.Context, spec testserver.Spec, delay time.Duration) (string, error) {
	server, err := testserver.Launch(ctx, spec)
	if err != nil {
		return "", err
	}
	sc.onClose(server.Close)
	if delay == 0 {
		return server.URL, nil
	}
	proxy, err := faultproxy.Listen(server.Addr)
	if err != nil {
		return "", err
	}
	sc.onClose(func() error { proxy.Close(); return nil })
	proxy.SetDelay(delay / 2)
	return server.URLVia(proxy.Addr), nil
}

func (sc *scope) tempDir() (string, error) {
	dir, err := os.MkdirTemp("", "turnlock-bench-")
	if err == nil {
		sc.onClose(func() error { return os.RemoveAll(dir) })
	}
	return dir, err
}
