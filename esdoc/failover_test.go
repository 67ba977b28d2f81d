package esdoc_test

import (
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/turnlock/turnlock"
	"github.com/turnlock/turnlock/esdoc"
	"github.com/turnlock/turnlock/internal/estest"
	"github.com/turnlock/turnlock/internal/testserver"
	"github.com/turnlock/turnlock/store/esstore"
)

// leadFromSecond gives an index a replica on the first node, and its primary on the second.
func leadFromSecond(t *testing.T, cluster *estest.Cluster, index string) {
	primary := func() string {
		cluster.Do(t, "GET", "/_cluster/health/"+index+"?wait_for_active_shards=2&timeout=2m", "")
		return cluster.Do(t, "GET", "/_cat/shards/"+index+"?format=json&h=prirep,node&s=prirep", "")
	}
	const wanted = `[{"prirep":"p","node":"second"}`
	if !strings.HasPrefix(primary(), wanted) {
		cluster.Do(t, "POST", "/_cluster/reroute", `{"commands":[{"cancel":{"index":"`+index+`","shard":0,"node":"first","allow_primary":true}}]}`)
	}
	require.Contains(t, primary(), wanted)
}

// This covers esstore too, to save a second cluster. It is not parallel, since it adds a node.
func TestNothingIsLostOrDoubledWhenThePrimaryDies(t *testing.T) {
	first, ctx := testserver.Shared(t, testserver.OpenSearch()), t.Context()
	second := testserver.Start(t, testserver.OpenSearchSecond(first))
	f := fixtureOn(t, estest.At(t, first.Addr), "")
	locks, url := f.name+"-locks", "opensearch+http://"+second.Addr+","+first.Addr
	var clients []*turnlock.Client
	for range 3 {
		s, err := esstore.Open(ctx, url+"?index="+locks)
		require.NoError(t, err)
		clients = append(clients, clientOn(t, s))
	}
	leadFromSecond(t, f.cluster, f.name)
	leadFromSecond(t, f.cluster, locks+"-records")
	f.put("hot", `{"stock":0}`)
	f.put("fenced", `{"stock":0}`)
	held, err := clients[0].Lock(ctx, "held throughout", turnlock.TTL(time.Minute))
	require.NoError(t, err)

	// Some requests die with the node that took them. The others are resent inside the cluster.
	conn, err := esdoc.Dial(url)
	require.NoError(t, err)
	defer conn.Close()
	handles := []*esdoc.Index{f.Index, f.via(conn.Perform, esdoc.Config{}), f.via(f.cluster.Perform, esdoc.Config{})}
	var adds, unknown, turns, inside, version atomic.Int64
	var killed, enough atomic.Bool
	add := func(i int) error {
		_, err := handles[i%3].Add(ctx, "hot", "stock", 1)
		if errors.Is(err, turnlock.ErrUnknownOutcome) {
			unknown.Add(1)
			return nil
		}
		adds.Add(1)
		return err
	}
	turn := func(i int) error {
		lease, err := clients[i%3].Lock(ctx, "name")
		if err != nil {
			return err
		}
		if inside.Add(1) != 1 {
			return errors.New("two holders")
		}
		_, err = handles[i%3].Add(ctx, "fenced", "stock", 1, esdoc.Fenced(lease))
		inside.Add(-1)
		turns.Add(1)
		return errors.Join(err, lease.Unlock(ctx))
	}
	event := func(i int) error {
		v := version.Add(1)
		_, err := esdoc.PutIfNewer(ctx, handles[i%3], "event", v, item{Stock: v})
		return err
	}
	progress := func() {
		fromAdds, fromTurns := adds.Load(), turns.Load()
		for !enough.Load() && (adds.Load() < fromAdds+200 || turns.Load() < fromTurns+10) {
			time.Sleep(time.Millisecond)
		}
	}
	together(t, 16, func(i int) (err error) {
		defer enough.Store(true)
		if i == 15 {
			progress()
			second.Kill()
			killed.Store(true)
			progress()
			return nil
		}
		for err == nil && !enough.Load() {
			err = []func(int) error{add, add, add, turn, event}[i/3](i)
		}
		return err
	})

	require.True(t, killed.Load())
	hot, _ := f.get("hot")
	t.Logf("%d adds were acknowledged, %d unknown and %d stored", adds.Load(), unknown.Load(), hot.Stock)
	require.GreaterOrEqual(t, hot.Stock, adds.Load())
	require.LessOrEqual(t, hot.Stock, adds.Load()+unknown.Load())
	require.Equal(t, fmt.Sprintf(`{"stock":%d}`, turns.Load()), f.stored("fenced"))
	require.Equal(t, fmt.Sprintf(`{"stock":%d}`, version.Load()), f.stored("event"))
	_, err = clients[1].TryLock(ctx, "held throughout")
	require.ErrorIs(t, err, turnlock.ErrBusy)
	require.NoError(t, held.Unlock(ctx))
}
