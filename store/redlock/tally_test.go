package redlock

import (
	"strconv"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/turnlock/turnlock/internal/wire"
	"github.com/turnlock/turnlock/store"
)

// Whatever the nodes answer, a lease is believed for exactly as long as a majority of the
// distinct servers that count have its vote.
func TestALeaseRestsOnAMajorityOfServersThatCount(t *testing.T) {
	const ticket = 1000
	someNode := &node{client: redis.NewClient(&redis.Options{})} // only for its name
	defer someNode.client.Close()
	rapid.Check(t, func(t *rapid.T) {
		change, needs := store.Change{Joins: []store.Join{{ID: "mine", Count: 1, Weight: 1}}}, time.Minute
		if rapid.Bool().Draw(t, "renewal") {
			change, needs = store.Change{Updates: []store.Update{{ID: "mine", Ticket: ticket, TTL: time.Second}}}, store.WaiterTTL
		}
		votes := tally{nodes: rapid.IntRange(3, 5).Draw(t, "nodes"), opts: &Options{MaxTTL: time.Minute}}
		lasting, seen := map[int64]int{}, map[string]bool{} // how many servers vouch for each length
		for n := range votes.nodes {
			e := store.Entry{ID: "mine", Ticket: ticket, Weight: 1, Capacity: store.MaxCapacity}
			a := answer{node: someNode, server: strconv.Itoa(n), uptime: time.Hour, time: rapid.Int64Range(1, 1e9).Draw(t, "clock")}
			left := rapid.Int64Range(1, 5).Draw(t, "left")
			switch rapid.SampledFrom([]string{"", "", "", "failed", "alias", "young", "new", "other attempt", "rival", "expired"}).Draw(t, "flaw") {
			case "failed":
				a.err = errSilent
			case "alias":
				a.server = "0"
			case "young":
				a.uptime = time.Minute - time.Second
			case "new":
				a.uptime = store.WaiterTTL - time.Second
			case "other attempt":
				e.Ticket--
			case "rival":
				e.ID = "theirs"
			case "expired":
				left = 0
			}
			e.Expires = a.time + left
			a.records = []any{string(wire.Encode(store.Record{Entries: []store.Entry{e}}))}
			votes.add(a)
			for ; a.err == nil && !seen[a.server] && a.uptime >= needs && e.ID == "mine" && e.Ticket == ticket && left > 0; left-- {
				lasting[left]++
			}
			seen[a.server] = seen[a.server] || a.err == nil
		}
		var want, got int64
		for 2*lasting[want+1] > votes.nodes {
			want++
		}
		v := votes.decide(0, &change, ticket)
		for _, e := range v.Entries {
			if e.ID == "mine" {
				got = e.Expires - v.Time
			}
		}
		require.Equal(t, want, got)
		if want > 0 {
			require.Empty(t, v.lost)
		}
	})
}
