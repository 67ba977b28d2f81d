package doctor

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"time"

	"github.com/turnlock/turnlock/internal/esrest"
	"github.com/turnlock/turnlock/internal/storeurl"
	"github.com/turnlock/turnlock/store"
)

const permitClusterMonitor = "run this once with a login that also has the cluster privilege monitor"

var searchKind = kind{
	survey: surveySearch, reach: reachServer,
	permit: "check the login, give it read, write and manage on the indices turnlock and turnlock-records (or your own index names), " +
		"allow inline Painless scripts, and remove any write block from the index",
	write: "make the index's primary shard available, and free disk space if the cluster has blocked writes",
}

func surveySearch(ctx context.Context, r *Report, url string) {
	u, _ := storeurl.Parse(url) // the store has read it
	alias := cmp.Or(u.Take("index"), "turnlock")
	conn, err := esrest.Dial(u)
	if err != nil {
		return
	}
	defer conn.Close()
	client := esrest.Client(conn.Perform)
	get := func(c check, path string, reply any) bool {
		err := client.Call(ctx, http.MethodGet, path, nil, reply)
		if errors.Is(err, store.ErrRefused) {
			c.found(Unchecked, fmt.Sprintf("the cluster won't say: %v", err), permitClusterMonitor)
		} else if err != nil {
			c.found(Unchecked, fmt.Sprintf("the cluster didn't answer: %v", err), "check again")
		}
		return err == nil
	}

	var about struct {
		Version struct{ Number, Distribution string }
	}
	if c := r.check("version"); get(c, "/", &about) {
		if about.Version.Distribution == "opensearch" {
			c.version("OpenSearch", about.Version.Number, 1, 0)
		} else {
			c.version("Elasticsearch", about.Version.Number, 7, 10)
		}
	}
	if r.opened { // the store has checked it
		r.check("persistence").ok("the index syncs its translog on every write, and has no pipeline or lifecycle setting")
	}
	var health searchHealth
	if c := r.check("replicas"); get(c, "/_cluster/health/"+alias+"?timeout=1s", &health) {
		health.judge(c)
	}

	var stats struct {
		Nodes map[string]struct {
			Name      string
			Timestamp int64
		}
	}
	if sent := time.Now(); health.DataNodes > 1 && get(r.check("clocks"), "/_nodes/data:true/stats/process?filter_path=nodes.*.name,nodes.*.timestamp", &stats) {
		var clocks []clock
		for _, node := range stats.Nodes {
			clocks = append(clocks, clockOf(node.Name, sent, time.UnixMilli(node.Timestamp)))
		}
		r.compareClocks(clocks)
	}
}

// searchHealth is that of the lock index.
type searchHealth struct {
	Status    string
	DataNodes int `json:"number_of_data_nodes"`
	Primaries int `json:"active_primary_shards"`
	Copies    int `json:"active_shards"`
}

func (h searchHealth) judge(c check) {
	const explain = "GET /_cluster/allocation/explain says what keeps it from a node"
	switch {
	case h.Status == "red":
		c.found(Failed, "the index's primary shard is not assigned", explain)
	case h.Status != "green":
		c.warn("a replica of the index is not ready", "wait if the index is new; otherwise "+explain)
	case h.Copies > h.Primaries:
		c.ok("every write waits for %d copies of the index", h.Copies/h.Primaries)
	case h.DataNodes > 1:
		c.warn("the index has no replica, so locks stop with one node and are lost with its disk", `set its index.auto_expand_replicas to "0-1"`)
	default:
		c.ok("none; locks wait while the only data node is down")
	}
}
