package mongodoc

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/turnlock/turnlock"
	"github.com/turnlock/turnlock/store"
)

// Locks takes read/write locks that are kept inside the documents of one collection. They
// behave as those of a [turnlock.Client] do, and take the same options. Plain queries and
// writes ignore them and never wait. It is safe for concurrent use, and works best shared.
type Locks struct {
	c      *Collection
	client *turnlock.Client
}

// Locks returns a client for the locks in this collection's documents. Close it when you are
// done. cfg takes no namespace, since a document has one lock.
func (c *Collection) Locks(ctx context.Context, cfg turnlock.Config) (*Locks, error) {
	if cfg.Namespace != "" {
		return nil, invalid("locks inside documents take no namespace: a document has one lock")
	}
	// This only makes a lease's Key unlike that of the same _id in another collection.
	cfg.Namespace = c.Namespace()
	cfg.Telemetry = cmp.Or(cfg.Telemetry, c.watch.Telemetry())
	records, err := newLockStore(ctx, c)
	if err != nil {
		return nil, err
	}
	client, err := turnlock.New(records, cfg)
	if err != nil {
		return nil, err
	}
	return &Locks{c, client}, nil
}

// Close is [turnlock.Client.Close]. It leaves the driver's client open.
func (ls *Locks) Close() error { return ls.client.Close() }

// Lock waits its turn for the write lock on the document with this _id. It never creates a
// document: if there is none, or it is deleted meanwhile, the error is [turnlock.ErrNotFound].
//
// Take a lock before a transaction and release it afterwards. Inside one, Lock is refused:
// the transaction could neither see the lock nor let go of the document for its release.
func (ls *Locks) Lock(ctx context.Context, id any, opts ...turnlock.Option) (*Lease, error) {
	docID, err := ls.lockable(ctx, id)
	if err != nil {
		return nil, err
	}
	lease, err := ls.client.Lock(ctx, docID.key, opts...)
	if err != nil {
		return nil, err
	}
	return &Lease{Lease: lease, c: ls.c, id: docID}, nil
}

func (ls *Locks) lockable(ctx context.Context, id any) (docID, error) {
	if inTransaction(ctx) {
		return docID{}, invalid("a document can't be locked inside a transaction; lock it first, and call Lease.Guard inside")
	}
	return ls.c.id(id)
}

// RLock is [Locks.Lock] with [turnlock.Shared].
func (ls *Locks) RLock(ctx context.Context, id any, opts ...turnlock.Option) (*Lease, error) {
	return ls.Lock(ctx, id, append(slices.Clip(opts), turnlock.Shared())...)
}

// TryLock is [Locks.Lock] with [turnlock.NoWait].
func (ls *Locks) TryLock(ctx context.Context, id any, opts ...turnlock.Option) (*Lease, error) {
	return ls.Lock(ctx, id, append(slices.Clip(opts), turnlock.NoWait())...)
}

// TryRLock is [Locks.RLock] with [turnlock.NoWait].
func (ls *Locks) TryRLock(ctx context.Context, id any, opts ...turnlock.Option) (*Lease, error) {
	return ls.RLock(ctx, id, append(slices.Clip(opts), turnlock.NoWait())...)
}

// WithLock is [turnlock.Client.WithLock] on a document.
func (ls *Locks) WithLock(ctx context.Context, id any, fn func(context.Context, *Lease) error, opts ...turnlock.Option) error {
	docID, err := ls.lockable(ctx, id)
	if err != nil {
		return err
	}
	if fn == nil {
		return invalid("the function is nil")
	}
	l := &Lease{c: ls.c, id: docID}
	var fnErr error
	err = ls.client.WithLock(ctx, docID.key, func(ctx context.Context, lease *turnlock.Lease) error {
		l.Lease = lease
		fnErr = fn(ctx, l)
		return fnErr
	}, opts...)
	if l.deleted.Load() {
		return fnErr
	}
	return err
}

// Inspect returns the holders and waiters of a document's lock.
func (ls *Locks) Inspect(ctx context.Context, id any) (turnlock.State, error) {
	docID, err := ls.c.id(id)
	if err != nil {
		return turnlock.State{}, err
	}
	return ls.client.Inspect(ctx, docID.key)
}

