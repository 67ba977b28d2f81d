package stores_test

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/turnlock/turnlock"
	"github.com/turnlock/turnlock/internal/testserver"
)

// onDurableServers runs a test on servers of its own, each set up to sync every write.
func onDurableServers(t *testing.T, test func(context.Context, *testing.T, *testserver.Server)) {
	synced := []string{"--appendonly", "yes", "--appendfsync", "always"}
	for name, spec := range map[string]testserver.Spec{
		"Redis": testserver.Redis(synced...), "Valkey": testserver.Valkey(synced...),
		"MongoStandalone": testserver.Mongo(), "MongoReplicaSet": testserver.MongoReplicaSet(),
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
			defer cancel()
			test(ctx, t, testserver.Start(t, spec))
		})
	}
}

func TestLeasesAndValuesOutlastACrashOfTheServer(t *testing.T) {
	onDurableServers(t, func(ctx context.Context, t *testing.T, server *testserver.Server) {
		a := open(t, server.URL)
		held, err := a.Lock(ctx, "name", turnlock.TTL(time.Hour))
		require.NoError(t, err)
		claim, _, err := a.Claim(ctx, "name", turnlock.Mark{Retain: time.Hour})
		require.NoError(t, err)
		require.NoError(t, claim.Finish(ctx, []byte("result"), time.Hour))
		server.Kill()
		require.NoError(t, server.Restart(ctx, testserver.KeepData))

		b := open(t, server.URL)
		v, err := b.Value(ctx, "name")
		require.NoError(t, err)
		require.Equal(t, "result", string(v.Data))
		_, err = b.TryLock(ctx, "name")
		require.ErrorIs(t, err, turnlock.ErrBusy)
		_, err = a.Lock(ctx, "other") // waits until the driver has reconnected
		require.NoError(t, err)
		require.NoError(t, held.Unlock(ctx))
		next, err := b.TryLock(ctx, "name")
		require.NoError(t, err)
		require.Greater(t, next.Token(), held.Token())
	})
}

func TestTokensRiseAndHoldersLearnOfARestartWithoutData(t *testing.T) {
	onDurableServers(t, func(ctx context.Context, t *testing.T, server *testserver.Server) {
		held, err := open(t, server.URL).Lock(ctx, "name", turnlock.TTL(time.Hour))
		require.NoError(t, err)
		require.NoError(t, server.Restart(ctx, testserver.LoseData))

		next, err := open(t, server.URL).TryLock(ctx, "name")
		require.NoError(t, err)
		require.Greater(t, next.Token(), held.Token())
		select {
		case <-held.Context().Done():
		case <-ctx.Done():
		}
		require.ErrorIs(t, held.Err(), turnlock.ErrLost)
	})
}
