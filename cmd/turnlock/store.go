package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/user"
	"path/filepath"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/turnlock/turnlock"
	"github.com/turnlock/turnlock/internal/storeurl"
)

const (
	// storeTimeout is how long a store may take to answer at all.
	storeTimeout = 10 * time.Second
	// listTimeout allows for a list of many pages.
	listTimeout = time.Minute
)

// homeDir prefers the user database to $HOME, which cron, sudo and service
// managers each set in their own way. Two homes would mean two sets of locks.
var homeDir = func() (string, error) {
	if u, err := user.Current(); err == nil && u.HomeDir != "" {
		return u.HomeDir, nil
	}
	return os.UserHomeDir()
}

// storeURL picks the store: --store, then $TURNLOCK_STORE, then the default.
func (a *app) storeURL(cmd *cobra.Command) (string, error) {
	address := strings.TrimSpace(a.store)
	if address == "" && cmd.Flags().Changed("store") {
		return "", errors.New("--store is empty")
	}
	if address == "" {
		address = strings.TrimSpace(os.Getenv("TURNLOCK_STORE"))
	}
	if u, err := storeurl.Parse(address); err == nil && u.Scheme == "memory" {
		return "", errors.New("a memory: store is private to one process, so it would lock nobody out; use sqlite:PATH")
	}
	if address != "" {
		return address, nil
	}

	home, err := homeDir()
	path := filepath.Join(home, ".turnlock", "locks.db")
	if err == nil {
		err = os.MkdirAll(filepath.Dir(path), 0o700)
	}
	if err != nil {
		return "", storeError(fmt.Errorf("no place for the default store (%w); name one with --store or TURNLOCK_STORE", err))
	}
	a.notice("locking on this host only, in %s (set --store or TURNLOCK_STORE to share locks)", path)
	return "sqlite:" + path, nil
}

// noArgs is for a subcommand whose only subject is the store.
func noArgs(cmd *cobra.Command, args []string) error {
	if len(args) > 0 {
		return fmt.Errorf("%s takes no argument; name the store with --store or TURNLOCK_STORE", cmd.Name())
	}
	return nil
}

// connect opens the store for a subcommand that takes no lock.
func (a *app) connect(cmd *cobra.Command) (*turnlock.Client, error) {
	address, err := a.storeURL(cmd)
	if err != nil {
		return nil, err
	}
	client, err := open(cmd.Context(), address)
	if err != nil {
		return nil, storeError(err)
	}
	return client, nil
}

// withClient opens the store for one short request.
func (a *app) withClient(cmd *cobra.Command, request func(context.Context, *turnlock.Client) error) error {
	client, err := a.connect(cmd)
	if err != nil {
		return err
	}
	defer client.Close()
	ctx, cancel := context.WithTimeout(cmd.Context(), listTimeout)
	defer cancel()
	if err := request(ctx, client); err != nil {
		return storeError(err)
	}
	return nil
}
