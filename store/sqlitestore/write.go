package sqlitestore

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"time"

	"github.com/cenkalti/backoff/v5"
	"modernc.org/sqlite"
	sqlite3 "modernc.org/sqlite/lib"

	"github.com/turnlock/turnlock/store"
)

// write runs fn in a transaction, which reaches the disk before it returns if durable is set.
func (s *Store) write(ctx context.Context, durable bool, fn func(context.Context, *sql.Tx) error) error {
	select {
	case s.writing <- struct{}{}:
		defer func() { <-s.writing }()
	case <-ctx.Done():
		return ctx.Err()
	}
	conn, err := s.db.Conn(ctx)
	if err != nil {
		return classify(err)
	}
	defer func() { _ = conn.Close() }()
	// A transaction is short, and a context that can end costs a goroutine per statement.
	steady := context.WithoutCancel(ctx)
	if durable {
		var level int
		if err := conn.QueryRowContext(steady, `PRAGMA synchronous`).Scan(&level); err != nil {
			return classify(err)
		}
		if _, err := conn.ExecContext(steady, `PRAGMA synchronous = FULL`); err != nil {
			return classify(err)
		}
		defer func() { _, _ = conn.ExecContext(steady, fmt.Sprintf(`PRAGMA synchronous = %d`, level)) }()
	}
	return untilFree(ctx, func() error {
		tx, err := conn.BeginTx(steady, nil)
		if err != nil {
			return err
		}
		defer func() { _ = tx.Rollback() }()
		if err := fn(steady, tx); err != nil {
			return err
		}
		return tx.Commit()
	})
}

// untilFree repeats fn while another connection has the file. SQLite's own busy handler
// backs off to 100 ms, which starves a process, and some lock conflicts bypass it.
func untilFree(ctx context.Context, fn func() error) error {
	err := fn()
	if code(err) != sqlite3.SQLITE_BUSY {
		return classify(err)
	}
	pause := backoff.NewExponentialBackOff()
	pause.InitialInterval, pause.MaxInterval = 100*time.Microsecond, 3*time.Millisecond
	_, stopped := backoff.Retry(ctx, func() (struct{}, error) {
		if err = fn(); code(err) == sqlite3.SQLITE_BUSY {
			return struct{}{}, err
		}
		return struct{}{}, nil
	}, backoff.WithBackOff(pause), backoff.WithMaxElapsedTime(10*time.Second))
	if stopped != nil {
		return fmt.Errorf("another process keeps the file locked: %w", stopped)
	}
	return classify(err)
}

// code returns an error's primary result code, or zero.
func code(err error) int {
	if e, ok := errors.AsType[*sqlite.Error](err); ok {
		return e.Code() & 0xff
	}
	return 0
}

// classify marks the errors that a retry won't mend.
func classify(err error) error {
	switch code(err) {
	case sqlite3.SQLITE_READONLY, sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_PERM, sqlite3.SQLITE_ERROR:
		return fmt.Errorf("%w: %w", store.ErrRefused, err)
	}
	return err
}
