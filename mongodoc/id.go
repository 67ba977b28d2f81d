package mongodoc

import (
	"encoding/base64"
	"math"
	"math/big"
	"reflect"
	"strconv"
	"strings"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"
)

// docID is an _id.
type docID struct {
	value bson.RawValue
	// key is printable, and equal for the ids that MongoDB holds equal. See [parseID].
	key string
}

func (id docID) String() string { return id.key }

// filter matches the document, and can be appended to.
func (id docID) filter() bson.D {
	if id.value.Type == bson.TypeEmbeddedDocument {
		return doc("_id", doc("$eq", id.value)) // its keys may look like operators
	}
	return doc("_id", id.value)
}

// id converts a caller's _id.
func (c *Collection) id(id any) (docID, error) {
	value, err := c.exact(id)
	if err != nil {
		return docID{}, err
	}
	switch value.Type {
	case bson.TypeArray, bson.TypeRegex, bson.TypeUndefined:
		return docID{}, invalid("an _id can't be of the type %s", value.Type)
	}
	return docID{value, keyOf(value)}, nil
}

// exact encodes a value that will be compared with stored ones.
func (c *Collection) exact(v any) (bson.RawValue, error) {
	if unordered(reflect.ValueOf(v), 0) {
		return bson.RawValue{}, invalid("a %T can't be compared: the order of fields matters, and a map has none; use a struct or a bson.D", v)
	}
	return c.codec.value(v)
}

// unordered reports whether v has a map in it whose encoding differs from call to call.
func unordered(v reflect.Value, depth int) bool {
	if depth++; depth > 200 { // deeper than the server allows
		return false
	}
	switch v.Kind() {
	case reflect.Map:
		entries := v.MapRange()
		return v.Len() > 1 || entries.Next() && unordered(entries.Value(), depth)
	case reflect.Pointer, reflect.Interface:
		return unordered(v.Elem(), depth)
	case reflect.Slice, reflect.Array:
		for i := 0; i < v.Len() && v.Type().Elem().Kind() != reflect.Uint8; i++ {
			if unordered(v.Index(i), depth) {
				return true
			}
		}
	case reflect.Struct:
		for field, value := range v.Fields() {
			if field.IsExported() && field.Tag.Get("bson") != "-" && unordered(value, depth) {
				return true
			}
		}
	}
	return false
}

// keyOf returns text that is equal for the values that MongoDB holds equal.
func keyOf(v bson.RawValue) string {
	switch v = canonical(v); v.Type {
	case bson.TypeString:
		return strconv.Quote(v.StringValue())
	case bson.TypeInt64:
		return strconv.FormatInt(v.Int64(), 10)
	case bson.TypeObjectID:
		return "oid:" + v.ObjectID().Hex()
	default:
		return "bson:" + base64.RawURLEncoding.EncodeToString(append([]byte{byte(v.Type)}, v.Value...))
	}
}

// parseID returns the id that has this key.
func parseID(key string) (docID, error) {
	var v bson.RawValue
	if text, err := strconv.Unquote(key); err == nil {
		v = bson.RawValue{Type: bson.TypeString, Value: bsoncore.AppendString(nil, text)}
	} else if n, err := strconv.ParseInt(key, 10, 64); err == nil {
		v = int64Value(n)
	} else if oid, err := bson.ObjectIDFromHex(strings.TrimPrefix(key, "oid:")); err == nil {
		v = bson.RawValue{Type: bson.TypeObjectID, Value: oid[:]}
	} else if data, err := base64.RawURLEncoding.DecodeString(strings.TrimPrefix(key, "bson:")); err == nil && len(data) > 0 {
		v = bson.RawValue{Type: bson.Type(data[0]), Value: data[1:]}
	}
	if v.IsZero() || v.Validate() != nil || keyOf(v) != key {
		return docID{}, invalid("%q is not the key of a document", key)
	}
	return docID{v, key}, nil
}

func int64Value(n int64) bson.RawValue {
	return bson.RawValue{Type: bson.TypeInt64, Value: bsoncore.AppendInt64(nil, n)}
}

// canonical returns one representative of the values equal to v. A number becomes the
// first of int64, double and decimal that holds it exactly.
func canonical(v bson.RawValue) bson.RawValue {
	switch v.Type {
	case bson.TypeInt32:
		return int64Value(int64(v.Int32()))
	case bson.TypeDouble:
		return canonicalDouble(v.Double())
	case bson.TypeDecimal128:
		return canonicalDecimal(v.Decimal128())
	case bson.TypeSymbol:
		v.Type = bson.TypeString
	case bson.TypeEmbeddedDocument, bson.TypeArray:
		elements, _ := bson.Raw(v.Value).Elements()
		start, out := bsoncore.AppendDocumentStart(nil)
		for _, e := range elements {
			out = appendElement(out, e.Key(), canonical(e.Value()))
		}
		v.Value, _ = bsoncore.AppendDocumentEnd(out, start)
	}
	return v
}

func appendElement(out []byte, key string, v bson.RawValue) []byte {
	return append(bsoncore.AppendHeader(out, bsoncore.Type(v.Type), key), v.Value...)
}

func canonicalDouble(f float64) bson.RawValue {
	switch {
	case f == math.Trunc(f) && f >= -(1<<63) && f < 1<<63:
		return int64Value(int64(f))
	case math.IsNaN(f):
		f = math.NaN()
	}
	return bson.RawValue{Type: bson.TypeDouble, Value: bsoncore.AppendDouble(nil, f)}
}

func canonicalDecimal(d bson.Decimal128) bson.RawValue {
	switch {
	case d.IsNaN():
		return canonicalDouble(math.NaN())
	case d.IsInf() != 0:
		return canonicalDouble(math.Inf(d.IsInf()))
	}
	exact, _ := new(big.Rat).SetString(d.String())
	if exact.IsInt() && exact.Num().IsInt64() {
		return int64Value(exact.Num().Int64())
	}
	if f, ok := exact.Float64(); ok {
		return canonicalDouble(f)
	}
	digits, exponent, _ := d.BigInt()
	for ten := big.NewInt(10); new(big.Int).Rem(digits, ten).Sign() == 0; exponent++ {
		digits.Quo(digits, ten)
	}
	d, _ = bson.ParseDecimal128FromBigInt(digits, exponent)
	high, low := d.GetBytes()
	return bson.RawValue{Type: bson.TypeDecimal128, Value: bsoncore.AppendDecimal128(nil, high, low)}
}
