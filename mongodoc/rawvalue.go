package mongodoc

import (
	"iter"
	"math"
	"math/big"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"
)

// elementsOf yields the fields of a document or the items of an array, and nothing for
// any other value.
func elementsOf(v bson.RawValue) iter.Seq2[string, bson.RawValue] {
	return func(yield func(string, bson.RawValue) bool) {
		if v.Type != bson.TypeEmbeddedDocument && v.Type != bson.TypeArray || len(v.Value) < 5 {
			return
		}
		for rest := v.Value[4 : len(v.Value)-1]; ; {
			element, more, ok := bsoncore.ReadElement(rest)
			if !ok || !yield(element.Key(), bson.RawElement(element).Value()) {
				return
			}
			rest = more
		}
	}
}

func itemsOf(v bson.RawValue) (items []bson.RawValue) {
	for _, item := range elementsOf(v) {
		items = append(items, item)
	}
	return items
}

func fieldsOf(v bson.RawValue) map[string]bson.RawValue {
	fields := map[string]bson.RawValue{}
	for name, value := range elementsOf(v) {
		fields[name] = value
	}
	return fields
}

func asValue(raw bson.Raw) bson.RawValue {
	return bson.RawValue{Type: bson.TypeEmbeddedDocument, Value: raw}
}

// sealed makes a document or an array of encoded elements.
func sealed(kind bson.Type, elements []byte) bson.RawValue {
	return bson.RawValue{Type: kind, Value: bsoncore.BuildDocument(make([]byte, 0, len(elements)+5), elements)}
}

// unset reports whether a field is missing or null, which is how Go stores a nil.
func unset(v bson.RawValue) bool { return v.IsZero() || v.Type == bson.TypeNull }

// wholeNumber returns the value of a number without a fraction. An unset field is 0.
func wholeNumber(v bson.RawValue) (int64, bool) {
	if unset(v) {
		return 0, true
	}
	return canonical(v).Int64OK()
}

// smallest returns n in the narrowest integer type, so that $inc doesn't widen a field.
func smallest(n int64) bson.RawValue {
	if n < math.MinInt32 || n > math.MaxInt32 {
		return int64Value(n)
	}
	return bson.RawValue{Type: bson.TypeInt32, Value: bsoncore.AppendInt32(nil, int32(n))}
}

// still is the condition that a field has this value, and isn't an array with it.
func still(path string, v bson.RawValue) bson.E {
	if v.IsZero() {
		v.Type = bson.TypeNull
	}
	return bson.E{Key: path, Value: bson.D{{Key: "$eq", Value: v}, notArray}}
}

var notArray = bson.E{Key: "$not", Value: doc("$type", "array")}

// numberLike returns n in the type of an old value, if that can hold it.
func numberLike(old bson.RawValue, n int64) bson.RawValue {
	switch {
	case old.Type == bson.TypeInt64:
		return int64Value(n)
	case old.Type == bson.TypeDouble && n >= -1<<53 && n <= 1<<53:
		return bson.RawValue{Type: old.Type, Value: bsoncore.AppendDouble(nil, float64(n))}
	case old.Type == bson.TypeDecimal128:
		d, _ := bson.ParseDecimal128FromBigInt(big.NewInt(n), 0)
		high, low := d.GetBytes()
		return bson.RawValue{Type: old.Type, Value: bsoncore.AppendDecimal128(nil, high, low)}
	default:
		return smallest(n)
	}
}
