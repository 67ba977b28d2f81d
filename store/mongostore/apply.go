package mongostore

import (
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"
	"golang.org/x/sync/errgroup"

	"github.com/turnlock/turnlock/internal/mongostep"
	"github.com/turnlock/turnlock/store"
)

// Up to this many changes are cheaper one by one than as a batch, which needs reads.
const fewChanges = 2

// task is a change that is still without a result.
type task struct {
	change *store.Change
	result *store.Result
	done   bool
}

// Apply implements [store.Store].
//
// Parsing a pipeline costs the server more than running it, so a batch is one updateMany
// and one read, and for new keys one insertMany. Whatever that leaves unproven, such as a
// key that another client created meanwhile, is sent again by itself, which is always safe.
func (s *Store) Apply(ctx context.Context, changes []store.Change) ([]store.Result, error) {
	results := make([]store.Result, len(changes))
	tasks := make([]*task, len(changes))
	for i := range changes {
		tasks[i] = &task{change: &changes[i], result: &results[i]}
	}
	if len(tasks) > fewChanges {
		if err := s.applyTogether(ctx, tasks); err != nil {
			return nil, err
		}
		tasks = slices.DeleteFunc(tasks, func(t *task) bool { return t.done })
	}
	if len(tasks) == 0 {
		return results, nil
	}
	var rest errgroup.Group
	rest.SetLimit(16)
	for _, t := range tasks[1:] {
		rest.Go(func() error { s.applyOne(ctx, t); return nil })
	}
	s.applyOne(ctx, tasks[0])
	return results, rest.Wait()
}

func (s *Store) applyOne(ctx context.Context, t *task) {
	doc, err := s.writer.Step(ctx, byID(t.change.Key), pipelines()[mongostep.PartsOf(t.change)].one(), t.change)
	if t.result.Err = mongostep.Classify(err); err == nil {
		*t.result = decode(doc)
	}
}

func (s *Store) applyTogether(ctx context.Context, tasks []*task) error {
	// Only a change that does nothing but join can be the first on its key.
	var unsure []string
	for _, t := range tasks {
		if c := t.change; len(c.Joins) > 0 && len(c.Leave) == 0 && len(c.Updates) == 0 {
			unsure = append(unsure, c.Key)
		}
	}
	absent := make(map[string]bool, len(unsure))
	if len(unsure) > 0 {
		found, err := s.find(ctx, anyOf(unsure), options.Find().SetProjection(byID(1)))
		if err != nil {
			return err
		}
		for _, key := range unsure {
			absent[key] = found[key] == nil
		}
	}
	var fresh, known []*task
	for _, t := range tasks {
		if absent[t.change.Key] {
			fresh = append(fresh, t)
		} else {
			known = append(known, t)
		}
	}
	var inserting errgroup.Group
	if len(fresh) > 0 {
		inserting.Go(func() error { return s.insert(ctx, fresh) })
	}
	// One part may have been applied although the other was refused.
	fail(known, s.updateMany(ctx, known))
	fail(fresh, inserting.Wait())
	return nil
}

func fail(tasks []*task, err error) {
	if err != nil {
		for _, t := range tasks {
			*t.result, t.done = store.Result{Err: mongostep.Classify(err)}, true
		}
	}
}

// insert runs the Go step on empty records. Its time is read after the keys were found
// absent, so it is an hour or more past any revision that they had.
func (s *Store) insert(ctx context.Context, tasks []*task) error {
	hello, err := s.hello(ctx)
	if err != nil {
		return err
	}
	type document struct {
		Key   string           `bson:"_id"`
		Lock  mongostep.Record `bson:"lock"`
		Purge time.Time        `bson:"purge"`
	}
	now := hello.LocalTime.UnixMicro()
	docs := make([]document, len(tasks))
	for i, t := range tasks {
		snap := store.Snapshot{Record: store.Step(store.Record{}, *t.change, now), Time: now}
		purge := time.UnixMicro(max(snap.Expires(), snap.Revision)).Truncate(time.Hour).Add(2 * time.Hour)
		docs[i] = document{t.change.Key, mongostep.EncodeRecord(snap), purge}
		t.result.Snapshot, t.done = snap, true
	}
	_, err = s.coll.InsertMany(ctx, docs, options.InsertMany().SetOrdered(false))
	if failed, ok := errors.AsType[mongo.BulkWriteException](err); ok && failed.WriteConcernError == nil && len(failed.WriteErrors) > 0 {
		for _, e := range failed.WriteErrors {
			*tasks[e.Index].result, tasks[e.Index].done = store.Result{}, false
		}
		return nil
	}
	return err
}

