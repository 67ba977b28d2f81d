package esdoc

import (
	"bytes"
	"encoding/json"
	"fmt"
	"slices"
	"time"

	"github.com/turnlock/turnlock"
	"github.com/turnlock/turnlock/internal/esrest"
	"github.com/turnlock/turnlock/store"
)

// state is a document, as read or after some edits. It is never modified.
type state struct {
	// data is a JSON object on one line, without the bookkeeping. It is nil if there is no document.
	data   []byte
	book   book
	edited bool
	read   *reading
}

// reading is shared by a state that was read and all that follow from it. Only the attempt
// that made the read writes to it.
type reading struct {
	// base is zero if there was no document.
	base esrest.Position
	// latest is where the last of those states is stored, or zero if it has been replaced.
	latest esrest.Position
	// written is the data of the write, and unanswered says that some copy of it got no answer.
	written    []byte
	unanswered bool
}

func (s *state) exists() bool { return s.data != nil }

// with returns the state with other data, or without a document.
func (s *state) with(data []byte) *state {
	next := &state{data: data, book: s.book, edited: true, read: s.read}
	if !s.exists() {
		next.book.Born, next.book.Event = randomID(), nil
	}
	return next
}

type object = map[string]json.RawMessage

// parse takes a document apart.
func (x *Index) parse(doc esrest.Doc) (*state, error) {
	s := &state{read: &reading{}}
	if !doc.Found {
		return s, nil
	}
	s.read.base, s.read.latest = doc.Position, doc.Position
	var fields object
	if err := json.Unmarshal(doc.Source, &fields); err != nil || fields == nil || doc.Term == 0 {
		return nil, fmt.Errorf("%w: the index doesn't keep its documents' _source or sequence numbers", turnlock.ErrRefused)
	}
	if raw, ok := fields[x.field]; ok && string(raw) != "null" {
		err := json.Unmarshal(raw, &s.book)
		if s.book.Format > store.Format {
			return nil, store.NewerFormat(s.book.Format)
		}
		if err != nil || s.book.Format < 1 {
			return nil, fmt.Errorf("%w: the field %q holds something other than bookkeeping; choose another in Config.Field", turnlock.ErrRefused, x.field)
		}
	}
	s.book = s.book.at(doc.Version)
	delete(fields, x.field)
	var err error
	s.data, err = json.Marshal(fields)
	return s, err
}

// encode returns a caller's value as a state's data.
func (x *Index) encode(value any) ([]byte, error) {
	data, err := json.Marshal(value)
	if err != nil {
		return nil, fmt.Errorf("%w: %w", turnlock.ErrInvalid, err)
	}
	if data[0] != '{' {
		return nil, invalid("a document must be a JSON object, and this %T is not", value)
	}
	if name, _ := json.Marshal(x.field); bytes.Contains(data, name) { // perhaps the value came from a search
		fields := fieldsOf(data)
		delete(fields, x.field)
		return json.Marshal(fields)
	}
	return data, nil
}

// source puts data and bookkeeping together.
func (x *Index) source(data []byte, b book) []byte {
	b.Format = store.Format
	head, _ := json.Marshal(map[string]book{x.field: b}) // has only numbers
	if string(data) == "{}" {
		return head
	}
	return slices.Concat(data[:len(data)-1], []byte{','}, head[1:])
}

// write returns the action that stores next, and id in its log, if the document is still as read.
func (x *Index) write(ref esrest.Ref, next *state, id int64) esrest.Action {
	action, base := esrest.Action{Op: "delete", Ref: ref}, next.read.base
	if next.exists() {
		action.Op, action.Body = "index", x.source(next.data, next.book.log(id, base.Version, time.Now()))
	}
	if base.Term == 0 {
		action.Op = "create"
		return action
	}
	return action.At(base)
}
