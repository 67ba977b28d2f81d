// Package mongostore keeps locks in a MongoDB collection, one document for each key. It
// needs MongoDB 5.0 or later, standalone, replicated or sharded. It writes and reads by
// majority on the primary, whatever the client's own settings are. Waiters poll.
package mongostore

import (
	"context"
	"strings"
	"time"
	"unicode"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/turnlock/turnlock/internal/mongostep"
	"github.com/turnlock/turnlock/store"
)

const pageSize = 1000

// Store is a [store.Store] on MongoDB.
type Store struct {
	coll   *mongo.Collection
	writer *mongostep.Writer
	owned  bool
}

// Traits implements [store.Store]. Writes in flight together share a flush of the journal.
func (s *Store) Traits() store.Traits { return store.Traits{ClockStep: time.Millisecond, Parallel: 2} }

func byID(cond any) bson.D { return bson.D{{Key: "_id", Value: cond}} }

func anyOf(keys []string) bson.D { return byID(bson.D{{Key: "$in", Value: keys}}) }

// find returns the documents that match, by key.
func (s *Store) find(ctx context.Context, filter bson.D, opts *options.FindOptionsBuilder) (map[string]bson.Raw, error) {
	cursor, err := s.coll.Find(ctx, filter, opts.SetBatchSize(pageSize+1))
	if err != nil {
		return nil, mongostep.Classify(err)
	}
	var docs []bson.Raw
	if err := cursor.All(ctx, &docs); err != nil {
		return nil, mongostep.Classify(err)
	}
	found := make(map[string]bson.Raw, len(docs))
	for _, doc := range docs {
		key, _ := doc.Lookup("_id").StringValueOK()
		found[key] = doc
	}
	return found, nil
}

// decode reads a document's record, at the time of the read if the document has that.
func decode(doc bson.Raw) store.Result {
	record, ok := doc.Lookup("lock").DocumentOK()
	if !ok {
		return store.Result{}
	}
	r := mongostep.Decode(record)
	if now, ok := doc.Lookup("now").DateTimeOK(); ok {
		r.Time = now * 1000
	}
	return r
}

func withTime() *options.FindOptionsBuilder {
	return options.Find().SetProjection(bson.D{{Key: "lock", Value: 1}, {Key: "now", Value: "$$NOW"}})
}

// Read implements [store.Store].
func (s *Store) Read(ctx context.Context, keys []string) ([]store.Result, error) {
	filter := anyOf(keys)
	if len(keys) == 1 {
		filter = byID(keys[0])
	}
	docs, err := s.find(ctx, filter, withTime())
	if err != nil {
		return nil, err
	}
	results := make([]store.Result, len(keys))
	for i, key := range keys {
		results[i] = decode(docs[key])
	}
	return results, nil
}

// List implements [store.Store]. It leaves out the documents that only keep a revision.
func (s *Store) List(ctx context.Context, prefix, cursor string) (store.Page, error) {
	// No name is long enough to sort after this.
	end := prefix + strings.Repeat(string(unicode.MaxRune), 1024)
	filter := byID(bson.D{{Key: "$gte", Value: max(prefix, cursor)}, {Key: "$lte", Value: end}})
	docs, err := s.find(ctx, filter, withTime().SetSort(byID(1)).SetLimit(pageSize))
	if err != nil {
		return store.Page{}, err
	}
	var page store.Page
	for key, doc := range docs {
		r := decode(doc)
		if r.Err != nil {
			return store.Page{}, r.Err
		}
		if !r.Empty() {
			page.Items = append(page.Items, store.Item{Key: key, Snapshot: r.Snapshot})
		}
		if len(docs) == pageSize {
			page.Next = max(page.Next, key+"\x00")
		}
	}
	return page, nil
}
