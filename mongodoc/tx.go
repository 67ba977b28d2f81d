package mongodoc

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cenkalti/backoff/v5"
	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"
	"go.mongodb.org/mongo-driver/v2/mongo/readconcern"
	"go.mongodb.org/mongo-driver/v2/mongo/readpref"
	"go.mongodb.org/mongo-driver/v2/mongo/writeconcern"

	"github.com/turnlock/turnlock"
	"github.com/turnlock/turnlock/internal/observe"
)

// The defaults of [TxOptions].
const (
	DefaultTxAttempts = 200
	DefaultTxTimeout  = 30 * time.Second
)

const (
	// txCallTimeout bounds one commit or abort, so that a lost reply leaves time to ask again.
	txCallTimeout = 3 * time.Second
	// maxSilentAborts is how often a transaction may turn out to be aborted although the
	// callback reported nothing. A failover does that once; an ignored error, every time.
	maxSilentAborts = 3

	codeTxWriteConflict   = 112
	codeNoSuchTransaction = 251
	labelTransient        = "TransientTransactionError"
	labelUnknownCommit    = "UnknownTransactionCommitResult"
)

// TxOptions sets up a [Transactor]. The zero value is ready to use.
type TxOptions struct {
	// Attempts is how often the callback may run. Zero means [DefaultTxAttempts].
	Attempts int
	// Timeout bounds all attempts and the commit together. Zero means [DefaultTxTimeout].
	Timeout time.Duration
	// Telemetry gets the metrics, spans and log records of the transactions. Nil means none or,
	// for those of [Reservations] and [Keys], theirs.
	Telemetry *turnlock.Telemetry
}

// Transactor runs transactions on one driver client. It is safe for concurrent use.
type Transactor struct {
	client    *mongo.Client
	opts      TxOptions
	supported atomic.Bool
	watch     *observe.Scope
}

// NewTransactor returns a Transactor on the caller's client, which it never closes.
func NewTransactor(client *mongo.Client, opts TxOptions) (*Transactor, error) {
	opts.Attempts, opts.Timeout = cmp.Or(opts.Attempts, DefaultTxAttempts), cmp.Or(opts.Timeout, DefaultTxTimeout)
	switch {
	case client == nil:
		return nil, txError(turnlock.ErrInvalid, errors.New("the client is nil"))
	case opts.Attempts < 0:
		return nil, txError(turnlock.ErrInvalid, fmt.Errorf("the number of attempts is %d", opts.Attempts))
	case opts.Timeout < time.Millisecond:
		return nil, txError(turnlock.ErrInvalid, fmt.Errorf("the timeout is %v; it must be at least 1ms", opts.Timeout))
	}
	return &Transactor{client: client, opts: opts, watch: newScope(opts.Telemetry, "")}, nil
}

func txError(kind, cause error) error {
	return fmt.Errorf("mongodoc: transaction: %w: %w", kind, cause)
}

// txState is one attempt, as its context carries it.
type txState struct {
	session *mongo.Session

	mu     sync.Mutex
	hooks  []func(context.Context)
	doomed error // why it must not commit, whatever the callback returns
	over   bool
}

type txKey struct{}

// txOf returns the attempt that ctx is in, or nil if [Transactor.Run] didn't start it.
func txOf(ctx context.Context) *txState {
	if tx, ok := ctx.Value(txKey{}).(*txState); ok && tx.session == mongo.SessionFromContext(ctx) {
		return tx
	}
	return nil
}

// doom keeps the transaction of ctx from committing if err is not nil, and returns err.
func doom(ctx context.Context, err error) error {
	if tx := txOf(ctx); tx != nil && err != nil {
		tx.mu.Lock()
		defer tx.mu.Unlock()
		tx.doomed = cmp.Or(tx.doomed, err)
	}
	return err
}

// AfterCommit has hook called once the transaction of ctx has committed, before
// [Transactor.Run] returns. Hooks run in order, with Run's context. Those of an attempt that
// failed are dropped, and none runs if the outcome is unknown or the process dies first.
// Outside a callback of Run it returns [turnlock.ErrInvalid].
func AfterCommit(ctx context.Context, hook func(context.Context)) error {
	if tx := txOf(ctx); tx != nil && hook != nil {
		tx.mu.Lock()
		defer tx.mu.Unlock()
		if !tx.over {
			tx.hooks = append(tx.hooks, hook)
			return nil
		}
	}
	return txError(turnlock.ErrInvalid, errors.New("AfterCommit needs a hook and the context of a running callback of Transactor.Run"))
}

