package mongodoc

import (
	"context"
	"fmt"
	"hash/crc32"
	"math/rand/v2"
	"strconv"
	"strings"
	"sync"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"
	"go.mongodb.org/mongo-driver/v2/mongo/readconcern"
	"golang.org/x/sync/errgroup"

	"github.com/turnlock/turnlock"
	"github.com/turnlock/turnlock/internal/mongostep"
	"github.com/turnlock/turnlock/store"
)

const (
	// lockLanes spreads documents over batches, since a batch waits whole for a document
	// that a transaction holds.
	lockLanes = 2
	// Up to this many changes are cheaper one by one than as a batch, which needs a read.
	fewLocks = 2
)

// lockStore is a [store.Store] whose records are inside the user's documents.
type lockStore struct {
	c      *Collection
	coll   *mongo.Collection // with durable writes, whatever c has
	path   string            // of the record
	writer *mongostep.Writer
	// The updates for one document and for several, by the parts that they use.
	one, many [mongostep.AllParts + 1]func() []bson.Raw
}

func newLockStore(ctx context.Context, c *Collection) (*lockStore, error) {
	ctx, cancel := c.bounded(mongo.NewSessionContext(ctx, nil))
	defer cancel()
	durable, err := mongostep.Durable(ctx, c.coll.Database())
	if err != nil {
		return nil, fmt.Errorf("mongodoc: %w", readError(ctx, err))
	}
	s := &lockStore{c: c, path: c.book("lock"), coll: c.coll.Clone(options.Collection().
		SetWriteConcern(durable).SetReadConcern(readconcern.Majority()).SetRegistry(bson.NewRegistry()))}
	s.writer = mongostep.NewWriter(c.coll, mongostep.WriterOptions{Concern: durable, Fields: doc(s.path, 1), Refused: rejected})
	stage := func(record any) []bson.Raw {
		raw, _ := bson.Marshal(doc("$set", doc(s.path, record))) // fixed, and covered by every test
		return []bson.Raw{raw}
	}
	for parts := range mongostep.AllParts + 1 {
		s.one[parts] = sync.OnceValue(func() []bson.Raw { return stage(mongostep.Expression("$"+s.path, "$$change", parts)) })
		s.many[parts] = sync.OnceValue(func() []bson.Raw {
			mine := doc("$arrayElemAt", bson.A{"$$changes", doc("$indexOfArray", bson.A{"$$ids", "$_id"})})
			stamp := doc("$cond", bson.A{doc("$gt", bson.A{"$" + s.path + ".v", store.Format}), nil, doc("by", "$$stamp")})
			return stage(doc("$mergeObjects", bson.A{mongostep.Expression("$"+s.path, mine, parts), stamp}))
		})
	}
	return s, nil
}

// Traits implements [store.Store].
func (s *lockStore) Traits() store.Traits {
	return store.Traits{ClockStep: time.Millisecond, Parallel: 1, Guarded: true, Lane: func(key string) string {
		return strconv.Itoa(int(crc32.ChecksumIEEE([]byte(key)) % lockLanes))
	}}
}

// lockedIDs returns the documents that keys name. A key is a namespace, a colon and an id's key.
func lockedIDs(keys []string) ([]docID, []bson.RawValue, error) {
	ids, values := make([]docID, len(keys)), make([]bson.RawValue, len(keys))
	for i, key := range keys {
		_, name, _ := strings.Cut(key, ":")
		id, err := parseID(name)
		if err != nil {
			return nil, nil, fmt.Errorf("%w: %w", store.ErrRefused, err)
		}
		ids[i], values[i] = id, id.value
	}
	return ids, values, nil
}

