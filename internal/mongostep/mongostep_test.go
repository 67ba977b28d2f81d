package mongostep_test

import (
	"context"
	"testing"

	"github.com/stretchr/testify/require"
	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"

	"github.com/turnlock/turnlock/internal/mongostep"
	"github.com/turnlock/turnlock/store"
)

// The expression itself is held equal to store.Step by mongostore's conformance test.

func TestRecordThatCannotBeReadIsRefused(t *testing.T) {
	for cause, record := range map[string]bson.M{
		"upgrade Turnlock": {"v": store.Format + 1, "e": "a layout to come"},
		"damaged":          {"v": store.Format, "e": "no list"},
	} {
		raw, err := bson.Marshal(record)
		require.NoError(t, err)
		err = mongostep.Decode(raw).Err
		require.ErrorIs(t, err, store.ErrRefused)
		require.ErrorContains(t, err, cause)
	}
}

// A refusal promises that nothing was written.
func TestErrorsThatLeaveTheOutcomeOpenAreNoRefusals(t *testing.T) {
	const unauthorized, concernTimeout, steppedDown = 13, 64, 189
	require.NoError(t, mongostep.Classify(nil))
	require.ErrorIs(t, mongostep.Classify(mongo.CommandError{Code: unauthorized}), store.ErrRefused)
	for _, err := range []error{
		context.DeadlineExceeded,
		mongo.CommandError{Code: steppedDown},
		mongo.WriteException{WriteConcernError: &mongo.WriteConcernError{Code: concernTimeout}},
	} {
		require.Equal(t, err, mongostep.Classify(err))
	}
}
