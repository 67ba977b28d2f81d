package redisstore

import (
	"fmt"
	"strings"

	"github.com/cespare/xxhash/v2"

	"github.com/turnlock/turnlock/store"
)

// tags are the hash tags of a Cluster's hashes. Their slots are evenly spaced, so equal
// ranges of slots get equal shares. More would reach more primaries, but a batch costs a
// script for each. They and [Store.bucket] are a part of the format.
var tags = [...]string{"570", "216", "130", "51", "340", "160", "246", "520"}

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
func split[T any](s *Store, batch []T, key func(*T) string) []part[T] {
	buckets := make([]uint64, len(batch))
	for i := range batch {
		buckets[i] = s.bucket(key(&batch[i]))
	}
	parts := make([]part[T], 0, len(s.hashes))
	items, positions := make([]T, 0, len(batch)), make([]int, 0, len(batch))
	for b, hash := range s.hashes {
		start := len(items)
		for i := range batch {
			if buckets[i] == uint64(b) {
				items, positions = append(items, batch[i]), append(positions, i)
			}
		}
		for ; start < len(items); start += maxKeys {
			end := min(start+maxKeys, len(items))
			parts = append(parts, part[T]{hash, items[start:end], positions[start:end]})
		}
	}
	return parts
}
