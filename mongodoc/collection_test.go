package mongodoc

import (
	"math"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/writeconcern"

	"github.com/turnlock/turnlock"
)

func TestNewRefusesBadSettings(t *testing.T) {
	t.Parallel()
	coll := plainCollection(t)
	for _, cfg := range []Config{
		{Field: "a.b"}, {Field: "$a"}, {Field: "_id"}, {VersionField: "_id"}, {VersionField: "a.b"},
		{VersionField: DefaultField}, {WriteConcern: writeconcern.Unacknowledged()}, {Timeout: -1},
	} {
		_, err := New(coll, cfg)
		assert.ErrorIs(t, err, turnlock.ErrInvalid, "%+v", cfg)
	}
	_, err := New(nil, Config{})
	assert.ErrorIs(t, err, turnlock.ErrInvalid)
}

func decimal(t *testing.T, text string) bson.Decimal128 {
	t.Helper()
	d, err := bson.ParseDecimal128(text)
	require.NoError(t, err)
	return d
}

func TestKeysAreEqualWhenTheServerHoldsIDsEqual(t *testing.T) {
	t.Parallel()
	c := newCollection(t)
	seen := map[string]bool{}
	for _, v := range []any{
		int32(1), int64(1), 1.0, decimal(t, "1.00"), "1", `"1"`, bson.Symbol("1"), true, nil, "", "a\x00b", "é",
		0, math.Copysign(0, -1), decimal(t, "-0E+5"), 1.5, decimal(t, "1.50"), 0.1, decimal(t, "0.1"), decimal(t, "0.100"),
		int64(1<<53 + 1), float64(1 << 53), int64(math.MaxInt64), float64(1 << 63), decimal(t, "9223372036854775808"),
		math.NaN(), decimal(t, "NaN"), math.Inf(1), decimal(t, "Infinity"), decimal(t, "1E+6000"), decimal(t, "10E+5999"),
		bson.NewObjectID(), bson.DateTime(1), []byte{1}, bson.Binary{Subtype: 4, Data: make([]byte, 16)},
		doc("a", 1), doc("a", 1.0), doc("b", 1), doc("a", bson.A{1}), doc("a", bson.A{1.0}),
	} {
		id, err := c.id(v)
		require.NoError(t, err)
		_, err = c.coll.InsertOne(t.Context(), doc("_id", id.value))
		require.Equal(t, seen[id.key], mongo.IsDuplicateKeyError(err), "%#v has the key %s: %v", v, id, err)
		seen[id.key] = true

		parsed, err := parseID(id.key)
		require.NoError(t, err)
		found, err := c.latest.FindOne(t.Context(), parsed.filter()).Raw()
		require.NoError(t, err, id.key)
		assert.Equal(t, id.key, keyOf(found.Lookup("_id")))
	}
}

func TestAnIDIsNeverAQuery(t *testing.T) {
	t.Parallel()
	c := newCollection(t, doc("_id", "a"))
	id, err := c.id(bson.M{"$ne": nil})
	require.NoError(t, err)
	assert.ErrorIs(t, c.latest.FindOne(t.Context(), id.filter()).Err(), mongo.ErrNoDocuments)
	for _, v := range []any{bson.Regex{Pattern: "."}, bson.A{"a"}, bson.M{"a": 1, "b": 2}, doc("a", bson.M{"a": 1, "b": 2}), make(chan int)} {
		_, err := c.id(v)
		assert.ErrorIs(t, err, turnlock.ErrInvalid, "%#v", v)
	}
}
