package esdoc

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"

	"github.com/turnlock/turnlock"
	"github.com/turnlock/turnlock/internal/esrest"
)

// Revision names one stored state of a document: its _seq_no, its _primary_term, and a mark
// of its index and its creation. Any write by anyone ends it, and it never comes back. It is
// plain text that can serve as an ETag, and is taken with or without quotes.
type Revision string

// superseded matches no document, since terms start at 1.
const superseded Revision = "0.0"

// RevisionAt returns the revision with the _seq_no and _primary_term of a search hit.
func RevisionAt(seqNo, primaryTerm int64) Revision {
	return Revision(fmt.Sprintf("%d.%d", seqNo, primaryTerm))
}

// revisionAt needs the mark because sequence numbers start again in a new index.
func (s *state) revisionAt(p esrest.Position) Revision {
	if p.Term == 0 {
		return superseded
	}
	return RevisionAt(p.SeqNo, p.Term) + "." + Revision(strconv.FormatInt(hash(p.Index)^s.book.Born, 36))
}

var revisionForm = regexp.MustCompile(`^\d+\.\d+(\.[0-9a-z]+)?$`)

func (r Revision) parse() (Revision, error) {
	text := strings.Trim(strings.TrimPrefix(strings.ToLower(strings.TrimSpace(string(r))), "w/"), `"`)
	if !revisionForm.MatchString(text) {
		return "", invalid("%.80q is not a revision", r)
	}
	return Revision(text), nil
}

// ConflictError is a [turnlock.ErrConflict]: the document is not at the caller's revision.
type ConflictError struct {
	// Given is empty if the caller expected no document.
	Given Revision
}

// Error says what the caller expected.
func (e *ConflictError) Error() string {
	if e.Given == "" {
		return turnlock.ErrConflict.Error() + ": the document exists"
	}
	return fmt.Sprintf("%v: the document is no longer at revision %s", turnlock.ErrConflict, e.Given)
}

// Unwrap returns [turnlock.ErrConflict].
func (e *ConflictError) Unwrap() error { return turnlock.ErrConflict }

// requireAt refuses a state other than the stored one at the given revision.
func (s *state) requireAt(given Revision) error {
	base := s.read.base
	switch {
	case !s.exists():
		return turnlock.ErrNotFound
	case s.edited || given != s.revisionAt(base) && given != RevisionAt(base.SeqNo, base.Term):
		return &ConflictError{Given: given}
	}
	return nil
}
