package sqlitestore_test

import (
	"context"
	"database/sql"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/turnlock/turnlock/internal/wire"
	"github.com/turnlock/turnlock/store"
	"github.com/turnlock/turnlock/store/sqlitestore"
	"github.com/turnlock/turnlock/store/storetest"
)

func TestMain(m *testing.M) {
	storetest.Child(open)
	goleak.VerifyTestMain(m)
}

func open(ctx context.Context, path string) (store.Store, error) { return sqlitestore.Open(ctx, path) }

func newPath(t *testing.T) string { return filepath.Join(t.TempDir(), "locks.db") }

// connect opens a database as a caller would.
func connect(t *testing.T, dsn string) *sql.DB {
	db, err := sql.Open("sqlite", dsn)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, db.Close()) })
	return db
}

func TestConformance(t *testing.T) {
	storetest.Run(t, storetest.Backend{NewURL: newPath, Open: open, PlantNewer: plantNewer})
}

func plantNewer(t *testing.T, path, key string) func() string {
	db := connect(t, path)
	record := wire.Encode(store.Record{Revision: 1})
	record[0]++
	_, err := db.Exec(`INSERT INTO turnlock_records VALUES (?, 1, ?)`, []byte(key), record)
	require.NoError(t, err)
	return func() (stored string) {
		require.NoError(t, db.QueryRow(`SELECT expires || hex(record) FROM turnlock_records WHERE key = ?`, []byte(key)).Scan(&stored))
		return stored
	}
}
