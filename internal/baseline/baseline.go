// Package baseline has the hand-written sales that Turnlock is measured against, by the
// benchmarks and by `turnlock compare`. Each takes one unit from a document's field "stock".
package baseline

import (
	"context"
	"encoding/json"
	"errors"
	"net/http"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"

	"github.com/turnlock/turnlock/internal/bounds"
	"github.com/turnlock/turnlock/internal/esrest"
)

// ErrSoldOut is the refusal of a sale, here as in Turnlock's own takes.
var ErrSoldOut = bounds.ErrInsufficient

// GuardedInc sells with one write, whose filter checks the stock.
func GuardedInc(ctx context.Context, coll *mongo.Collection, id any) error {
	result, err := coll.UpdateOne(ctx,
		bson.D{{Key: "_id", Value: id}, {Key: "stock", Value: bson.D{{Key: "$gte", Value: 1}}}},
		bson.D{{Key: "$inc", Value: bson.D{{Key: "stock", Value: -1}}}})
	if err == nil && result.MatchedCount == 0 {
		return ErrSoldOut
	}
	return err
}

// WriteConflicts returns how often the whole MongoDB server has found two writes on one
// document, and retried one within itself.
func WriteConflicts(ctx context.Context, db *mongo.Database) (int64, error) {
	status, err := db.RunCommand(ctx, bson.D{{Key: "serverStatus", Value: 1}}).Raw()
	if err != nil {
		return 0, err
	}
	conflicts, ok := status.Lookup("metrics", "operation", "writeConflicts").AsInt64OK()
	if !ok {
		return 0, errors.New("the server doesn't count write conflicts")
	}
	return conflicts, nil
}

// Scripted sells with an update script, and leaves the retries to the server. It takes twice
// if it is sent twice. The id must be safe in a path.
func Scripted(ctx context.Context, c esrest.Client, index, id string) error {
	const body = `{"script":{"source":"if (ctx._source.stock < params.n) { ctx.op = 'none' } else { ctx._source.stock -= params.n }","params":{"n":1}}}`
	var reply struct{ Result string }
	err := c.Call(ctx, http.MethodPost, "/"+index+"/_update/"+id+"?retry_on_conflict=1000", json.RawMessage(body), &reply)
	if err == nil && reply.Result == "noop" {
		return ErrSoldOut
	}
	return err
}
