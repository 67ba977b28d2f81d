package esdoc

import (
	"bytes"
	"encoding/json"
	"strings"

	"github.com/turnlock/turnlock/internal/pairing"
)

// merge carries a caller's change over to a stored value. before and after are what the
// caller's Go type made of that value, and so lack the fields that the type doesn't know.
// Whatever the caller left alone stays as stored, digit for digit. Nil is an absent field.
func merge(path string, stored, before, after json.RawMessage) (json.RawMessage, error) {
	switch {
	case bytes.Equal(before, after):
		return stored, nil
	case stored == nil || after == nil || bytes.Equal(stored, before) || stored[0] != after[0]:
		return after, nil
	case after[0] == '{':
		return mergeFields(path, fieldsOf(stored), fieldsOf(before), fieldsOf(after))
	case after[0] == '[':
		return mergeItems(path, itemsOf(stored), itemsOf(before), itemsOf(after))
	}
	return after, nil
}

func mergeFields(path string, stored, before, after object) (json.RawMessage, error) {
	for name := range before {
		if after[name] == nil {
			after[name] = nil
		}
	}
	for name, value := range after {
		if bytes.Equal(before[name], value) {
			continue
		}
		as := name
		if before[name] != nil { // then the type may have read it under another letter case
			as = storedName(name, stored, after)
		}
		merged, err := merge(strings.TrimPrefix(path+"."+name, "."), stored[as], before[name], value)
		if err != nil {
			return nil, err
		}
		if stored[as] = merged; merged == nil {
			delete(stored, as)
		}
	}
	return json.Marshal(stored)
}

// storedName returns the stored field that encoding/json read into the one called name.
func storedName(name string, stored, known object) string {
	if stored[name] == nil {
		for other := range stored {
			if _, taken := known[other]; !taken && strings.EqualFold(other, name) {
				return other
			}
		}
	}
	return name
}

func mergeItems(path string, stored, before, after []json.RawMessage) (json.RawMessage, error) {
	if len(stored) != len(before) { // a custom encoding, whose items can't be followed
		stored = before
	}
	origins, err := pairing.Follow(path, identities(before), identities(after), func(i int) bool { return hidesFields(stored[i], before[i]) })
	if err != nil {
		return nil, err
	}
	for j, i := range origins {
		if i >= 0 {
			if after[j], err = merge(path, stored[i], before[i], after[j]); err != nil {
				return nil, err
			}
		}
	}
	return json.Marshal(after)
}

func identities(items []json.RawMessage) []pairing.Item {
	out := make([]pairing.Item, len(items))
	for i, item := range items {
		out[i] = pairing.Item{Identity: string(item)}
		fields := fieldsOf(item)
		for _, name := range []string{"ID", "id", "_id"} {
			if id := fields[name]; id != nil {
				out[i] = pairing.Item{Identity: string(id), IsID: true}
			}
		}
	}
	return out
}

// hidesFields reports whether stored has a field, at any depth, that known lacks.
func hidesFields(stored, known json.RawMessage) bool {
	fields, items := fieldsOf(known), itemsOf(known)
	for name, value := range fieldsOf(stored) {
		if fields[name] == nil || hidesFields(value, fields[name]) {
			return true
		}
	}
	for i, item := range itemsOf(stored) {
		if i >= len(items) || hidesFields(item, items[i]) {
			return true
		}
	}
	return false
}

// fieldsOf returns the fields of valid JSON, or none if it is no object.
func fieldsOf(value json.RawMessage) (fields object) {
	if bytes.HasPrefix(value, []byte{'{'}) {
		_ = json.Unmarshal(value, &fields)
	}
	return fields
}

// itemsOf is like fieldsOf, for an array.
func itemsOf(value json.RawMessage) (items []json.RawMessage) {
	if bytes.HasPrefix(value, []byte{'['}) {
		_ = json.Unmarshal(value, &items)
	}
	return items
}

// canonical returns an object as it is after being stored and parsed.
func canonical(data []byte) []byte {
	data, _ = json.Marshal(fieldsOf(data))
	return data
}
