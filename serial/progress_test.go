package serial

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestADocumentRemembersItsRecentSendersAndNoMore(t *testing.T) {
	from := func(sender int, number, millis int64) *task {
		return &task{at: position(fmt.Sprint(millis, "-0")), sender: fmt.Sprint(sender), number: number}
	}
	var p progress
	for sender := range keepSenders + 1 {
		p.pass(from(sender, 5, 1), outcome{})
	}
	p.pass(from(1, 4, 1), outcome{status: statusCopy})
	p, err := decodeProgress(p.encode())
	require.NoError(t, err)
	require.False(t, p.hasSeen(from(0, 5, 2)))
	for number, seen := range map[int64]bool{0: false, 4: true, 5: true, 6: false} {
		require.Equal(t, seen, p.hasSeen(from(1, number, 2)), number)
	}

	p.pass(from(0, 6, 1+keepSendersFor.Milliseconds()), outcome{})
	require.Len(t, p.senders, keepSenders)
	p.pass(from(0, 7, 2+keepSendersFor.Milliseconds()), outcome{})
	require.Len(t, p.senders, 1)
}
