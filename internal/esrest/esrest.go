// Package esrest makes the few REST calls that Turnlock needs of Elasticsearch and
// OpenSearch, through any client.
//
// Documents are named only in bodies, never in a path: the vendors' clients lose a
// path's escaping when their address has a prefix.
package esrest

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/turnlock/turnlock/store"
)

// Client sends a request, whose URL is only a path and a query, to a cluster.
type Client func(*http.Request) (*http.Response, error)

// Call sends body, unless it is nil, as JSON, and decodes the answer into reply, unless
// that is nil. An answer that is not a success is an [*Error].
func (c Client) Call(ctx context.Context, method, path string, body, reply any) (err error) {
	var data []byte
	if body != nil {
		if data, err = json.Marshal(body); err != nil {
			return err
		}
	}
	return c.send(ctx, method, path, "application/json", data, reply)
}

func (c Client) send(ctx context.Context, method, path, contentType string, body []byte, reply any) error {
	req, err := http.NewRequestWithContext(ctx, method, path, bytes.NewReader(body))
	if err != nil {
		return err
	}
	req.Header.Set("Content-Type", contentType)
	res, err := c(req)
	if res == nil {
		return err
	}
	defer res.Body.Close()
	if err != nil && res.StatusCode < http.StatusMultipleChoices {
		return err
	}
	answer, err := io.ReadAll(res.Body)
	if res.StatusCode >= http.StatusMultipleChoices {
		var failure struct{ Error Error }
		_ = json.Unmarshal(answer, &failure) // a proxy's page has only its status to tell
		failure.Error.Status = res.StatusCode
		return &failure.Error
	}
	if err != nil || reply == nil {
		return err
	}
	if err := json.Unmarshal(answer, reply); err != nil {
		return fmt.Errorf("the answer is not that of Elasticsearch or OpenSearch: %w", err)
	}
	return nil
}

// The types of [Error] that callers tell apart.
const (
	IndexExists   = "resource_already_exists_exception"
	IndexMissing  = "index_not_found_exception"
	StrictMapping = "strict_dynamic_mapping_exception"
)

// Error is the server's complaint about a request or about one item of it.
type Error struct {
	Status int    `json:"-"`
	Type   string `json:"type"`
	Reason string `json:"reason"`
	Cause  *Error `json:"caused_by"`
}

func (e *Error) Error() string {
	text := strings.TrimSpace(http.StatusText(e.Status))
	if e.Status != 0 {
		text = fmt.Sprintf("HTTP %d %s", e.Status, text)
	}
	for c := e; c != nil && c.Type != ""; c = c.Cause {
		text += fmt.Sprintf(": %s: %.500s", c.Type, c.Reason)
	}
	return strings.TrimPrefix(text, ": ")
}

// Has reports whether e or one of its causes is of the given type.
func (e *Error) Has(kind string) bool { return e != nil && (e.Type == kind || e.Cause.Has(kind)) }

// Busy reports whether the server turned the work away for now.
func (e *Error) Busy() bool {
	return e.Status == http.StatusTooManyRequests || e.Has("circuit_breaking_exception")
}

// Is makes the failures that a retry won't mend match [store.ErrRefused].
func (e *Error) Is(target error) bool {
	switch {
	case target != store.ErrRefused, e.Busy(), e.Status == http.StatusConflict, e.Status == http.StatusRequestTimeout:
		return false
	case e.Status == 0: // an item of a multi-get
		return e.Has("security_exception") || e.Has("illegal_argument_exception") || e.Has("index_closed_exception") ||
			e.Has("routing_missing_exception")
	}
	return e.Status < http.StatusInternalServerError
}

// Failure returns the server's complaint in err, or one with no status and no type.
func Failure(err error) *Error {
	if e, ok := errors.AsType[*Error](err); ok {
		return e
	}
	return &Error{}
}

// maxIndex is the servers' limit of 255 bytes, less room for the suffixes that we add.
const maxIndex = 230

// CheckIndex refuses a name that isn't that of exactly one index or alias. Such a name is
// safe in a path.
func CheckIndex(name string) error {
	bad := func(r rune) bool {
		return unicode.IsUpper(r) || unicode.IsSpace(r) || unicode.IsControl(r) || strings.ContainsRune(`\/*?"<>|,#:%`, r)
	}
	if strings.Trim(name, ".") == "" || len(name) > maxIndex || !utf8.ValidString(name) ||
		strings.ContainsFunc(name, bad) || strings.ContainsAny(name[:1], "_-+") {
		return fmt.Errorf(`%w: the index name %q must have 1 to %d bytes, no capitals, no spaces, none of \/*?"<>|,#:%% `+
			"and none of _-+ at its start", store.ErrInvalid, name, maxIndex)
	}
	return nil
}
