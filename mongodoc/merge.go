package mongodoc

import (
	"maps"
	"slices"
	"strconv"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/turnlock/turnlock/internal/pairing"
)

// merge carries a caller's change over to a stored value. before and after are what the
// caller's Go type made of that value, and so lack the fields that the type doesn't know.
// Whatever the caller left alone stays as stored, with its type and its place.
func merge(path string, stored, before, after bson.RawValue) (bson.RawValue, error) {
	switch {
	case before.Equal(after):
		return stored, nil
	case stored.Type != after.Type:
	case after.Type == bson.TypeEmbeddedDocument:
		return mergeFields(path+".", stored, fieldsOf(before), after, nil)
	case after.Type == bson.TypeArray:
		return mergeItems(path, itemsOf(stored), itemsOf(before), itemsOf(after))
	}
	if before.Type == after.Type && shape(before) == shape(after) {
		return stored, nil
	}
	return after, nil
}

// mergeFields leaves the fields named in fixed as they are stored.
func mergeFields(prefix string, stored bson.RawValue, before map[string]bson.RawValue, after bson.RawValue, fixed []string) (bson.RawValue, error) {
	fresh := fieldsOf(after)
	for _, name := range fixed {
		delete(before, name)
		delete(fresh, name)
	}
	out := make([]byte, 0, len(stored.Value))
	keep := func(name string, stored bson.RawValue) error {
		merged, err := merge(prefix+name, stored, before[name], fresh[name])
		if delete(fresh, name); !merged.IsZero() {
			out = appendElement(out, name, merged)
		}
		return err
	}
	for name, value := range elementsOf(stored) {
		if err := keep(name, value); err != nil {
			return bson.RawValue{}, err
		}
		delete(before, name)
	}
	for name := range elementsOf(after) {
		if _, added := fresh[name]; added {
			if err := keep(name, bson.RawValue{}); err != nil {
				return bson.RawValue{}, err
			}
		}
	}
	return sealed(bson.TypeEmbeddedDocument, out), nil
}

func mergeItems(path string, stored, before, after []bson.RawValue) (bson.RawValue, error) {
	if len(stored) != len(before) { // a custom encoding, whose items can't be followed
		stored = before
	}
	origins, err := pairing.Follow(path, identities(before), identities(after), func(i int) bool { return hidesFields(stored[i], before[i]) })
	if err != nil {
		return bson.RawValue{}, err
	}
	var out []byte
	for j, item := range after {
		if i := origins[j]; i >= 0 {
			if item, err = merge(path, stored[i], before[i], item); err != nil {
				return bson.RawValue{}, err
			}
		}
		out = appendElement(out, strconv.Itoa(j), item)
	}
	return sealed(bson.TypeArray, out), nil
}

func idOf(item bson.RawValue) bson.RawValue {
	fields, _ := item.DocumentOK()
	if id := fields.Lookup("_id"); !id.IsZero() {
		return id
	}
	return fields.Lookup("id")
}

func identities(items []bson.RawValue) []pairing.Item {
	out := make([]pairing.Item, len(items))
	for i, item := range items {
		if id := idOf(item); !id.IsZero() {
			item, out[i].IsID = id, true
		}
		out[i].Identity = shape(item)
	}
	return out
}

// shape is equal for values that differ only in the order of fields, as two encodings of
// one Go map do.
func shape(v bson.RawValue) string {
	if v.Type != bson.TypeEmbeddedDocument && v.Type != bson.TypeArray {
		return string(byte(v.Type)) + string(v.Value)
	}
	fields, out := fieldsOf(v), []byte{byte(v.Type)}
	for _, name := range slices.Sorted(maps.Keys(fields)) {
		out = append(append(append(out, name...), 0), shape(fields[name])...)
	}
	return string(append(out, 0, 0))
}

// hidesFields reports whether stored has a field, at any depth, that known lacks.
func hidesFields(stored, known bson.RawValue) bool {
	fields := fieldsOf(known)
	for name, value := range elementsOf(stored) {
		if fields[name].IsZero() || hidesFields(value, fields[name]) {
			return true
		}
	}
	return false
}