// Apply implements [store.Store]. A batch is one updateMany and one read. Whatever that
// leaves unproven is sent again by itself, which is always safe.
func (s *lockStore) Apply(ctx context.Context, changes []store.Change) ([]store.Result, error) {
	keys := make([]string, len(changes))
	for i := range changes {
		keys[i] = changes[i].Key
	}
	ids, values, err := lockedIDs(keys)
	if err != nil {
		return nil, err
	}
	if len(changes) == 1 {
		return []store.Result{s.applyOne(ctx, ids[0], &changes[0])}, nil
	}
	var stepped map[string]bson.Raw
	if len(changes) > fewLocks {
		stepped = s.applyTogether(ctx, values, changes)
	}
	results := make([]store.Result, len(changes))
	var rest errgroup.Group
	rest.SetLimit(16)
	for i, id := range ids {
		if raw, ok := stepped[id.key]; ok {
			results[i] = s.decode(raw)
		} else {
			rest.Go(func() error { results[i] = s.applyOne(ctx, id, &changes[i]); return nil })
		}
	}
	return results, rest.Wait()
}

func (s *lockStore) applyOne(ctx context.Context, id docID, change *store.Change) store.Result {
	raw, err := s.step(ctx, id, change)
	if err != nil {
		return store.Result{Err: readError(ctx, err)}
	}
	if stored := keyOf(raw.Lookup("_id")); stored != id.key {
		// The client would take the entries of one spelling for strays of the other.
		var undo store.Change
		for _, j := range change.Joins {
			undo.Leave = append(undo.Leave, j.ID)
		}
		_, _ = s.step(ctx, id, &undo) // or they expire
		return store.Result{Err: fmt.Errorf("%w: %w", store.ErrRefused, misspelt(stored))}
	}
	return s.decode(raw)
}

// misspelt is the error for an id that finds its document only through a collation.
func misspelt(stored string) error {
	return fmt.Errorf("%w: the collection's collation matches this id to the document %s; give the id as it is stored", turnlock.ErrInvalid, stored)
}

func (s *lockStore) step(ctx context.Context, id docID, change *store.Change) (bson.Raw, error) {
	return s.writer.Step(ctx, id.filter(), s.one[mongostep.PartsOf(change)](), change)
}

// applyTogether returns the documents that still have this write's stamp when they are read
// back: they show this very write, committed, with its time.
func (s *lockStore) applyTogether(ctx context.Context, ids []bson.RawValue, changes []store.Change) map[string]bson.Raw {
	var parts mongostep.Parts
	encoded := make([]mongostep.Change, len(changes))
	for i := range changes {
		encoded[i], parts = mongostep.EncodeChange(&changes[i]), parts|mongostep.PartsOf(&changes[i])
	}
	stamp := rand.Int64()
	vars := bson.D{{Key: "ids", Value: doc("$literal", ids)}, {Key: "changes", Value: doc("$literal", encoded)}, {Key: "stamp", Value: stamp}}
	if _, err := s.coll.UpdateMany(ctx, doc("_id", doc("$in", ids)), s.many[parts](), options.UpdateMany().SetLet(vars)); err != nil {
		return nil // singly, only the document at fault fails
	}
	stamped, _ := s.c.findByID(ctx, s.coll, ids, doc(s.path+".by", stamp), s.path)
	return stamped
}

func (s *lockStore) decode(raw bson.Raw) store.Result {
	if record, ok := lookup(raw, s.path).DocumentOK(); ok {
		return mongostep.Decode(record)
	}
	return store.Result{}
}

// Read implements [store.Store].
func (s *lockStore) Read(ctx context.Context, keys []string) ([]store.Result, error) {
	ids, values, err := lockedIDs(keys)
	if err != nil {
		return nil, err
	}
	found, err := s.c.findByID(ctx, s.coll, values, nil, s.path)
	if err != nil {
		return nil, err
	}
	results := make([]store.Result, len(ids))
	for i, id := range ids {
		if raw, ok := found[id.key]; ok {
			results[i] = s.decode(raw)
			results[i].Time = s.c.timeOfRead(raw).UnixMicro()
		} else {
			results[i].Err = store.ErrNoKey
		}
	}
	return results, nil
}

// List implements [store.Store].
func (s *lockStore) List(context.Context, string, string) (store.Page, error) {
	return store.Page{}, fmt.Errorf("%w: locks inside documents can't be listed", store.ErrRefused)
}
