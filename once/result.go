package once

import (
	"bytes"
	"cmp"
	"encoding"
	"encoding/json"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"sync"
)

// encodeResult may return the value's own memory.
func encodeResult[T any](value T) (data []byte, err error) {
	switch v := any(&value).(type) {
	case *[]byte:
		data = *v
	case *string:
		data = []byte(*v)
	default:
		data, err = json.Marshal(v)
	}
	if len(data) > MaxResult {
		return nil, fmt.Errorf("it had %d bytes, and the limit is %d", len(data), MaxResult)
	}
	return data, err
}

// decodeResult may keep data.
func decodeResult[T any](data []byte) (value T, err error) {
	switch v := any(&value).(type) {
	case *[]byte:
		*v = data
	case *string:
		*v = string(data)
	default:
		d := json.NewDecoder(bytes.NewReader(data))
		d.UseNumber() // in an untyped field, a float64 would round a large id
		err = d.Decode(v)
	}
	return value, err
}

// storable caches checkStorable's answers, by reflect.Type.
var storable sync.Map

// checkStorable refuses a type whose replay would differ from the first result. JSON
// drops such data silently, and nobody would notice until a duplicate came.
func checkStorable[T any]() error {
	t := reflect.TypeFor[T]()
	flaw, ok := storable.Load(t)
	if !ok {
		flaw = findFlaw(t, map[reflect.Type]bool{})
		storable.Store(t, flaw)
	}
	if flaw != "" {
		return invalid("a result of type %v can't be replayed from JSON, because %s; "+
			"change the type, tag the field `json:\"-\"`, or encode the result yourself and return []byte", t, flaw)
	}
	return nil
}

var decoders = []reflect.Type{reflect.TypeFor[json.Unmarshaler](), reflect.TypeFor[encoding.TextUnmarshaler]()}

func decodesItself(t reflect.Type) bool {
	return slices.ContainsFunc(decoders, reflect.PointerTo(t).Implements)
}

// findFlaw says what in t doesn't survive JSON, or returns "".
func findFlaw(t reflect.Type, seen map[reflect.Type]bool) string {
	if seen[t] || decodesItself(t) {
		return ""
	}
	seen[t] = true
	switch t.Kind() {
	case reflect.Chan, reflect.Func, reflect.Complex64, reflect.Complex128, reflect.UnsafePointer:
		return fmt.Sprintf("JSON has no %v", t)
	case reflect.Interface:
		if t.NumMethod() > 0 {
			return fmt.Sprintf("%v is an interface", t)
		}
	case reflect.Map:
		if key := reflect.Zero(t.Key()); !key.CanInt() && !key.CanUint() && key.Kind() != reflect.String && !decodesItself(t.Key()) {
			return fmt.Sprintf("JSON has no map with keys of type %v", t.Key())
		}
		return findFlaw(t.Elem(), seen)
	case reflect.Pointer, reflect.Slice, reflect.Array:
		return findFlaw(t.Elem(), seen)
	case reflect.Struct:
		for f := range t.Fields() {
			if f.Tag.Get("json") == "-" || f.Type.Size() == 0 || f.Name == "_" {
				continue
			}
			if !f.IsExported() && (!f.Anonymous || f.Type.Kind() != reflect.Struct) {
				return fmt.Sprintf("the field %s of %v is unexported", f.Name, t)
			}
			if flaw := findFlaw(f.Type, seen); flaw != "" {
				return flaw
			}
		}
		if name := repeatedName(t, map[string]bool{}); name != "" {
			return fmt.Sprintf("two fields of %v have the name %q", t, name)
		}
	default:
	}
	return ""
}

// repeatedName returns a JSON name that two fields of a struct share, counting those of
// embedded structs, or "". JSON keeps one of them at most.
func repeatedName(t reflect.Type, names map[string]bool) string {
	for f := range t.Fields() {
		name, _, _ := strings.Cut(f.Tag.Get("json"), ",")
		inner := f.Type
		if inner.Kind() == reflect.Pointer {
			inner = inner.Elem()
		}
		flattened := f.Anonymous && name == "" && inner.Kind() == reflect.Struct
		if f.Tag.Get("json") == "-" || !f.IsExported() && !flattened {
			continue
		}
		if name = cmp.Or(name, f.Name); flattened {
			name = "embedded " + inner.String() // which also ends a cycle
		}
		if names[name] {
			return name
		}
		if names[name] = true; flattened {
			if name := repeatedName(inner, names); name != "" {
				return name
			}
		}
	}
	return ""
}