// Revoke is [turnlock.Client.Revoke] on a document.
func (ls *Locks) Revoke(ctx context.Context, id any) ([]turnlock.Entry, error) {
	docID, err := ls.c.id(id)
	if err != nil {
		return nil, err
	}
	return ls.client.Revoke(ctx, docID.key)
}

// Lease is a granted lock on a document. Its writes are guarded: the server applies one only
// while the document still has this lease, so a holder that was paused is refused with
// [turnlock.ErrLost].
type Lease struct {
	*turnlock.Lease
	c       *Collection
	id      docID
	deleted atomic.Bool
}

// Unlock is [turnlock.Lease.Unlock]. After [Lease.Delete] it returns nil.
func (l *Lease) Unlock(ctx context.Context) error {
	if err := l.Lease.Unlock(ctx); !l.deleted.Load() {
		return err
	}
	return nil
}

// Modify applies update operators, such as $set, to the document, and raises its version. It
// needs the write lock.
func (l *Lease) Modify(ctx context.Context, update any) error {
	operators, err := l.c.withBump(update)
	if err != nil {
		return err
	}
	return l.update(ctx, turnlock.ModeWrite, operators)
}

// Delete deletes the document, and the lock with it. It needs the write lock. Waiters then get
// [turnlock.ErrNotFound], and this lease's context soon ends.
func (l *Lease) Delete(ctx context.Context) error {
	switch err := l.guarded(ctx, turnlock.ModeWrite, l.c.deleteOne); {
	case err != nil:
		return err
	case txOf(ctx) != nil:
		return AfterCommit(ctx, func(context.Context) { l.deleted.Store(true) })
	}
	l.deleted.Store(true)
	return nil
}

// Guard ties the transaction of ctx to the lease: whatever it writes, in any collection,
// commits before anyone who conflicts with this lease is granted, or not at all. It works for
// read and write locks. A transaction of [Transactor.Run] can't commit after Guard has failed.
//
// Guard writes to the locked document, because a mere read would see a snapshot. So call it
// first, and keep the transaction short: until it ends, the lock can't be joined or renewed.
func (l *Lease) Guard(ctx context.Context) error {
	if !inTransaction(ctx) {
		return invalid("Guard needs the context of a transaction")
	}
	return doom(ctx, l.update(ctx, turnlock.ModeRead, doc("$inc", doc(l.c.book("lock.guards"), int64(1)))))
}

func (l *Lease) update(ctx context.Context, needs turnlock.Mode, update bson.D) error {
	return l.guarded(ctx, needs, func(ctx context.Context, filter bson.D) (bool, error) {
		return l.c.updateOne(ctx, filter, update)
	})
}

// guarded makes a write whose filter matches only while the document has the lease's entry.
// Its expiry needn't be checked: nobody else is granted until a write has removed it.
func (l *Lease) guarded(ctx context.Context, needs turnlock.Mode, write func(context.Context, bson.D) (matched bool, err error)) error {
	if err := l.Err(); err != nil {
		return l.c.named(l.id, err)
	}
	// A late copy of the join has the same id and a higher ticket.
	entry := bson.D{{Key: "i", Value: l.ID()}, {Key: "t", Value: doc("$lte", l.Token())}}
	if needs == turnlock.ModeWrite {
		if l.Mode() != turnlock.ModeWrite {
			return l.c.named(l.id, fmt.Errorf("%w: a read lock doesn't allow writing", turnlock.ErrInvalid))
		}
		entry = append(entry, bson.E{Key: "w", Value: store.MaxCapacity}) // or it was downgraded meanwhile
	}
	if err := ctx.Err(); err != nil {
		return l.c.named(l.id, err)
	}
	r := &request{id: l.id}
	matched, err := write(ctx, append(l.c.admitted(r, l.id.filter()), bson.E{Key: l.c.book("lock.e"), Value: doc("$elemMatch", entry)}))
	if err != nil || matched {
		return l.c.named(l.id, err)
	}
	cause := errors.New("the document no longer has it")
	raw, err := l.c.find(ctx, l.c.latest, l.id, doc(l.c.book("format"), 1))
	if errors.Is(err, turnlock.ErrNotFound) {
		cause = fmt.Errorf("document %w", err)
	} else if err := l.c.admit(r, raw); err != nil {
		return l.c.named(l.id, err)
	}
	return l.c.named(l.id, &turnlock.LostError{Name: l.Name(), Token: l.Token(), Cause: cause})
}