// Run calls fn in a transaction that reads from a snapshot and commits by majority. Every
// operation in it must use fn's context, on one goroutine at a time. After a conflict or a
// passing fault fn runs again, so keep other effects for [AfterCommit].
//
// An error leaves nothing written, unless it matches [turnlock.ErrUnknownOutcome]. It is
// fn's own, or matches the context's, or [turnlock.ErrConflict] or [turnlock.ErrUnavailable]
// once the attempts or the time are used up. A standalone server gives [turnlock.ErrRefused].
//
// Inside another transaction Run calls fn once, as a part of it. MongoDB can't undo only a
// part, so if fn fails an outer Run fails too, even if its callback ignores the error.
func (t *Transactor) Run(ctx context.Context, fn func(context.Context) error) error {
	if fn == nil {
		return doom(ctx, txError(turnlock.ErrInvalid, errors.New("the function is nil")))
	}
	return t.run(ctx, t.opts.Attempts, fn)
}

func (t *Transactor) run(ctx context.Context, attempts int, fn func(context.Context) error) error {
	if inTransaction(ctx) {
		if mongo.SessionFromContext(ctx).Client() != t.client {
			return doom(ctx, txError(turnlock.ErrInvalid, errors.New("the context is in a transaction of another driver client")))
		}
		return doom(ctx, fn(ctx))
	}
	hooks, err := t.transact(ctx, attempts, fn)
	for _, hook := range hooks {
		hook(ctx)
	}
	return err
}

// transact returns the hooks of the attempt that committed.
func (t *Transactor) transact(ctx context.Context, attempts int, fn func(context.Context) error) ([]func(context.Context), error) {
	ctx, report := t.watch.Start(ctx, observe.Transaction, "", "")
	defer report.End()
	ctx, cancel := context.WithTimeout(mongo.NewSessionContext(ctx, nil), t.opts.Timeout)
	defer cancel()
	if err := t.checkServer(ctx); err != nil {
		return nil, report.Result(err)
	}
	hooks, err := t.retry(ctx, attempts, fn)
	if log := t.watch.Logger(); log != nil && errors.Is(err, errCommitUnknown) {
		log.ErrorContext(ctx, "mongodoc: the outcome of a commit is unknown", "error", err)
	}
	return hooks, report.Result(err)
}

func (t *Transactor) checkServer(ctx context.Context) error {
	if t.supported.Load() {
		return nil
	}
	hello, err := t.client.Database("admin").RunCommand(ctx, bson.D{{Key: "hello", Value: 1}}).Raw()
	if err != nil {
		return fmt.Errorf("mongodoc: transaction: %w", readError(ctx, err))
	}
	if role, _ := hello.Lookup("msg").StringValueOK(); role != "isdbgrid" && hello.Lookup("setName").IsZero() {
		return txError(turnlock.ErrRefused, errors.New("the server is standalone, and transactions need a replica set or a "+
			"sharded cluster; start mongod with --replSet and run rs.initiate(), for which one member is enough"))
	}
	t.supported.Store(true)
	return nil
}

func txBackOff() *backoff.ExponentialBackOff {
	return &backoff.ExponentialBackOff{
		InitialInterval: 2 * time.Millisecond, MaxInterval: 200 * time.Millisecond, Multiplier: 2, RandomizationFactor: 1,
	}
}

func (t *Transactor) retry(ctx context.Context, attempts int, fn func(context.Context) error) ([]func(context.Context), error) {
	pauses, silentAborts := txBackOff(), 0
	var last error
	for attempt := 1; ; attempt++ {
		if attempt > 1 {
			t.watch.Measure(ctx, observe.TxRetries, 1, "", "")
		}
		hooks, err := t.attempt(ctx, fn)
		if err == nil || errors.Is(err, errCommitUnknown) {
			return hooks, err
		}
		t.watch.Count(ctx, observe.Rollbacks, "", err)
		switch {
		case last != nil && (mongo.IsTimeout(err) || errors.Is(err, context.Canceled)) && ctx.Err() != nil:
			return nil, givenUp(attempt, errors.Join(last, ctx.Err()))
		case !hasTxLabel(err, labelTransient):
			return nil, err
		case hasTxCode(err, codeNoSuchTransaction):
			if silentAborts++; silentAborts == maxSilentAborts {
				return nil, txError(turnlock.ErrRefused, fmt.Errorf("the server aborted it %d times, most likely because the "+
					"callback ignores an error such as a duplicate key, which aborts a transaction: %w", silentAborts, err))
			}
		}
		if last = err; attempt == attempts {
			return nil, givenUp(attempt, last)
		}
		select {
		case <-time.After(pauses.NextBackOff()):
		case <-ctx.Done():
			return nil, givenUp(attempt, errors.Join(last, ctx.Err()))
		}
	}
}

