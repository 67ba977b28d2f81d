// Package doctor checks what the safety of locks rests on in a store, and says how to mend it.
//
// Whatever a store refuses on opening is left to the store. The rest is what a client can't
// afford to ask each time, or has been told to assume.
package doctor

import (
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/turnlock/turnlock"
	"github.com/turnlock/turnlock/internal/storeurl"
	"github.com/turnlock/turnlock/stores"
)

const (
	// stageTimeout bounds each of the opening, the survey and the trial of a lock.
	stageTimeout = 15 * time.Second
	// nodeTimeout bounds the questions to one server of several.
	nodeTimeout = 4 * time.Second
)

// kind is what differs between the families of stores.
type kind struct {
	// survey adds findings about the servers, whether or not the store has accepted them.
	survey func(ctx context.Context, r *Report, url string)
	// What to do if the store doesn't answer, refuses the client, or answers but takes no lock.
	reach, permit, write string
}

const reachServer = "check the host and port, that the server is running and reachable from here, and whether it needs TLS"

func kindOf(u *storeurl.URL) kind {
	switch u.Family() {
	case "sqlite":
		return sqliteKind
	case "mongodb":
		return mongoKind
	case "elasticsearch", "opensearch":
		return searchKind
	case "redlock", "redlocks":
		return redisKind(surveyRedlock)
	}
	return redisKind(surveyRedis)
}

// Examine checks the store at a URL other than memory:. Like any client, it creates the store's
// file, collection or index if that is missing. It changes no setting. No password is in the report.
func Examine(ctx context.Context, url string) *Report {
	r := &Report{}
	u, err := storeurl.Parse(url)
	if err != nil {
		r.refused(kind{}, err)
		return r
	}
	k := kindOf(u)
	namespace := u.Take("namespace")

	client, err := stores.Open(ctx, url)
	if !errors.Is(err, turnlock.ErrInvalid) { // or any part of it may be a misplaced secret
		if r.Store = u.Public(); namespace != "" {
			r.Store += "?namespace=" + namespace
		}
	}
	if r.opened = err == nil; r.opened {
		defer client.Close()
		r.add(Finding{Check: "connection", Level: OK, Detail: "the store answers, and passes the checks that every client makes"})
	}
	if err == nil || errors.Is(err, turnlock.ErrUnsafe) {
		ctx, cancel := context.WithTimeout(ctx, stageTimeout)
		defer cancel()
		k.survey(ctx, r, u.String())
	}
	if err != nil {
		r.refused(k, err)
		return r
	}
	r.try(ctx, k, client, url)
	return r
}

// refused puts the reason why the store didn't open first, unless the survey has found it too.
func (r *Report) refused(k kind, err error) {
	f := explain("connection", k.reach, k, err)
	switch {
	case f.Level == Unsafe:
		f.Check = "set-up"
	case errors.Is(err, turnlock.ErrInvalid):
		f.Check, r.BadURL = "url", true
	}
	if !slices.ContainsFunc(r.Findings, func(other Finding) bool { return other.Level == f.Level && other.Fix == f.Fix }) {
		r.Findings = slices.Insert(r.Findings, 0, f)
	}
}

// explain makes a finding of an error. A store that objects to a URL, a server or a record
// gives the remedy after a semicolon. Drivers use semicolons as they like.
func explain(check, otherwise string, k kind, err error) Finding {
	f := Finding{Check: check, Level: Failed, Detail: err.Error(), Fix: otherwise}
	cutAt := func(mark error) (is bool) {
		if is = errors.Is(err, mark); is {
			if _, after, ok := strings.Cut(f.Detail, mark.Error()+": "); ok {
				f.Detail = after
			}
		}
		return is
	}
	switch {
	case cutAt(turnlock.ErrUnsafe):
		f.Level = Unsafe
	case cutAt(turnlock.ErrInvalid):
		f.Fix = "correct the URL; 'turnlock --help' lists its forms"
	case cutAt(turnlock.ErrRefused):
		if f.Fix = k.permit; !strings.Contains(f.Detail, "; upgrade ") {
			return f
		}
	default:
		cutAt(turnlock.ErrUnavailable)
		return f
	}
	if at := strings.LastIndex(f.Detail, "; "); at >= 0 {
		f.Detail, f.Fix = f.Detail[:at], f.Detail[at+len("; "):]
	}
	return f
}
