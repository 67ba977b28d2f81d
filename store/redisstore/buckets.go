package redisstore

import (
	"fmt"
	"slices"
	"strings"

	"github.com/cespare/xxhash/v2"

	"github.com/turnlock/turnlock/store"
)

// tags are the hash tags of a Cluster's hashes. Their slots are evenly spaced, so equal
// ranges of slots get equal shares. They and [Store.bucket] are a part of the format.
var tags = [...]string{"18", "249", "72", "223", "105", "2", "95", "235", "265", "34", "413", "155", "273", "129", "405", "48"}

// hashNames returns each hash as a script's KEYS. A lock's name is only ever a field, so
// its braces mean nothing to Redis.
func hashNames(prefix string, clustered bool) (hashes [][]string, err error) {
	if !clustered {
		return [][]string{{prefix + "records"}}, nil
	}
	if strings.ContainsAny(prefix, "{}") {
		return nil, fmt.Errorf("%w: the prefix %q has braces, and in a Cluster the store chooses its own hash tags", store.ErrInvalid, prefix)
	}
	for _, tag := range tags {
		hashes = append(hashes, []string{prefix + "{" + tag + "}:records"})
	}
	return hashes, nil
}

// bucket returns the index of the hash that has key.
func (s *Store) bucket(key string) uint64 {
	if len(s.hashes) == 1 {
		return 0
	}
	return xxhash.Sum64String(key) % uint64(len(tags))
}

// part is as much of a batch as one command takes.
type part[T any] struct {
	hash      []string
	items     []T
	positions []int // in the batch
}

// split divides a batch by hash, into parts of at most maxKeys.
func split[T any](s *Store, batch []T, key func(*T) string) (parts []part[T]) {
	var byBucket [len(tags)][]int
	for i := range batch {
		b := s.bucket(key(&batch[i]))
		byBucket[b] = append(byBucket[b], i)
	}
	sorted := make([]T, 0, len(batch))
	for b, hash := range s.hashes {
		for positions := range slices.Chunk(byBucket[b], maxKeys) {
			for _, i := range positions {
				sorted = append(sorted, batch[i])
			}
			parts = append(parts, part[T]{hash, sorted[len(sorted)-len(positions):], positions})
		}
	}
	return parts
}
