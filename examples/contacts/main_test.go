package main

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/turnlock/turnlock/examples/internal/demotest"
	"github.com/turnlock/turnlock/internal/testserver"
)

func TestMain(m *testing.M) { demotest.Main(m, main) }

func TestNoContactPointsToADeletedCategory(t *testing.T) {
	t.Parallel()
	out, err := demotest.Run(t, "-store", testserver.Shared(t, testserver.MongoReplicaSet()).URL)
	assert.NoError(t, err, out)
	assert.Contains(t, out, "a deleter died halfway")
	assert.Contains(t, out, "the sleeper woke up and was refused")
	assert.Contains(t, out, "ok: 3 categories deleted")
}

func TestWithoutTheGuardOneDoes(t *testing.T) {
	t.Parallel()
	out, err := demotest.Run(t, "-store", testserver.Shared(t, testserver.MongoReplicaSet()).URL, "-unguarded")
	assert.Error(t, err)
	assert.Contains(t, out, "BREACH: 1 contacts point to a deleted category")
}