func givenUp(attempts int, err error) error {
	kind := turnlock.ErrUnavailable
	if hasTxCode(err, codeTxWriteConflict) {
		kind = turnlock.ErrConflict
	}
	return txError(kind, fmt.Errorf("gave up after %d attempts: %w", attempts, err))
}

func hasTxLabel(err error, label string) bool {
	labeled, ok := errors.AsType[mongo.LabeledError](err)
	return ok && labeled.HasErrorLabel(label)
}

func hasTxCode(err error, code int) bool {
	server, ok := errors.AsType[mongo.ServerError](err)
	return ok && server.HasErrorCode(code)
}

// attempt runs fn once, and returns its hooks if it committed. The driver's WithTransaction
// won't do here: it commits without a deadline and retries without a count.
func (t *Transactor) attempt(ctx context.Context, fn func(context.Context) error) ([]func(context.Context), error) {
	if err := ctx.Err(); err != nil {
		return nil, fmt.Errorf("mongodoc: transaction: %w", err)
	}
	session, err := t.client.StartSession()
	if err != nil {
		return nil, txError(turnlock.ErrRefused, err)
	}
	defer endSession(ctx, session)
	err = session.StartTransaction(options.Transaction().SetReadConcern(readconcern.Snapshot()).
		SetReadPreference(readpref.Primary()).SetWriteConcern(writeconcern.Majority()))
	if err != nil {
		return nil, txError(turnlock.ErrRefused, err)
	}
	tx := &txState{session: session}
	err = tx.call(mongo.NewSessionContext(ctx, session), fn)
	switch {
	case err != nil:
		return nil, err
	case !session.TransactionRunning():
		return nil, txError(errCommitUnknown, errors.New("the callback committed or aborted by itself"))
	case ctx.Err() != nil:
		return nil, fmt.Errorf("mongodoc: transaction: %w", ctx.Err())
	}
	if err := commitSession(ctx, session); err != nil {
		return nil, err
	}
	return tx.hooks, nil
}

func (tx *txState) call(ctx context.Context, fn func(context.Context) error) (err error) {
	defer func() {
		tx.mu.Lock()
		defer tx.mu.Unlock()
		tx.over, err = true, cmp.Or(err, tx.doomed)
	}()
	return fn(context.WithValue(ctx, txKey{}, tx))
}

var errCommitUnknown = fmt.Errorf("commit %w", turnlock.ErrUnknownOutcome)

// commitSession asks until the server says how the transaction ended.
func commitSession(ctx context.Context, session *mongo.Session) error {
	_, err := backoff.Retry(ctx, func() (struct{}, error) {
		call, cancel := context.WithTimeout(ctx, txCallTimeout)
		defer cancel()
		err := session.CommitTransaction(call)
		if err == nil || !aborted(err) && (hasTxLabel(err, labelUnknownCommit) || hasTxLabel(err, labelTransient) || mongo.IsTimeout(err)) {
			return struct{}{}, err
		}
		return struct{}{}, backoff.Permanent(err)
	}, backoff.WithBackOff(txBackOff()), backoff.WithMaxElapsedTime(0))
	if err == nil || aborted(err) {
		return err
	}
	return txError(errCommitUnknown, err)
}

// aborted reports whether the server itself answered a commit with "try it all again". The
// driver puts the same label on a cleared connection pool, which says nothing of an earlier
// commit whose reply was lost.
func aborted(err error) bool {
	reply, ok := errors.AsType[mongo.CommandError](err)
	return ok && reply.Code != 0 && reply.HasErrorLabel(labelTransient)
}

// endSession aborts what is still open, since it would block other writers for a minute.
// A silent server doesn't keep the caller past its deadline.
func endSession(ctx context.Context, session *mongo.Session) {
	if !session.TransactionRunning() {
		session.EndSession(ctx)
		return
	}
	own, cancel := context.WithTimeout(context.WithoutCancel(ctx), txCallTimeout)
	go func() {
		defer cancel()
		session.EndSession(own)
	}()
	select {
	case <-own.Done():
	case <-ctx.Done():
	}
}
