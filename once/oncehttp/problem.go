package oncehttp

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"

	"github.com/turnlock/turnlock"
	"github.com/turnlock/turnlock/once"
)

// problem is an error response of RFC 9457. It never repeats a store's error, which
// could name hosts and other callers.
type problem struct {
	status int
	code   string
	detail string
}

var (
	anonymous  = &problem{http.StatusUnauthorized, "caller_unknown", "A request with an idempotency key must be authenticated."}
	cutShort   = &problem{http.StatusBadRequest, "body_unreadable", "The request's body could not be read."}
	mismatch   = &problem{http.StatusUnprocessableEntity, "key_reused", "The idempotency key was used for a request with another body or query."}
	inProgress = &problem{http.StatusConflict, "in_progress", "A request with this idempotency key is in progress. Retry with the same key."}
	storeDown  = &problem{http.StatusServiceUnavailable, "store_unavailable", "Idempotency keys can't be checked now. Retry with the same key."}
	unreadable = &problem{http.StatusInternalServerError, "response_unreadable", "The request was processed, but its response can't be read."}
	unknown    = &problem{
		http.StatusInternalServerError, "outcome_unknown",
		"An earlier request with this idempotency key never finished, and may have taken effect. Check before you send it with a new key.",
	}
)

func missingKey(detail string) *problem {
	return &problem{http.StatusBadRequest, "key_missing", detail}
}

func badKey(err error) *problem {
	return &problem{http.StatusBadRequest, "key_malformed", fmt.Sprintf("The idempotency key is malformed: %v.", err)}
}

func tooLarge(limit int64) *problem {
	return &problem{http.StatusRequestEntityTooLarge, "body_too_large", fmt.Sprintf("The request's body may have up to %d bytes.", limit)}
}

func notStored(status int) *problem {
	return &problem{
		http.StatusGone, "response_not_stored",
		fmt.Sprintf("The request was processed, with status %d, but its response was too large to keep.", status),
	}
}

// problemFor answers a request whose handler didn't run.
func problemFor(err error) *problem {
	switch {
	case errors.Is(err, once.ErrMismatch):
		return mismatch
	case errors.Is(err, once.ErrUnknownOutcome):
		return unknown
	case errors.Is(err, once.ErrNoResult):
		return unreadable
	case errors.Is(err, once.ErrInProgress) && !errors.Is(err, turnlock.ErrUnavailable):
		return inProgress
	}
	return storeDown
}

func (p *problem) write(w http.ResponseWriter) {
	w.Header().Set("Content-Type", "application/problem+json")
	if p == inProgress || p == storeDown {
		w.Header().Set("Retry-After", "1")
	}
	w.WriteHeader(p.status)
	_ = json.NewEncoder(w).Encode(struct {
		Title  string `json:"title"`
		Status int    `json:"status"`
		Code   string `json:"code"`
		Detail string `json:"detail"`
	}{http.StatusText(p.status), p.status, p.code, p.detail})
}
