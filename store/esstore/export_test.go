package esstore

import (
	"context"

	"github.com/turnlock/turnlock/store"
)

// OpenWithoutShortcut opens a store that sends every change as a script.
func OpenWithoutShortcut(ctx context.Context, url string) (store.Store, error) {
	s, err := Open(ctx, url)
	if err != nil {
		return nil, err
	}
	s.shortcut.off = true
	return s, nil
}
