package once_test

import (
	"context"
	"fmt"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/turnlock/turnlock/once"
	"github.com/turnlock/turnlock/store/memstore"
)

// A call that is cancelled just as it is granted has written a mark, and must take it back.
func TestCancelledCallLeavesTheKeyFree(t *testing.T) {
	var cancel atomic.Pointer[context.CancelFunc]
	client := clientOn(t, &spy{Store: memstore.New(), after: func() {
		if stop := cancel.Swap(nil); stop != nil {
			(*stop)()
		}
	}})
	for i := range 2000 {
		ctx, stop := context.WithCancel(t.Context())
		cancel.Store(&stop)
		_, cancelled := once.Do(ctx, client, "s", fmt.Sprint(i), gives(1, nil))
		result, err := once.Do(t.Context(), client, "s", fmt.Sprint(i), gives(1, nil))
		require.NoError(t, err)
		require.Equal(t, cancelled == nil, result.Replayed)
	}
}
