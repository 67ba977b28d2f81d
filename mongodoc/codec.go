package mongodoc

import (
	"bytes"
	"fmt"
	"reflect"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/turnlock/turnlock"
)

// codec converts callers' values as their collection does.
type codec struct {
	registry *bson.Registry
	opts     options.BSONOptions
}

// codecOf reads a collection's settings, for which the driver has no getter. Asking the
// caller to repeat them would write fields under the wrong names whenever one forgot.
func codecOf(coll *mongo.Collection) (codec, error) {
	registry, ok1 := privateField[bson.Registry](coll, "registry")
	opts, ok2 := privateField[options.BSONOptions](coll, "bsonOpts")
	if !ok1 || !ok2 {
		return codec{}, fmt.Errorf("mongodoc: %w: this release of the MongoDB driver is not supported", turnlock.ErrRefused)
	}
	c := codec{registry: registry}
	if opts != nil {
		c.opts = *opts
	}
	return c, nil
}

func privateField[T any](coll *mongo.Collection, name string) (*T, bool) {
	field := reflect.ValueOf(coll).Elem().FieldByName(name)
	if !field.IsValid() || field.Type() != reflect.TypeFor[*T]() {
		return nil, false
	}
	return (*T)(field.UnsafePointer()), true
}

func when(on bool, set func()) {
	if on {
		set()
	}
}

// marshal encodes a document.
func (c codec) marshal(v any) (bson.Raw, error) {
	var out bytes.Buffer
	enc := bson.NewEncoder(bson.NewDocumentWriter(&out))
	if c.registry != nil {
		enc.SetRegistry(c.registry)
	}
	when(c.opts.ErrorOnInlineDuplicates, enc.ErrorOnInlineDuplicates)
	when(c.opts.IntMinSize, enc.IntMinSize)
	when(c.opts.NilByteSliceAsEmpty, enc.NilByteSliceAsEmpty)
	when(c.opts.NilMapAsEmpty, enc.NilMapAsEmpty)
	when(c.opts.NilSliceAsEmpty, enc.NilSliceAsEmpty)
	when(c.opts.OmitEmpty, enc.OmitEmpty)
	when(c.opts.OmitZeroStruct, enc.OmitZeroStruct)
	when(c.opts.StringifyMapKeysWithFmt, enc.StringifyMapKeysWithFmt)
	when(c.opts.UseJSONStructTags, enc.UseJSONStructTags)
	if err := enc.Encode(v); err != nil {
		return nil, fmt.Errorf("%w: encoding a %T: %w", turnlock.ErrInvalid, v, err)
	}
	return out.Bytes(), nil
}

// value encodes a value of any type.
func (c codec) value(v any) (bson.RawValue, error) {
	raw, err := c.marshal(doc("v", v))
	if err != nil {
		return bson.RawValue{}, err
	}
	return raw.Lookup("v"), nil
}

// unmarshal decodes a document. The result shares no memory with it.
func (c codec) unmarshal(raw bson.Raw, into any) error {
	dec := bson.NewDecoder(bson.NewDocumentReader(bytes.NewReader(raw)))
	if c.registry != nil {
		dec.SetRegistry(c.registry)
	}
	when(c.opts.AllowTruncatingDoubles, dec.AllowTruncatingDoubles)
	when(c.opts.BinaryAsSlice, dec.BinaryAsSlice)
	when(c.opts.DefaultDocumentM, dec.DefaultDocumentM)
	when(c.opts.DefaultDocumentMap, dec.DefaultDocumentMap)
	when(c.opts.ObjectIDAsHexString, dec.ObjectIDAsHexString)
	when(c.opts.UseJSONStructTags, dec.UseJSONStructTags)
	when(c.opts.UseLocalTimeZone, dec.UseLocalTimeZone)
	if err := dec.Decode(into); err != nil {
		return fmt.Errorf("%w: decoding into a %T: %w", turnlock.ErrInvalid, into, err)
	}
	return nil
}
