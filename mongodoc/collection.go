package mongodoc

import (
	"cmp"
	"context"
	"fmt"
	"strings"
	"sync/atomic"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"
	"go.mongodb.org/mongo-driver/v2/mongo/readconcern"
	"go.mongodb.org/mongo-driver/v2/mongo/readpref"
	"go.mongodb.org/mongo-driver/v2/mongo/writeconcern"

	"github.com/turnlock/turnlock"
	"github.com/turnlock/turnlock/internal/combine"
	"github.com/turnlock/turnlock/internal/mongostep"
	"github.com/turnlock/turnlock/internal/observe"
)

// Defaults of [Config].
const (
	DefaultField    = "_turnlock"
	DefaultTimeout  = 30 * time.Second
	DefaultRemember = 24 * time.Hour
)

// Config sets up a [Collection]. The zero value is ready to use. Every process that
// writes to the collection must use the same Field and VersionField.
type Config struct {
	// Field is the top-level field that holds this package's bookkeeping. Empty means
	// [DefaultField].
	Field string
	// VersionField is a top-level number that every write raises, such as Mongoose's "__v".
	// Empty keeps the version inside Field.
	VersionField string
	// WriteConcern replaces the default, which is a journaled majority whatever the
	// collection's own is. With less, a crash can undo a write that was reported as done.
	WriteConcern *writeconcern.WriteConcern
	// Timeout bounds each request to the server, so that one lost reply doesn't hold up a
	// document for ever. Zero means [DefaultTimeout].
	Timeout time.Duration
	// Remember is the least time for which an [OpID] is remembered. Zero means [DefaultRemember].
	Remember time.Duration
	// Telemetry gets the metrics, spans and log records of this collection, and of the locks,
	// stocks and reservations made from it. Nil means none.
	Telemetry *turnlock.Telemetry
}

// Collection makes safe updates to the documents of one collection. It is safe for
// concurrent use, and works best shared: it combines its callers' writes.
type Collection struct {
	// Both read from the primary. coll reads what a majority has, and latest what the
	// primary has, which is only good for a write that checks it.
	coll, latest *mongo.Collection
	// durable is the result of [Collection.writers].
	durable atomic.Pointer[writers]
	// field is the bookkeeping field, and version the path of the version.
	field, version string
	timeout        time.Duration
	codec          codec
	watch          *observe.Scope

	// archive has the operation ids that no longer fit in their documents.
	archive        *mongo.Collection
	archiveIndexed atomic.Bool
	remember       time.Duration

	updates combine.Updater[*revision]
	last    lastWrite
	numbers combine.Queue[*guarded[numberCall]]
	states  combine.Queue[*guarded[stateCall]]
	sets    combine.Queue[*guarded[setCall]]
	quotas  combine.Queue[*guarded[quotaCall]]
	drafts  combine.Queue[*draftCall]
	hints   hints
}

// New wraps a collection of your own client, and keeps its registry and BSON options. It
// doesn't contact the server, and there is nothing to close.
func New(coll *mongo.Collection, cfg Config) (*Collection, error) {
	c := &Collection{field: cmp.Or(cfg.Field, DefaultField), timeout: cmp.Or(cfg.Timeout, DefaultTimeout)}
	c.version = cmp.Or(cfg.VersionField, c.book("version"))
	concern := cmp.Or(cfg.WriteConcern, writeconcern.Majority())
	switch {
	case coll == nil:
		return nil, invalid("the collection is nil")
	case !topLevel(c.field):
		return nil, invalid("Config.Field is %q, and must be a top-level field other than _id", c.field)
	case cfg.VersionField != "" && (!topLevel(c.version) || c.version == c.field):
		return nil, invalid("Config.VersionField is %q, and must be a top-level field other than _id and %s", c.version, c.field)
	case !concern.Acknowledged():
		return nil, invalid("Config.WriteConcern must ask for an acknowledgement")
	case cfg.Timeout < 0 || cfg.Remember < 0:
		return nil, invalid("Config.Timeout or Config.Remember is negative")
	}
	safe := options.Collection().SetWriteConcern(concern).SetReadPreference(readpref.Primary()).SetReadConcern(readconcern.Majority())
	if concern.W != writeconcern.WCMajority {
		safe.SetReadConcern(readconcern.Local()) // a majority may not have the caller's own writes yet
	}
	c.coll = coll.Clone(safe)
	c.latest = c.coll.Clone(options.Collection().SetReadConcern(readconcern.Local()))
	c.archive, c.remember = coll.Database().Collection(coll.Name()+ArchiveSuffix, safe), cmp.Or(cfg.Remember, DefaultRemember)
	if cfg.WriteConcern != nil {
		c.durable.Store(&writers{docs: c.coll, archive: c.archive})
	}
	c.watch = newScope(cfg.Telemetry, coll.Name())
	var err error
	if c.codec, err = codecOf(coll); err != nil {
		return nil, err
	}
	return c, nil
}

