package sqlitestore_test

import (
	"context"
	"os"
	"path/filepath"
	"runtime"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/turnlock/turnlock"
	"github.com/turnlock/turnlock/store"
	"github.com/turnlock/turnlock/store/sqlitestore"
)

func newClient(t *testing.T, s store.Store) *turnlock.Client {
	c, err := turnlock.New(s, turnlock.Config{})
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, c.Close()) })
	return c
}

func openClient(t *testing.T, path string) *turnlock.Client {
	s, err := sqlitestore.Open(t.Context(), path)
	require.NoError(t, err)
	return newClient(t, s)
}

func TestCallersDatabaseStaysOpenAndAsItWas(t *testing.T) {
	path := newPath(t)
	db := connect(t, path+"?_pragma=synchronous(OFF)")
	db.SetMaxOpenConns(1)
	s, err := sqlitestore.New(t.Context(), db)
	require.NoError(t, err)
	c := newClient(t, s)
	claim, _, err := c.Claim(t.Context(), "name", turnlock.Mark{Retain: time.Hour})
	require.NoError(t, err)
	require.NoError(t, claim.Finish(t.Context(), []byte("result"), time.Hour))
	require.NoError(t, c.Close())

	var settings string
	require.NoError(t, db.QueryRow(`SELECT synchronous || journal_mode FROM pragma_synchronous, pragma_journal_mode`).Scan(&settings))
	require.Equal(t, "0delete", settings)
	v, err := openClient(t, path).Value(t.Context(), "name")
	require.NoError(t, err)
	require.Equal(t, "result", string(v.Data))
}

func TestCallsWaitWhileAnotherConnectionHasTheFile(t *testing.T) {
	path := newPath(t)
	s, err := sqlitestore.New(t.Context(), connect(t, path)) // without WAL, a writer keeps out readers too
	require.NoError(t, err)
	other, err := connect(t, path).Conn(t.Context())
	require.NoError(t, err)
	defer other.Close()

	for name, call := range map[string]func(context.Context) error{
		"Apply": func(ctx context.Context) error { _, err := s.Apply(ctx, []store.Change{{Key: "key"}}); return err },
		"Read":  func(ctx context.Context) error { _, err := s.Read(ctx, []string{"key"}); return err },
		"List":  func(ctx context.Context) error { _, err := s.List(ctx, "", ""); return err },
	} {
		_, err = other.ExecContext(t.Context(), `BEGIN EXCLUSIVE`)
		require.NoError(t, err)
		ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
		require.ErrorIs(t, call(ctx), context.DeadlineExceeded, name)
		cancel()
		_, err = other.ExecContext(t.Context(), `COMMIT`)
		require.NoError(t, err)
		require.NoError(t, call(t.Context()), name)
	}
}

func TestInMemoryDatabaseIsRefused(t *testing.T) {
	_, err := sqlitestore.New(t.Context(), connect(t, ":memory:"))
	require.ErrorIs(t, err, store.ErrUnsafe)
	_, err = sqlitestore.New(t.Context(), nil)
	require.ErrorIs(t, err, store.ErrInvalid)
}

func TestURLIsNotTakenForARelativePath(t *testing.T) {
	for _, url := range []string{"sqlite:/var/locks.db", " SQLite:locks.db"} {
		_, err := sqlitestore.Open(t.Context(), url)
		require.ErrorIs(t, err, store.ErrInvalid)
		require.ErrorContains(t, err, "stores.Open")
	}
}

func TestFileThatIsNoDatabaseIsRefusedAndLeftAlone(t *testing.T) {
	const text = "somebody's notes, which are long enough to fill a header"
	path := newPath(t)
	require.NoError(t, os.WriteFile(path, []byte(text), 0o600))
	_, err := sqlitestore.Open(t.Context(), path)
	require.ErrorIs(t, err, store.ErrRefused)
	require.ErrorContains(t, err, filepath.Base(path))
	after, err := os.ReadFile(path)
	require.NoError(t, err)
	require.Equal(t, text, string(after))
}

func TestFileOfANewerFormatIsRefused(t *testing.T) {
	path := newPath(t)
	require.NoError(t, openClient(t, path).Close())
	_, err := connect(t, path).Exec(`UPDATE turnlock_meta SET format = format + 1`)
	require.NoError(t, err)
	_, err = sqlitestore.Open(t.Context(), path)
	require.ErrorIs(t, err, store.ErrRefused)
	require.ErrorContains(t, err, "upgrade Turnlock")
}

// A counter ahead of the clock is what a clock that was set back leaves.
func TestTokensRiseAcrossReopeningWhateverTheClockSays(t *testing.T) {
	path, ahead := newPath(t), time.Now().Add(time.Hour).UnixMicro()
	require.NoError(t, openClient(t, path).Close())
	_, err := connect(t, path).Exec(`UPDATE turnlock_meta SET revision = ?`, ahead)
	require.NoError(t, err)
	for range 3 {
		c := openClient(t, path)
		l, err := c.Lock(t.Context(), "name")
		require.NoError(t, err)
		require.Greater(t, l.Token(), ahead)
		ahead = l.Token()
		require.NoError(t, l.Unlock(t.Context()))
		require.NoError(t, c.Close())
	}
}

func TestDeletedFileEndsLeasesAndGrantsNoMore(t *testing.T) {
	if runtime.GOOS == "windows" {
		t.Skip("an open file can't be deleted")
	}
	path := newPath(t)
	old := openClient(t, path)
	held, err := old.Lock(t.Context(), "name", turnlock.TTL(2*time.Second))
	require.NoError(t, err)
	require.NoError(t, os.RemoveAll(filepath.Dir(path)))
	_, err = old.TryLock(t.Context(), "other")
	require.ErrorIs(t, err, turnlock.ErrRefused)

	next, err := openClient(t, path).TryLock(t.Context(), "name")
	require.NoError(t, err)
	require.Greater(t, next.Token(), held.Token())
	_, err = old.TryLock(t.Context(), "other")
	require.ErrorContains(t, err, "deleted or replaced")
	select {
	case <-held.Context().Done():
	case <-time.After(20 * time.Second):
	}
	require.ErrorIs(t, held.Err(), turnlock.ErrLost)
}
