package main

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/turnlock/turnlock/examples/internal/demotest"
	"github.com/turnlock/turnlock/internal/estest"
)

func TestMain(m *testing.M) { demotest.Main(m, main) }

func TestCatalogEndsRight(t *testing.T) {
	cluster := estest.Shared(t)
	out, err := demotest.Run(t, "-store", cluster.URL)
	require.NoError(t, err, out)
	require.Contains(t, out, "buyers 200, units 100, sold 100, left 0\n")
	require.Contains(t, out, "products up to date 40, deleted 20, wrong 0\n")
	require.Equal(t, "{}", cluster.Do(t, "GET", "/*example-*?expand_wildcards=all", ""), "an index was left behind")
}
