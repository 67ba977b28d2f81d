package wire_test

import (
	"math"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/turnlock/turnlock/internal/wire"
	"github.com/turnlock/turnlock/store"
)

const largestTime = 1<<53 - 1

var (
	entries = []store.Entry{
		{ID: "first", Ticket: 2, Seats: 3, Weight: 4, Capacity: 5, Expires: 6, Owner: "owner", Since: 7},
		{
			ID: "\x00\xff", Ticket: largestTime, Seats: math.MaxUint32, Weight: store.MaxCapacity, Capacity: store.MaxCapacity,
			Expires: largestTime, Frozen: true, Since: largestTime,
		},
	}
	value   = &store.Value{Data: []byte("\x00data"), Done: true, Writer: "first", Expires: 8}
	records = []store.Record{
		{Revision: 1}, {Revision: largestTime, Entries: entries}, {Revision: 1, Value: value}, {Revision: 1, Entries: entries, Value: value},
	}
)

func TestRecordsSurviveTheRoundTrip(t *testing.T) {
	for _, want := range records {
		got, err := wire.Decode(string(wire.Encode(want)))
		require.NoError(t, err)
		require.Equal(t, want, got)
	}
}

func TestNewerFormatIsRefusedWhateverFollows(t *testing.T) {
	_, err := wire.Decode(string([]byte{store.Format + 1}))
	require.Equal(t, store.NewerFormat(store.Format+1), err)
}

// Read as a shorter queue, such a record would grant a lock that is held.
func TestRecordOfTheWrongLengthIsRefused(t *testing.T) {
	queue, whole := string(wire.Encode(records[1])), string(wire.Encode(records[3]))
	damaged := []string{queue + "x", whole + "x"}
	for n := 1; n < len(whole); n++ {
		if n != len(queue) { // that is a record without a value
			damaged = append(damaged, whole[:n])
		}
	}
	for _, text := range damaged {
		_, err := wire.Decode(text)
		require.ErrorIs(t, err, store.ErrRefused, "%d bytes", len(text))
	}
}

func FuzzDecodeRefusesOrReadsFaithfully(f *testing.F) {
	for _, r := range records {
		f.Add(string(wire.Encode(r)))
	}
	f.Fuzz(func(t *testing.T, text string) {
		r, err := wire.Decode(text)
		if err != nil {
			require.ErrorIs(t, err, store.ErrRefused)
		} else if text != "" {
			require.Len(t, wire.Encode(r), len(text))
		}
	})
}
