package esdoc

import (
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/turnlock/turnlock"
	"github.com/turnlock/turnlock/internal/esrest"
)

// Whatever follows a write, the log never calls it unapplied if it was applied, nor the reverse.
func TestLogNeverMisjudges(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		stored, version, now := book{}, int64(1), time.Now()
		write := func(id int64, process int64) {
			stored = stored.at(version).log(id, version, now)
			stored.Format, stored.Writes[len(stored.Writes)-1][0] = 1, process
			version++
		}
		certain := true // nothing has happened that may cost the log its answer
		others := func(label string, least int) {
			for _, kind := range rapid.SliceOfN(rapid.IntRange(0, 5), least, 6).Draw(t, label) {
				switch kind {
				case 0:
					stored, version, certain = book{}, version+1, false
				case 1:
					now, certain = now.Add(keepWritesFor+time.Second), false
					write(randomID(), randomID())
				case 2:
					for range keepWrites {
						write(randomID(), randomID())
					}
					certain = false
				case 3:
					version++
				default:
					write(randomID(), []int64{thisProcess, randomID()}[kind-4])
				}
			}
		}
		snapshot := func() *state {
			return &state{data: []byte("{}"), book: stored.at(version), read: &reading{base: esrest.Position{Version: version}}}
		}
		others("before", 0)
		read, id, applied := snapshot(), randomID(), rapid.Bool().Draw(t, "applied")
		unsettled.Store(id, nil)
		defer unsettled.Delete(id)
		if certain = stored.Format != 0; applied {
			write(id, thisProcess)
		}
		others("after", 1)
		require.LessOrEqual(t, len(stored.Writes), keepWrites)
		if verdict := judge(read, snapshot(), id); certain || !errors.Is(verdict, turnlock.ErrUnknownOutcome) {
			require.Equal(t, applied, verdict == nil)
			require.Equal(t, !applied, errors.Is(verdict, turnlock.ErrConflict))
		}
	})
}
