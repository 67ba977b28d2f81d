package mongodoc

import (
	"fmt"
	"maps"
	"slices"
	"strconv"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/turnlock/turnlock"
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
	origins, certain := pairItems(before, after)
	if !certain {
		kept := make([]bool, len(before))
		for _, i := range origins {
			if i >= 0 {
				kept[i] = true
			}
		}
		for i := range before {
			if !kept[i] && hidesFields(stored[i], before[i]) {
				return bson.RawValue{}, fmt.Errorf("%w: items of %q have fields that the Go type lacks, and it is unclear which item became which; "+
					"give the items an _id, or their type those fields or an inline map", turnlock.ErrInvalid, path)
			}
		}
	}
	var out []byte
	for j, item := range after {
		if i := origins[j]; i >= 0 {
			var err error
			if item, err = merge(path, stored[i], before[i], item); err != nil {
				return bson.RawValue{}, err
			}
		}
		out = appendElement(out, strconv.Itoa(j), item)
	}
	return sealed(bson.TypeArray, out), nil
}

// pairItems returns, for each item of after, the index that it had in before, or -1. Items
// are followed by their _id, else by being unchanged, else by their place if none has moved.
// certain is false if an item without an origin may be an edit of one that is gone.
func pairItems(before, after []bson.RawValue) (origins []int, certain bool) {
	names := make([]string, len(before))
	for i, item := range before {
		names[i] = identity(item)
	}
	origins, taken := make([]int, len(after)), make([]bool, len(before))
	wanted := make([]string, len(after))
	for j, item := range after {
		if origins[j], wanted[j] = -1, identity(item); j < len(before) && wanted[j] == names[j] {
			origins[j], taken[j] = j, true
		}
	}
	free := map[string][]int{}
	for i, name := range names {
		if !taken[i] {
			free[name] = append(free[name], i)
		}
	}
	moved := len(after) != len(before)
	for j, name := range wanted {
		if same := free[name]; origins[j] < 0 && len(same) > 0 {
			origins[j], free[name], moved = same[0], same[1:], true
		}
	}
	certain = true
	for j, item := range after {
		switch {
		case origins[j] >= 0 || !idOf(item).IsZero():
		case moved:
			certain = false
		case j < len(before) && idOf(before[j]).IsZero():
			origins[j] = j
		}
	}
	return origins, certain
}

func idOf(item bson.RawValue) bson.RawValue {
	fields, _ := item.DocumentOK()
	if id := fields.Lookup("_id"); !id.IsZero() {
		return id
	}
	return fields.Lookup("id")
}

func identity(item bson.RawValue) string {
	if id := idOf(item); !id.IsZero() {
		return "id" + shape(id)
	}
	return shape(item)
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
