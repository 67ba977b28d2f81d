package mongodoc

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/x/mongo/driver"
	"go.mongodb.org/mongo-driver/v2/x/mongo/driver/topology"

	"github.com/turnlock/turnlock"
	"github.com/turnlock/turnlock/internal/mongostep"
)

// rejections are the server's codes, besides those of [mongostep.Classify], for a write
// that can't be made to this document: BadValue, TypeMismatch, Overflow, PathNotViable,
// ConflictingUpdateOperators, DollarPrefixedFieldName, EmptyFieldName, ShardKeyNotFound,
// ImmutableField, CannotIndexParallelArrays, DuplicateKey, and a result that is too large.
var rejections = []int{2, 14, 15, 28, 40, 52, 56, 61, 66, 171, 11000, 17419, 17420}

func invalid(format string, args ...any) error {
	return fmt.Errorf("mongodoc: %w: %s", turnlock.ErrInvalid, fmt.Sprintf(format, args...))
}

// readError classifies the driver's error from a read, and keeps it in the chain.
func readError(ctx context.Context, err error) error {
	switch {
	case err == nil:
		return nil
	case errors.Is(err, mongo.ErrNoDocuments):
		return turnlock.ErrNotFound
	case rejected(err):
		return fmt.Errorf("%w: %w", turnlock.ErrRefused, err)
	case errors.Is(ctx.Err(), context.Canceled), inTransaction(ctx) && ctx.Err() == nil:
		return withContext(ctx, err)
	default:
		return fmt.Errorf("%w: %w", turnlock.ErrUnavailable, withContext(ctx, err))
	}
}

// writeError is [readError] for a write. Whatever doesn't prove that nothing was written
// is an unknown outcome, except in a transaction, which the commit decides.
func writeError(ctx context.Context, err error) error {
	if err == nil || errors.Is(err, mongo.ErrNoDocuments) || rejected(err) || neverSent(err) || inTransaction(ctx) {
		return readError(ctx, err)
	}
	return fmt.Errorf("%w: %w", turnlock.ErrUnknownOutcome, withContext(ctx, err))
}

func rejected(err error) bool {
	if write, ok := errors.AsType[mongo.WriteException](err); ok && write.WriteConcernError != nil && len(write.WriteErrors) == 0 {
		return false // its code is about the wait for replicas, and the write stands
	}
	server, ok := errors.AsType[mongo.ServerError](err)
	_, unencodable := errors.AsType[mongo.MarshalError](err)
	return ok && slices.ContainsFunc(rejections, server.HasErrorCode) || unencodable ||
		errors.Is(err, driver.ErrDocumentTooLarge) || errors.Is(mongostep.Classify(err), turnlock.ErrRefused)
}

// neverSent relies on the driver, which reports the first failure when it can't resend.
func neverSent(err error) bool {
	_, noServer := errors.AsType[topology.ServerSelectionError](err)
	return noServer || errors.Is(err, mongo.ErrClientDisconnected)
}

// withContext makes err match the error of a context that has ended.
func withContext(ctx context.Context, err error) error {
	for _, reason := range []error{ctx.Err(), context.Cause(ctx)} {
		if reason != nil && !errors.Is(err, reason) {
			err = fmt.Errorf("%w: %w", reason, err)
		}
	}
	return err
}
