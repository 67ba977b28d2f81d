// Package oncehttp is net/http middleware for the Idempotency-Key header, after the IETF
// draft of that name. A handler runs once for each key, and retries get its response.
package oncehttp

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"slices"
	"sync/atomic"
	"time"

	"github.com/turnlock/turnlock"
	"github.com/turnlock/turnlock/internal/observe"
	"github.com/turnlock/turnlock/once"
)

// Header names and limits.
const (
	// KeyHeader is the request header with the key.
	KeyHeader = "Idempotency-Key"
	// ReplayedHeader is "true" in a response to a duplicate.
	ReplayedHeader = "Idempotent-Replayed"
	// MaxKey is the longest key, in bytes.
	MaxKey = 255
	// DefaultMaxBody is the largest request body unless [Options] says otherwise.
	DefaultMaxBody = 10 << 20
)

// Options sets up the middleware. The zero value is ready to use.
type Options struct {
	// Optional lets requests without a key through, unprotected. PUT and DELETE never need one.
	Optional bool
	// Wait is how long a duplicate waits for the first request before it gets 409.
	Wait time.Duration
	// Retain is how long a response is kept. Zero means [once.DefaultRetention].
	Retain time.Duration
	// MaxBody is the largest body of a request with a key. Zero means [DefaultMaxBody].
	MaxBody int64
	// Key, if set, finds the key in place of the header, as in a webhook's body. It returns
	// "" if there is none. The text of its error is sent to the client, with 400.
	Key func(r *http.Request, body []byte) (string, error)
	// Payload, if set, returns what must be equal in duplicates, in place of the query and
	// the body. Returning nil accepts any request with the same key as a duplicate.
	Payload func(r *http.Request, body []byte) []byte
	// Rerun runs the handler again after a crash or a panic. See [once.Rerun] and [Attempt].
	Rerun bool
	// Logger gets the store's errors, which clients don't see. Nil means the logger of the
	// client's telemetry, or else [slog.Default].
	Logger *slog.Logger
}

// New returns the middleware. It guards all methods but GET, HEAD, OPTIONS and TRACE.
//
// caller returns the identity of the request's sender. Each identity has keys of its own,
// so nobody gets another's response, and a request with a key and no identity gets 401. A
// replay doesn't reach the handler, so authenticate and authorise before this middleware.
//
// The handler's context is not cancelled when the client hangs up: its response is stored
// for the retry.
func New(client *turnlock.Client, caller func(*http.Request) string, opts Options) (func(http.Handler) http.Handler, error) {
	opts.Retain, opts.MaxBody = cmp.Or(opts.Retain, once.DefaultRetention), cmp.Or(opts.MaxBody, DefaultMaxBody)
	var flaw string
	switch {
	case client == nil:
		flaw = "the client is nil"
	case caller == nil:
		flaw = "the function that identifies the caller is nil"
	case opts.Retain < time.Millisecond || opts.Retain > turnlock.MaxDuration:
		flaw = fmt.Sprintf("Retain is %v; it must be from 1ms to ten years", opts.Retain)
	case opts.Wait != 0 && opts.Wait < time.Millisecond:
		flaw = fmt.Sprintf("Wait is %v; it must be 0 or at least 1ms", opts.Wait)
	case opts.MaxBody < 0:
		flaw = "MaxBody is negative"
	}
	if flaw != "" {
		return nil, fmt.Errorf("oncehttp: %w: %s", turnlock.ErrInvalid, flaw)
	}
	waiting := []once.Option{once.Retain(opts.Retain)}
	if opts.Rerun {
		waiting = append(waiting, once.Rerun())
	}
	trying := slices.Concat(waiting, []once.Option{once.NoWait()})
	watch := observe.NewScope(client.Telemetry(), observe.Labels{Namespace: client.Namespace()}, nil)
	return func(next http.Handler) http.Handler {
		return &guard{opts, client, watch, caller, next, slices.Clip(waiting), slices.Clip(trying)}
	}, nil
}

type guard struct {
	Options
	client          *turnlock.Client
	watch           *observe.Scope
	caller          func(*http.Request) string
	next            http.Handler
	waiting, trying []once.Option
}

// exchange is a request with a key.
type exchange struct {
	*guard
	w       http.ResponseWriter
	r       *http.Request
	request request

	// Set if the handler runs.
	recorder        *recorder
	attempt         once.Attempt
	nothingHappened atomic.Bool
}

type exchangeKey struct{}

