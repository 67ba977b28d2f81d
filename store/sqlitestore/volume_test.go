package sqlitestore

import (
	"database/sql"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/turnlock/turnlock/internal/volume"
	"github.com/turnlock/turnlock/store"
)

// A test can't mount NFS, so this one replaces the question to the system.
func TestAFileOnANetworkFileSystemIsRefused(t *testing.T) {
	volumeOf = func(string) volume.Volume { return volume.Volume{Kind: volume.Network, Name: "NFS"} }
	defer func() { volumeOf = volume.Of }()
	path := filepath.Join(t.TempDir(), "locks.db")
	_, err := Open(t.Context(), path)
	require.ErrorIs(t, err, store.ErrUnsafe)
	require.NoFileExists(t, path)

	db, err := sql.Open("sqlite", path)
	require.NoError(t, err)
	defer db.Close()
	_, err = New(t.Context(), db)
	require.ErrorIs(t, err, store.ErrUnsafe)
}