// updateMany steps existing documents and reads them back. It stamps them, and takes only
// those that still have the stamp: they show this very write, committed, with its time.
func (s *Store) updateMany(ctx context.Context, tasks []*task) error {
	if len(tasks) <= fewChanges {
		return nil
	}
	var parts mongostep.Parts
	keys, changes := make([]string, len(tasks)), make([]mongostep.Change, len(tasks))
	for i, t := range tasks {
		keys[i], changes[i] = t.change.Key, mongostep.EncodeChange(t.change)
		parts |= mongostep.PartsOf(t.change)
	}
	stamp := rand.Int64()
	vars := bson.D{literal("keys", keys), literal("changes", changes), {Key: "stamp", Value: stamp}}
	if _, err := s.coll.UpdateMany(ctx, anyOf(keys), pipelines()[parts].many(), options.UpdateMany().SetLet(vars)); err != nil {
		return err
	}
	docs, err := s.find(ctx, anyOf(keys), options.Find())
	if err != nil {
		return nil // the write stands, so no refusal may be reported for it; each key is sent again
	}
	for _, t := range tasks {
		doc := docs[t.change.Key]
		if by, ok := doc.Lookup("by").Int64OK(); ok && by == stamp {
			*t.result, t.done = decode(doc), true
		}
	}
	return nil
}

func literal(name string, value any) bson.E {
	return bson.E{Key: name, Value: bson.D{{Key: "$literal", Value: value}}}
}

type pipeline struct{ one, many func() []bson.Raw }

// pipelines has the update for each combination of parts. Each is built when first used.
var pipelines = sync.OnceValue(func() (all [mongostep.AllParts + 1]pipeline) {
	// The TTL index removes a document one to two hours after all in it has expired. Whole
	// hours spare most writes an update of that index.
	const hour = int64(time.Hour / time.Microsecond)
	last := bson.M{"$max": bson.A{"$lock.r", bson.M{"$max": "$lock.e.x"}, "$lock.val.x"}}
	hours := bson.M{"$add": bson.A{bson.M{"$trunc": bson.M{"$divide": bson.A{last, hour}}}, 2}}
	purge := bson.M{"$toDate": bson.M{"$multiply": bson.A{hours, hour / 1000}}}
	unlessNewer := func(field string, value any) bson.E {
		return bson.E{Key: field, Value: bson.M{"$cond": bson.A{bson.M{"$gt": bson.A{"$lock.v", store.Format}}, "$" + field, value}}}
	}
	stages := func(change, stamp any, parts mongostep.Parts) (raw []bson.Raw) {
		for _, set := range []bson.D{
			{{Key: "lock", Value: mongostep.Expression("$lock", change, parts)}},
			{unlessNewer("purge", purge), unlessNewer("by", stamp)},
		} {
			stage, _ := bson.Marshal(bson.M{"$set": set}) // fixed, and covered by every test
			raw = append(raw, stage)
		}
		return raw
	}
	mine := bson.M{"$arrayElemAt": bson.A{"$$changes", bson.M{"$indexOfArray": bson.A{"$$keys", "$_id"}}}}
	for parts := range mongostep.AllParts + 1 {
		all[parts] = pipeline{
			one:  sync.OnceValue(func() []bson.Raw { return stages("$$change", 0, parts) }),
			many: sync.OnceValue(func() []bson.Raw { return stages(mine, "$$stamp", parts) }),
		}
	}
	return all
})