// Attempt returns the attempt that a handler's context belongs to, for [once.Attempt.Key].
// It returns false if the request has no key.
func Attempt(ctx context.Context) (once.Attempt, bool) {
	if x, ok := ctx.Value(exchangeKey{}).(*exchange); ok {
		return x.attempt, true
	}
	return once.Attempt{}, false
}

// NothingHappened says that the handler with this context had no effect. Its response is
// sent but not stored, and a retry runs the handler again.
func NothingHappened(ctx context.Context) {
	if x, ok := ctx.Value(exchangeKey{}).(*exchange); ok {
		x.nothingHappened.Store(true)
	}
}

var errNothingHappened = errors.New("nothing happened")

func (g *guard) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	switch r.Method {
	case http.MethodGet, http.MethodHead, http.MethodOptions, http.MethodTrace:
		g.next.ServeHTTP(w, r)
		return
	}
	req, refusal := g.read(w, r)
	switch {
	case refusal != nil:
		g.refuse(w, r, refusal)
	case req.key == "":
		g.count(r, "unkeyed")
		req.serve(r.Context(), g.next, w, r)
	default:
		x := &exchange{guard: g, w: w, r: r, request: req}
		x.answer(x.do())
	}
}

func (g *guard) count(r *http.Request, o observe.Outcome) {
	g.watch.Measure(r.Context(), observe.HTTPRequests, 1, "", o)
}

func (g *guard) refuse(w http.ResponseWriter, r *http.Request, p *problem) {
	g.count(r, observe.Outcome(p.code))
	p.write(w)
}

// do tries before it waits, so that Wait can't run out on a request that has no duplicate.
func (x *exchange) do() (once.Result[[]byte], error) {
	ctx, payload := x.r.Context(), once.Payload(x.request.payload)
	result, err := once.Do(ctx, x.client, x.request.scope, x.request.key, x.run, append(x.trying, payload)...)
	if x.Wait == 0 || !errors.Is(err, once.ErrInProgress) {
		return result, err
	}
	ctx, cancel := context.WithTimeoutCause(ctx, x.Wait, once.ErrInProgress)
	defer cancel()
	return once.Do(ctx, x.client, x.request.scope, x.request.key, x.run, append(x.waiting, payload)...)
}

func (x *exchange) run(ctx context.Context, a once.Attempt) ([]byte, error) {
	x.attempt, x.recorder = a, newRecorder(x.w)
	x.request.serve(context.WithValue(ctx, exchangeKey{}, x), x.next, x.recorder, x.r)
	response := x.recorder.end()
	switch response.status {
	case http.StatusUnauthorized, http.StatusForbidden, http.StatusRequestTimeout, http.StatusTooManyRequests:
		return nil, errNothingHappened
	}
	if x.nothingHappened.Load() {
		return nil, errNothingHappened
	}
	return response.encode(), nil
}

func (x *exchange) answer(result once.Result[[]byte], err error) {
	switch {
	case x.recorder != nil:
		// Whatever the store says, the handler's own response is the best one.
		x.recorder.send()
		x.count(x.r, observe.OK)
		if errors.Is(err, once.ErrUnknownOutcome) {
			x.log("the response may not be stored", err)
		}
	case err == nil:
		x.replay(result.Value)
	case errors.Is(err, turnlock.ErrAlreadyHeld): // the middleware is mounted twice
		x.request.serve(x.r.Context(), x.next, x.w, x.r)
	default:
		p := problemFor(err)
		if p.status >= http.StatusInternalServerError && x.r.Context().Err() == nil {
			x.log("the request was not run", err)
		}
		x.refuse(x.w, x.r, p)
	}
}

func (x *exchange) replay(data []byte) {
	response, err := decodeResponse(data)
	switch {
	case err != nil:
		x.log("the stored response can't be read", err)
		x.refuse(x.w, x.r, unreadable)
	case response.tooLarge:
		x.w.Header().Set(ReplayedHeader, "true")
		x.refuse(x.w, x.r, notStored(response.status))
	default:
		x.count(x.r, observe.Replayed)
		response.header[ReplayedHeader] = []string{"true"}
		response.write(x.w)
	}
}

func (x *exchange) log(message string, err error) {
	cmp.Or(x.Logger, x.watch.Logger(), slog.Default()).ErrorContext(x.r.Context(), "oncehttp: "+message,
		"scope", x.request.scope, "key", x.request.key, "error", err)
}
