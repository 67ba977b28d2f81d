package mongodoc

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/turnlock/turnlock"
	"github.com/turnlock/turnlock/internal/observe"
	"github.com/turnlock/turnlock/once"
)

// The fields of a key's document. The expiry's name is one that no other document has, so
// its TTL index is harmless in the wrong collection.
const (
	keyRecordField = "record"
	keyExpiryField = "turnlockKeyExpires"
)

// KeysOptions sets up [Keys]. The zero value is ready to use.
type KeysOptions struct {
	// Retain is the least time for which a key is remembered. Zero means [once.DefaultRetention].
	Retain time.Duration
	// Tx bounds each call of [Once], and so a duplicate's wait.
	Tx TxOptions
	// Telemetry gets the metrics, spans and log records of these calls. Nil means none.
	Telemetry *turnlock.Telemetry
}

// Keys is a collection of idempotency keys for [Once]. It is safe for concurrent use.
type Keys struct {
	c      *Collection
	tx     *Transactor
	retain time.Duration
}

// NewKeys keeps keys in coll, which must belong to the driver client that makes the effects.
// It creates the TTL index that removes them. A standalone server gives [turnlock.ErrRefused].
func NewKeys(ctx context.Context, coll *mongo.Collection, opts KeysOptions) (*Keys, error) {
	k := &Keys{retain: cmp.Or(opts.Retain, once.DefaultRetention)}
	if k.retain < time.Millisecond || k.retain > turnlock.MaxDuration {
		return nil, invalid("KeysOptions.Retain is %v; it must be from 1ms to ten years", k.retain)
	}
	var err error
	if k.c, err = New(coll, Config{Telemetry: cmp.Or(opts.Telemetry, opts.Tx.Telemetry)}); err != nil {
		return nil, err
	}
	if k.tx, err = k.c.transactor(opts.Tx); err != nil {
		return nil, err
	}
	ctx, cancel := k.c.bounded(ctx)
	defer cancel()
	if err := k.tx.checkServer(ctx); err != nil {
		return nil, err
	}
	index := mongo.IndexModel{Keys: doc(keyExpiryField, 1), Options: options.Index().SetExpireAfterSeconds(0)}
	if _, err := k.c.coll.Indexes().CreateOne(ctx, index); err != nil {
		return nil, fmt.Errorf("mongodoc: %s: creating the TTL index: %w", coll.Name(), readError(ctx, err))
	}
	return k, nil
}

// Once is [once.Do] for an effect that lies wholly in MongoDB. fn's writes and the key's
// result are committed in one transaction, so they take effect exactly once and no key is
// ever abandoned. After any error, [turnlock.ErrUnknownOutcome] too, it is safe to call again.
//
// fn is a callback of [Transactor.Run]: it must use its context for every operation, and
// runs again after a conflict. Its error undoes its writes. One marked with [once.Final] is
// then stored, unless Once is part of an outer transaction. payload may be nil.
func Once[T any](
	ctx context.Context, keys *Keys, scope, key string, payload []byte, fn func(context.Context) (T, error),
) (once.Result[T], error) {
	request, err := once.NewRequest[T](scope, key, payload)
	if err != nil {
		return once.Result[T]{}, err
	}
	ctx, report := keys.c.watch.Start(ctx, observe.Once, "", request.Name())
	defer report.End()
	result, err := runOnce(ctx, keys, &request, fn)
	if result.Replayed {
		return result, report.Answer(true, err)
	}
	return result, report.Result(err)
}

func runOnce[T any](ctx context.Context, keys *Keys, request *once.Request[T], fn func(context.Context) (T, error)) (once.Result[T], error) {
	var result once.Result[T]
	earlier, err := keys.write(ctx, request.Name(), func(ctx context.Context) (record []byte, _ error) {
		value, err := fn(ctx)
		if err == nil {
			record, result = request.Record(value, nil)
		}
		return record, err
	})
	if _, final := errors.AsType[*once.FinalError](err); final && !inTransaction(ctx) {
		// A duplicate may have got in since the abort. Its outcome is then the key's.
		failure := err
		record, _ := request.Record(*new(T), failure)
		earlier, err = keys.write(ctx, request.Name(), func(context.Context) ([]byte, error) { return record, nil })
		if earlier == nil {
			return once.Result[T]{}, errors.Join(failure, err)
		}
	}
	switch {
	case err != nil:
		return once.Result[T]{}, err
	case earlier != nil:
		return request.Replay(earlier)
	}
	return result, nil
}

// keyFilter names a key in binary, which no collation of the collection applies to.
func keyFilter(name string) bson.D { return doc("_id", bson.Binary{Data: []byte(name)}) }

// write commits the effect of work with the record that it returns, unless the key has a
// record already, which is then returned.
func (k *Keys) write(ctx context.Context, name string, work func(context.Context) ([]byte, error)) (earlier []byte, err error) {
	err = k.tx.Run(ctx, func(ctx context.Context) error {
		earlier = nil
		// Writing the key first makes a duplicate conflict here, before it has done any work.
		found, err := k.c.coll.FindOneAndUpdate(ctx, keyFilter(name), doc("$setOnInsert", doc("name", name)),
			options.FindOneAndUpdate().SetUpsert(true)).Raw()
		if err == nil {
			_, record, _ := found.Lookup(keyRecordField).BinaryOK()
			earlier = append([]byte{}, record...)
			return nil
		} else if !errors.Is(err, mongo.ErrNoDocuments) {
			return k.named(name, writeError(ctx, err))
		}
		record, err := work(ctx)
		if err != nil {
			return err
		}
		_, err = k.c.coll.UpdateOne(ctx, keyFilter(name), bson.A{doc("$set", bson.D{
			{Key: keyRecordField, Value: bson.Binary{Data: record}},
			{Key: keyExpiryField, Value: doc("$add", bson.A{"$$NOW", k.retain.Milliseconds()})},
		})})
		return k.named(name, writeError(ctx, err))
	})
	if err != nil {
		return nil, err
	}
	return earlier, nil
}

// Forget frees a key, so that the next call runs its function. It returns
// [turnlock.ErrNotFound] if no call has committed under the key.
func (k *Keys) Forget(ctx context.Context, scope, key string) error {
	request, err := once.NewRequest[struct{}](scope, key, nil)
	if err != nil {
		return err
	}
	ctx, cancel := k.c.bounded(ctx)
	defer cancel()
	deleted, err := k.c.coll.DeleteOne(ctx, keyFilter(request.Name()))
	if err == nil && deleted.DeletedCount == 0 {
		return k.named(request.Name(), turnlock.ErrNotFound)
	}
	return k.named(request.Name(), writeError(ctx, err))
}

func (k *Keys) named(name string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("mongodoc: %s %q: %w", k.c.coll.Name(), name, err)
}
