//go:build linux || darwin

package main

import (
	"encoding/json"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/turnlock/turnlock/internal/doctor"
	"github.com/turnlock/turnlock/internal/testserver"
)

func TestDoctorsStatusFollowsItsVerdict(t *testing.T) {
	h := newHost(t)
	h.use(testserver.Start(t, testserver.Redis()).URL)
	h.start("turnlock doctor").exits(0).stdout.expect(`(?s)ok +eviction .*WARNING +persistence .*\n +Fix: set appendonly.*ok +lock `)
	assert.Empty(t, h.start("turnlock doctor -q").exits(0).stdout.String())
	assert.NotContains(t, h.start("turnlock doctor -q --strict").exits(78).stdout.String(), "eviction")

	evicting := testserver.Start(t, testserver.Redis("--maxmemory-policy", "allkeys-lru", "--requirepass", "hunter2"))
	for password, want := range map[string]struct {
		status  int
		verdict doctor.Level
	}{"hunter2": {78, doctor.Unsafe}, "hunter22": {69, doctor.Failed}, "hunter2%": {64, doctor.Failed}} {
		h.use("redis://:" + password + "@" + evicting.Addr)
		asText, asJSON := h.start("turnlock doctor"), h.start("turnlock doctor --json")
		asText.exits(want.status).stdout.expect("Fix: ")
		var d diagnosis
		require.NoError(t, json.Unmarshal([]byte(asJSON.exits(want.status).stdout.String()), &d))
		assert.Equal(t, want.verdict, d.Verdict)
		assert.NotContains(t, asText.stdout.String()+asText.stderr.String()+asJSON.stdout.String()+asJSON.stderr.String(), "hunter2")
	}
}
