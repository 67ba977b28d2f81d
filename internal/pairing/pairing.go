// Package pairing follows the items of an array through a caller's change, so that each
// keeps the stored fields that the caller's type doesn't know.
package pairing

import (
	"fmt"

	"github.com/turnlock/turnlock"
)

// Item is what tells one item from the others.
type Item struct {
	// Identity is the item's id if it has one, and otherwise all of its content.
	Identity string
	IsID     bool
}

// Follow returns, for each item of after, the index that it had in before, or -1. Items are
// followed by their id, else by being unchanged, else by their place if none has moved.
//
// It refuses a change in which an item that is gone may only have been edited, if hides
// reports that the item has unknown fields. path names the array in that error.
func Follow(path string, before, after []Item, hides func(i int) bool) ([]int, error) {
	origins, taken := make([]int, len(after)), make([]bool, len(before))
	for j, item := range after {
		if origins[j] = -1; j < len(before) && item == before[j] {
			origins[j], taken[j] = j, true
		}
	}
	free := map[Item][]int{}
	for i, item := range before {
		if !taken[i] {
			free[item] = append(free[item], i)
		}
	}
	moved := len(after) != len(before)
	for j, item := range after {
		if same := free[item]; origins[j] < 0 && len(same) > 0 {
			origins[j], taken[same[0]], free[item], moved = same[0], true, same[1:], true
		}
	}
	certain := true
	for j, item := range after {
		switch {
		case origins[j] >= 0 || item.IsID:
		case moved:
			certain = false
		case !before[j].IsID:
			origins[j] = j
		}
	}
	for i := range before {
		if !certain && !taken[i] && hides(i) {
			return nil, fmt.Errorf("%w: items of %q have fields that the Go type lacks, and it is unclear which item became which; "+
				"give the items an _id or id, or their type those fields", turnlock.ErrInvalid, path)
		}
	}
	return origins, nil
}
