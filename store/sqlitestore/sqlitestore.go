// Package sqlitestore keeps locks in an SQLite file that any number of processes on one
// host share. It needs no cgo. The file must not be on a network file system.
package sqlitestore

import (
	"context"
	"database/sql"
	"encoding/hex"
	"fmt"
	"io/fs"
	"strings"
	"time"

	"github.com/turnlock/turnlock/internal/wire"
	"github.com/turnlock/turnlock/store"
)

const pageSize = 1000

// Store is a [store.Store] on SQLite.
type Store struct {
	db    *sql.DB
	owned bool
	path  string
	file  fs.FileInfo // what path named at the start
	// writing has a slot for one writer. SQLite allows no more, and a channel is fair
	// where its busy handler is not.
	writing chan struct{}

	get, put, remove, counter, count *sql.Stmt
}

// Traits implements [store.Store].
func (s *Store) Traits() store.Traits { return store.Traits{Parallel: 1} }

// Apply implements [store.Store]. A batch is one transaction.
func (s *Store) Apply(ctx context.Context, changes []store.Change) ([]store.Result, error) {
	if err := s.checkFile(); err != nil {
		return nil, err
	}
	keys := make([]string, len(changes))
	for i := range changes {
		keys[i] = changes[i].Key
	}
	var results []store.Result
	err := s.write(ctx, writesValue(changes), func(ctx context.Context, tx *sql.Tx) error {
		// The first statement is a write, so it takes the file's lock whatever the
		// connection's transaction mode is. Only then is the clock read.
		var revision int64
		if err := tx.StmtContext(ctx, s.counter).QueryRowContext(ctx).Scan(&revision); err != nil {
			return err
		}
		now := time.Now().UnixMicro()
		var err error
		if results, err = load(ctx, tx.StmtContext(ctx, s.get), keys); err != nil {
			return err
		}
		put, remove := tx.StmtContext(ctx, s.put), tx.StmtContext(ctx, s.remove)
		for i, c := range changes {
			before := results[i]
			if before.Err != nil {
				continue
			}
			before.Revision = revision
			after := store.Step(before.Record, c, now)
			results[i].Snapshot, revision = store.Snapshot{Record: after, Time: now}, after.Revision
			if after.Empty() {
				_, err = remove.ExecContext(ctx, []byte(c.Key))
			} else {
				_, err = put.ExecContext(ctx, []byte(c.Key), after.Expires(), wire.Encode(after))
			}
			if err != nil {
				return err
			}
		}
		_, err = tx.StmtContext(ctx, s.count).ExecContext(ctx, revision)
		return err
	})
	if err != nil {
		return nil, err
	}
	return results, nil
}

// writesValue reports whether a batch must survive a power cut. A lease need not: its
// holder doesn't, and tokens go on from the clock.
func writesValue(changes []store.Change) bool {
	for _, c := range changes {
		if c.Put != nil || len(c.Forget) > 0 {
			return true
		}
		for _, j := range c.Joins {
			if j.MarkTTL > 0 {
				return true
			}
		}
	}
	return false
}

// load reads all keys in one query, since database/sql starts a goroutine for each.
func load(ctx context.Context, get *sql.Stmt, keys []string) ([]store.Result, error) {
	list := make([]string, len(keys))
	for i, key := range keys {
		list[i] = `"` + hex.EncodeToString([]byte(key)) + `"`
	}
	rows, err := get.QueryContext(ctx, "["+strings.Join(list, ",")+"]")
	if err != nil {
		return nil, err
	}
	defer func() { _ = rows.Close() }()
	records := make([]string, len(keys))
	for rows.Next() {
		var i int
		var record string
		if err := rows.Scan(&i, &record); err != nil {
			return nil, err
		}
		records[i] = record
	}
	results, now := make([]store.Result, len(keys)), time.Now().UnixMicro()
	for i, record := range records {
		results[i] = wire.Result(record, now)
	}
	return results, rows.Err()
}

// Read implements [store.Store].
func (s *Store) Read(ctx context.Context, keys []string) ([]store.Result, error) {
	if err := s.checkFile(); err != nil {
		return nil, err
	}
	var results []store.Result
	if err := untilFree(ctx, func() (err error) { results, err = load(ctx, s.get, keys); return err }); err != nil {
		return nil, err
	}
	return results, nil
}

// List implements [store.Store].
func (s *Store) List(ctx context.Context, prefix, cursor string) (page store.Page, err error) {
	if err := s.checkFile(); err != nil {
		return page, err
	}
	err = untilFree(ctx, func() (err error) { page, err = s.list(ctx, prefix, cursor); return err })
	return page, err
}

func (s *Store) list(ctx context.Context, prefix, cursor string) (store.Page, error) {
	// No UTF-8 text has the byte FF.
	rows, err := s.db.QueryContext(ctx, `SELECT key, record FROM turnlock_records WHERE key >= ? AND key < ? ORDER BY key LIMIT ?`,
		append([]byte{}, max(prefix, cursor)...), []byte(prefix+"\xff"), pageSize)
	if err != nil {
		return store.Page{}, err
	}
	defer func() { _ = rows.Close() }()
	var page store.Page
	for rows.Next() {
		var key, record string
		if err := rows.Scan(&key, &record); err != nil {
			return store.Page{}, err
		}
		r := wire.Result(record, time.Now().UnixMicro())
		if r.Err != nil {
			return store.Page{}, r.Err
		}
		if page.Items = append(page.Items, store.Item{Key: key, Snapshot: r.Snapshot}); len(page.Items) == pageSize {
			page.Next = key + "\x00"
		}
	}
	return page, rows.Err()
}

// Sweep implements [store.Sweeper]. It takes the file's lock only if there is work.
func (s *Store) Sweep(ctx context.Context) (more bool, err error) {
	const dead = `SELECT rowid FROM turnlock_records WHERE expires <= ? AND substr(record, 1, 1) <= ? LIMIT ?`
	args := []any{time.Now().UnixMicro(), []byte{store.Format}, pageSize}
	var found bool
	if err := s.db.QueryRowContext(ctx, `SELECT EXISTS (`+dead+`)`, args...).Scan(&found); err != nil || !found {
		return false, classify(err)
	}
	err = s.write(ctx, false, func(ctx context.Context, tx *sql.Tx) error {
		result, err := tx.ExecContext(ctx, `DELETE FROM turnlock_records WHERE rowid IN (`+dead+`)`, args...)
		if err != nil {
			return fmt.Errorf("sweep: %w", err)
		}
		n, err := result.RowsAffected()
		more = n == pageSize
		return err
	})
	return more, err
}
