package mongostore_test

import (
	"context"
	"errors"
	"testing"

	"github.com/stretchr/testify/require"
	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/event"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/turnlock/turnlock/internal/testserver"
	"github.com/turnlock/turnlock/store"
)

func TestFailedWriteIsSentOnceMoreAndIsRefusedOnlyIfNeverApplied(t *testing.T) {
	t.Parallel()
	url := testserver.Start(t, testserver.MongoReplicaSet()).URL
	var (
		dropped      = bson.M{"closeConnection": true}
		unreplicated = bson.M{"writeConcernError": bson.M{"code": 64, "errmsg": "waiting for replication timed out"}}
		forbidden    = bson.M{"errorCode": 13}
	)
	for name, test := range map[string]struct {
		faults          []bson.M // one for each attempt
		attempts        int
		failed, refused bool
	}{
		"a dead connection":       {faults: []bson.M{dropped}, attempts: 2},
		"no majority":             {faults: []bson.M{unreplicated, unreplicated}, attempts: 2, failed: true},
		"a refusal":               {faults: []bson.M{forbidden}, attempts: 1, failed: true, refused: true},
		"a refusal of the resend": {faults: []bson.M{unreplicated, forbidden}, attempts: 2, failed: true},
	} {
		t.Run(name, func(t *testing.T) {
			attempts, failing := 0, testserver.FailInTurn(t, url, "findAndModify", test.faults...)
			monitor := &event.CommandMonitor{Started: func(ctx context.Context, e *event.CommandStartedEvent) {
				if e.CommandName != "findAndModify" {
					return
				}
				require.Zero(t, e.Command.Lookup("txnNumber"), "a retryable write costs the server two more documents")
				attempts++
				failing.Started(ctx, e)
			}}
			s, _ := newStore(t.Context(), t, connect(t, url, options.Client().SetMonitor(monitor)))
			results, err := s.Apply(t.Context(), []store.Change{{Key: "key"}})
			require.NoError(t, err)
			err = results[0].Err
			require.Equal(t, test.attempts, attempts)
			require.Equal(t, test.failed, err != nil, "%v", err)
			require.Equal(t, test.refused, errors.Is(err, store.ErrRefused), "%v", err)
		})
	}
}
