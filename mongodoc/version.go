package mongodoc

import (
	"fmt"
	"strconv"
	"strings"

	"github.com/turnlock/turnlock"
)

// Version names one state of a document: its version number and a digest of its data, so
// that it also changes when another program writes without raising the number.
//
// Calls accept it bare, or quoted as it comes in an If-Match header.
type Version string

func newVersion(number int64, digest uint64) Version {
	return Version(strconv.FormatInt(number, 10) + "-" + strconv.FormatUint(digest, 16))
}

// ETag returns the version in quotes, for an ETag header.
func (v Version) ETag() string { return `"` + string(v) + `"` }

// parse returns the bare form. Proxies that compress mark an ETag as weak.
func (v Version) parse() (Version, error) {
	text := strings.Trim(strings.TrimPrefix(strings.ToLower(strings.TrimSpace(string(v))), "w/"), `"`)
	if dash := strings.LastIndexByte(text, '-'); dash > 0 {
		number, err1 := strconv.ParseInt(text[:dash], 10, 64)
		digest, err2 := strconv.ParseUint(text[dash+1:], 16, 64)
		if err1 == nil && err2 == nil {
			return newVersion(number, digest), nil
		}
	}
	return "", invalid("%.64q is not a version that Get, Update or Replace returned", string(v))
}

// ConflictError is a [turnlock.ErrConflict]: the document is no longer at the given version.
type ConflictError struct{ Given, Current Version }

// Error names both versions.
func (e *ConflictError) Error() string {
	return fmt.Sprintf("%v: the document is at version %s, not %s", turnlock.ErrConflict, e.Current, e.Given)
}

// Unwrap returns [turnlock.ErrConflict].
func (e *ConflictError) Unwrap() error { return turnlock.ErrConflict }
