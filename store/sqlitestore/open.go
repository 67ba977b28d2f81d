package sqlitestore

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"io/fs"
	"net/url"
	"os"
	"path/filepath"
	"strings"

	"github.com/turnlock/turnlock/internal/storeurl"
	"github.com/turnlock/turnlock/internal/volume"
	"github.com/turnlock/turnlock/store"
)

// The counter outlives the records, so tokens keep rising whatever the clock does.
const schema = `
CREATE TABLE IF NOT EXISTS turnlock_meta (id INTEGER PRIMARY KEY CHECK (id = 1), format INTEGER NOT NULL, revision INTEGER NOT NULL);
CREATE TABLE IF NOT EXISTS turnlock_records (key BLOB NOT NULL UNIQUE, expires INTEGER NOT NULL, record BLOB NOT NULL);
CREATE INDEX IF NOT EXISTS turnlock_records_expires ON turnlock_records (expires);`

// Open opens the file at path, and creates it and its directory if need be. Closing the
// store closes the file.
func Open(ctx context.Context, path string) (*Store, error) {
	// A driver's forms would otherwise become the names of files.
	if path == "" || strings.HasSuffix(path, ":memory:") || strings.HasPrefix(path, "file:") {
		return nil, fmt.Errorf("sqlitestore: %w: give a file's path, as in sqlite:/var/lib/app/locks.db", store.ErrInvalid)
	}
	// As a relative path, it would give each working directory locks of its own.
	if strings.HasPrefix(strings.ToLower(strings.TrimSpace(path)), "sqlite:") {
		return nil, fmt.Errorf("sqlitestore: %w: the path %q starts with sqlite:; leave that out, or give the URL to stores.Open", store.ErrInvalid, path)
	}
	s, err := open(ctx, path)
	if err != nil {
		return nil, fmt.Errorf("sqlitestore: %q: %w", path, err)
	}
	return s, nil
}

func open(ctx context.Context, path string) (*Store, error) {
	path, err := filepath.Abs(path)
	if err != nil {
		return nil, storeurl.Unreachable(err)
	}
	if err := checkVolume(path); err != nil {
		return nil, err
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o750); err != nil {
		return nil, storeurl.Unreachable(err)
	}
	dsn := url.URL{Scheme: "file", Path: "/" + strings.TrimPrefix(filepath.ToSlash(path), "/")}
	dsn.RawQuery = "_pragma=synchronous(NORMAL)&_pragma=journal_size_limit(4194304)"
	db, err := sql.Open("sqlite", dsn.String())
	if err != nil {
		return nil, storeurl.Unreachable(err)
	}
	db.SetMaxOpenConns(3)
	db.SetMaxIdleConns(3)
	var s *Store
	err = storeurl.Unreachable(untilFree(ctx, func() error {
		_, err := db.ExecContext(ctx, `PRAGMA journal_mode = WAL`)
		return err
	}))
	if err == nil {
		s, err = prepare(ctx, db, path)
	}
	if err != nil {
		_ = db.Close()
		return nil, err
	}
	s.owned = true
	return s, nil
}

// New returns a store on the caller's database, which it never closes. It adds two
// tables whose names start with turnlock_. The database must be a file, and should be in
// WAL mode. A long write of the caller's own holds up renewals.
func New(ctx context.Context, db *sql.DB) (*Store, error) {
	if db == nil {
		return nil, fmt.Errorf("sqlitestore: %w: the database is nil", store.ErrInvalid)
	}
	var file string
	err := storeurl.Unreachable(untilFree(ctx, func() error {
		return db.QueryRowContext(ctx, `SELECT file FROM pragma_database_list WHERE name = 'main'`).Scan(&file)
	}))
	if err != nil {
		return nil, fmt.Errorf("sqlitestore: %w", err)
	}
	if file == "" {
		return nil, fmt.Errorf("sqlitestore: %w: each connection to an in-memory database would have locks of its own; "+
			"use a file, or memstore", store.ErrUnsafe)
	}
	if err := checkVolume(file); err != nil {
		return nil, fmt.Errorf("sqlitestore: %w", err)
	}
	s, err := prepare(ctx, db, file)
	if err != nil {
		return nil, fmt.Errorf("sqlitestore: %w", err)
	}
	return s, nil
}

var volumeOf = volume.Of

// checkVolume refuses a file that several hosts can open. They would share neither the
// memory that indexes SQLite's log nor a clock.
func checkVolume(path string) error {
	if v := volumeOf(path); v.Kind == volume.Network {
		return fmt.Errorf("%w: the file is on a network file system (%s), where SQLite can grant a lock twice; "+
			"keep it on a local disk, and use Redis or MongoDB for locks across hosts", store.ErrUnsafe, v.Name)
	}
	return nil
}

func prepare(ctx context.Context, db *sql.DB, path string) (*Store, error) {
	s := &Store{db: db, path: path, writing: make(chan struct{}, 1)}
	var format int
	readFormat := func() error { return db.QueryRowContext(ctx, `SELECT format FROM turnlock_meta`).Scan(&format) }
	err := untilFree(ctx, readFormat)
	if err != nil { // most likely no such table; if not, this fails too
		format = store.Format
		err = s.write(ctx, false, func(ctx context.Context, tx *sql.Tx) error {
			if _, err := tx.ExecContext(ctx, schema); err != nil {
				return err
			}
			_, err := tx.ExecContext(ctx, `INSERT OR IGNORE INTO turnlock_meta VALUES (1, ?, 0)`, store.Format)
			return err
		})
	}
	if err != nil {
		return nil, storeurl.Unreachable(err)
	}
	if format > store.Format {
		return nil, store.NewerFormat(format)
	}
	if s.file, err = os.Stat(path); err != nil {
		return nil, storeurl.Unreachable(err)
	}
	for stmt, query := range s.statements() {
		if err := untilFree(ctx, func() (err error) { *stmt, err = db.PrepareContext(ctx, query); return err }); err != nil {
			return nil, storeurl.Unreachable(err)
		}
	}
	return s, nil
}

// checkFile notices that the file was deleted or replaced. SQLite would carry on in the old
// one, whose locks keep out nobody who opens the path later.
func (s *Store) checkFile() error {
	file, err := os.Stat(s.path)
	if errors.Is(err, fs.ErrNotExist) || err == nil && !os.SameFile(file, s.file) {
		return fmt.Errorf("%w: %q was deleted or replaced while in use; open the store again", store.ErrRefused, s.path)
	}
	return err
}

func (s *Store) statements() map[**sql.Stmt]string {
	return map[**sql.Stmt]string{
		&s.get:     `SELECT k.key, record FROM json_each(?) AS k CROSS JOIN turnlock_records AS r ON r.key = unhex(k.value)`,
		&s.put:     `INSERT INTO turnlock_records VALUES (?, ?, ?) ON CONFLICT (key) DO UPDATE SET expires = excluded.expires, record = excluded.record`,
		&s.remove:  `DELETE FROM turnlock_records WHERE key = ?`,
		&s.counter: `UPDATE turnlock_meta SET revision = revision RETURNING revision`,
		&s.count:   `UPDATE turnlock_meta SET revision = ?`,
	}
}

// Close closes the database if [Open] opened it. Otherwise it does nothing: the store's
// statements last as long as the caller's database.
func (s *Store) Close() error {
	if s.owned {
		return s.db.Close()
	}
	return nil
}