// writers are the collections that every write goes through.
type writers struct {
	docs, archive *mongo.Collection
	// standalone says that the concern is the default one, on a server without replication.
	standalone bool
}

// writers has the concern that outlasts a crash. That depends on the kind of server, so the
// first call asks. Its error says that nothing was written.
func (c *Collection) writers(ctx context.Context) (writers, error) {
	switch durable := c.durable.Load(); {
	case ctx.Err() != nil:
		return writers{}, withContext(ctx, ctx.Err())
	case durable != nil:
		return *durable, nil
	case inTransaction(ctx): // the commit has the concern
		return writers{docs: c.coll, archive: c.archive}, nil
	}
	concern, err := mongostep.Durable(ctx, c.coll.Database())
	if err != nil {
		return writers{}, readError(ctx, err)
	}
	durable := options.Collection().SetWriteConcern(concern)
	to := writers{c.coll.Clone(durable), c.archive.Clone(durable), concern.W != writeconcern.WCMajority}
	c.durable.Store(&to)
	return to, nil
}

// writer returns the collection for writes to the documents.
func (c *Collection) writer(ctx context.Context) (*mongo.Collection, error) {
	to, err := c.writers(ctx)
	return to.docs, err
}

// Namespace returns the collection's full name, as "database.collection".
func (c *Collection) Namespace() string { return c.coll.Database().Name() + "." + c.coll.Name() }

func topLevel(name string) bool {
	return name != "_id" && !strings.ContainsAny(name, ".$\x00")
}

// book returns the path of a subfield of the bookkeeping field.
func (c *Collection) book(name string) string { return c.field + "." + name }

// bump is the element of $inc that raises the version. Every write of data carries it.
func (c *Collection) bump() bson.E { return bson.E{Key: c.version, Value: int32(1)} }

// checkPath refuses a dotted path that a caller may not write to.
func (c *Collection) checkPath(path string) error {
	for part := range strings.SplitSeq(path, ".") {
		if part == "" || part[0] == '$' || strings.Contains(part, "\x00") {
			return invalid("%q is not a field name or a dotted path", path)
		}
	}
	return c.checkRoot(path)
}

func (c *Collection) checkRoot(path string) error {
	if root, _, _ := strings.Cut(path, "."); root == "_id" || root == c.field || root == c.version {
		return invalid("the field %q can't be written: it is the id, the version or bookkeeping", path)
	}
	return nil
}

// bounded returns the context for one request.
func (c *Collection) bounded(ctx context.Context) (context.Context, context.CancelFunc) {
	return context.WithTimeout(ctx, c.timeout)
}

// named puts the collection and the document before an error.
func (c *Collection) named(id docID, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("mongodoc: %s %s: %w", c.coll.Name(), id, err)
}

// inTransaction reports whether operations with ctx are part of a transaction.
func inTransaction(ctx context.Context) bool {
	session := mongo.SessionFromContext(ctx)
	return session != nil && session.TransactionRunning()
}

// doc returns a document with one element.
func doc(key string, value any) bson.D { return bson.D{{Key: key, Value: value}} }

// lookup returns the value at a dotted path, or the zero value.
func lookup(raw bson.Raw, path string) bson.RawValue {
	return raw.Lookup(strings.Split(path, ".")...)
}
