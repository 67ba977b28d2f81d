package mongodoc

import (
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/turnlock/turnlock"
)

func TestAGuessFromTheLastWriteDecidesNothing(t *testing.T) {
	t.Parallel()
	type counter struct{ N int }
	errStale := errors.New("stale")
	raise := func(c *counter) error { c.N++; return nil }
	for name, test := range map[string]struct {
		fn   func(*counter) error
		want int
	}{
		"a change":  {raise, 101},
		"no change": {func(*counter) error { return nil }, 100},
		"an error": {func(c *counter) error {
			if c.N != 100 {
				return errStale
			}
			return nil
		}, 100},
	} {
		t.Run(name, func(t *testing.T) {
			c := newCollection(t, bson.M{"_id": 1, "n": 0})
			// update reports what fn was given, however long ago the last write was.
			update := func(fn func(*counter) error) (seen []int, got counter, err error) {
				if w := c.last.last.Load(); w != nil {
					w.at = time.Now().Add(time.Hour)
				}
				got, _, err = Update(t.Context(), c, 1, func(c *counter) error { seen = append(seen, c.N); return fn(c) })
				return seen, got, err
			}
			settle := func() {
				for range 2 {
					_, _, err := update(raise)
					require.NoError(t, err)
				}
			}

			settle()
			_, err := c.coll.UpdateByID(t.Context(), 1, bson.M{"$set": bson.M{"n": 100}})
			require.NoError(t, err)
			seen, got, err := update(test.fn)
			require.NoError(t, err)
			require.Equal(t, []int{2, 100}, seen, "the guess, and then a read")
			require.Equal(t, test.want, got.N)
			require.EqualValues(t, test.want, storedInt(t, c, 1, "n"))

			settle()
			_, err = c.coll.DeleteOne(t.Context(), bson.M{"_id": 1})
			require.NoError(t, err)
			_, _, err = update(test.fn)
			require.ErrorIs(t, err, turnlock.ErrNotFound)
		})
	}
}
