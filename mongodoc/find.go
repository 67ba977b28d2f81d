package mongodoc

import (
	"context"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"
)

// findAll decodes every match into the slice that into points to.
func findAll(ctx context.Context, from *mongo.Collection, filter bson.D, opts *options.FindOptionsBuilder, into any) error {
	cursor, err := from.Find(ctx, filter, opts)
	if err == nil {
		err = cursor.All(ctx, into)
	}
	return readError(ctx, err)
}

// findByID returns the documents that have these ids and match also, by the keys of their ids.
// Given a path, each has only that field, and the server's time for [Collection.timeOfRead].
func (c *Collection) findByID(ctx context.Context, from *mongo.Collection, ids []bson.RawValue, also bson.D, path string) (map[string]bson.Raw, error) {
	filter := doc("_id", doc("$in", ids))
	if len(ids) == 1 {
		filter = docID{value: ids[0]}.filter()
	}
	opts := options.Find().SetBatchSize(int32(len(ids) + 1))
	if path != "" {
		opts.SetProjection(bson.D{{Key: path, Value: 1}, {Key: c.book("now"), Value: "$$NOW"}})
	}
	var docs []bson.Raw
	if err := findAll(ctx, from, append(filter, also...), opts, &docs); err != nil {
		return nil, err
	}
	found := make(map[string]bson.Raw, len(docs))
	for _, raw := range docs {
		found[keyOf(raw.Lookup("_id"))] = raw
	}
	return found, nil
}

func (c *Collection) timeOfRead(raw bson.Raw) time.Time {
	millis, _ := raw.Lookup(c.field, "now").DateTimeOK()
	return time.UnixMilli(millis).UTC()
}
