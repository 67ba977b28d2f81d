package main

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/turnlock/turnlock/examples/internal/demotest"
	"github.com/turnlock/turnlock/internal/testserver"
)

func TestMain(m *testing.M) { demotest.Main(m, main) }

func TestOnlyTurnlockLeavesOneRow(t *testing.T) {
	for name, spec := range map[string]testserver.Spec{"SQLite": {}, "Redis": testserver.Redis(), "MongoDB": testserver.MongoReplicaSet()} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			var args []string
			if spec.Name != "" {
				args = []string{"-store", testserver.Shared(t, spec).URL}
			}
			out, err := demotest.Run(t, args...)
			require.NoError(t, err, out)
			require.Regexp(t, `without Turnlock: copies 200, rows ([2-9]|\d\d+),`, out)
			require.Contains(t, out, "with Turnlock: copies 200, rows 1, different answers 1\n")
		})
	}
}
