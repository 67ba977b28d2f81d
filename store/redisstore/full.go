package redisstore

import (
	"context"
	"math"
	"strings"

	"github.com/turnlock/turnlock/store"
)

// full reports whether the server declined a script for lack of memory. The script then
// would have made a new value. Redis 6 puts other text before the error's own.
func full(err error) bool { return err != nil && strings.Contains(err.Error(), "OOM command") }

// rescue sends again, each in a script of its own, the changes that a full server has
// declined, so that only a new value fails. What a change asks for beside its joins goes
// first and by itself: a new claim must not keep the last one from leaving. A large result
// goes inside its record, since only a script can write to such a server.
func (s *Store) rescue(ctx context.Context, changes []store.Change, results []store.Result) {
	var parts []part[store.Change]
	for i, c := range changes {
		if err := results[i].Err; !full(err) && !notWritten(err) {
			continue
		}
		hash := s.hashes[s.bucket(c.Key)]
		if rest := c; len(c.Joins) > 0 && len(c.Forget)+len(c.Leave) > 0 {
			rest.Joins = nil
			parts = append(parts, part[store.Change]{hash: hash, items: []store.Change{rest}})
		}
		parts = append(parts, part[store.Change]{hash, changes[i : i+1], []int{i}})
	}
	if len(parts) > 0 {
		s.applyParts(ctx, parts, results, math.MaxInt)
	}
}
