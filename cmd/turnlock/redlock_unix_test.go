//go:build linux || darwin

package main

import (
	"strings"
	"testing"

	"github.com/turnlock/turnlock/internal/testserver"
)

func TestTheCommandWorksOnRedlockWithANodeDead(t *testing.T) {
	h := newHost(t)
	var nodes []*testserver.Server
	var addrs []string
	for i := range 3 {
		nodes = append(nodes, testserver.Start(t, testserver.Redis()))
		addrs = append(addrs, nodes[i].Addr)
	}
	h.use("redlock://" + strings.Join(addrs, ",") + "?assume_fsync=true")
	holder := h.hold("job")
	nodes[0].Kill()
	next := h.start("turnlock run job -- echo next")
	h.awaitWaiters(1)
	h.start("turnlock revoke job").exits(0)
	holder.exits(76)
	next.exits(0).stdout.expect("next")
	h.start(`sh -c 'turnlock run --store "$TURNLOCK_STORE&max_ttl=10" other -- true'`).exits(0)
	h.start("turnlock run --ttl 5m job -- true").stderr.expect("max_ttl")
}
